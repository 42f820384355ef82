//! Memory outside the enclave: room for MemTables' sealed values, and for the block cache.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::Region;
use crate::{Error, Result};

/// There are three arenas, because two MemTables are live and a reader may still be finishing with
/// a third.
const ARENAS: usize = 3;

pub(crate) struct HostMemory {
    free: Mutex<Vec<Region>>,
}

impl HostMemory {
    /// Maps the file at `path`, and returns the arenas and the room that is left for the cache.
    pub(crate) fn map(path: &Path, len: usize, arena_len: usize) -> Result<(Arc<Self>, Region)> {
        let fail = |cause| Error::io("map host memory at", path.display(), cause);
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(path).map_err(fail)?;
        if ![0, len as u64].contains(&file.metadata().map_err(fail)?.len()) {
            let path = path.display();
            return Err(Error::invalid(format!("{path} holds other data; name a new file")));
        }
        let mapped = file
            .set_len(len as u64)
            .and_then(|()| reserve(&file, len))
            .and_then(|()| Region::shared(&file, len));
        // The file is unlinked, so that its memory is freed when the process ends, and no other
        // store can map it.
        let _ = fs::remove_file(path);
        let mut rest = mapped.map_err(fail)?;
        let arena_len = arena_len.min(len / (2 * ARENAS));
        let free = (0..ARENAS).map(|_| rest.split_off_front(arena_len)).collect();
        Ok((Arc::new(Self { free: Mutex::new(free) }), rest))
    }

    /// An arena of at least `len` bytes, if one is free.
    pub(crate) fn lease(self: &Arc<Self>, len: usize) -> Option<Lease> {
        let region = self.free.lock().pop_if(|region| region.len() >= len)?;
        Some(Lease { region, owner: Arc::clone(self) })
    }
}

/// Allocates the file's space now. Running out of room later, on a write to the mapped memory,
/// would kill the process.
fn reserve(file: &File, len: usize) -> io::Result<()> {
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, len as u64) {
        Err(full @ (Errno::NOSPC | Errno::NOMEM)) => Err(full.into()),
        // Not every file system supports this, so other errors are ignored.
        _ => Ok(()),
    }
}

/// The use of one arena, which is returned to the free list when this is dropped.
pub(crate) struct Lease {
    pub(crate) region: Region,
    owner: Arc<HostMemory>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.owner.free.lock().push(self.region.clone());
    }
}
