//! Writing a file: bytes are held back until they fill a segment, or are synced.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use lsm::storage::AppendFile;
use parking_lot::Mutex;

use crate::storage::{File, Shared};
use crate::{PAGE, SEGMENT};

/// An instance that takes the store over removes the logs that it has read. Without witnesses, that
/// is all that tells their writer to stop, so it looks this often.
const CHECK_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Writer {
    shared: Arc<Shared>,
    file: Arc<File>,
    held: Mutex<Vec<u8>>,
    /// Locked during an upload. After one has failed the file has a gap, and all fail as it did.
    progress: Mutex<Result<Progress, io::ErrorKind>>,
}

struct Progress {
    uploaded: u64,
    checked: Instant,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, file: Arc<File>) -> Self {
        let progress = Mutex::new(Ok(Progress { uploaded: 0, checked: Instant::now() }));
        Self { shared, file, held: Mutex::default(), progress }
    }

    /// Uploads whole segments, and with `all` the rest of what is held now.
    fn upload(&self, all: bool) -> io::Result<()> {
        let mut turn = self.progress.lock();
        let progress =
            turn.as_mut().map_err(|kind| io::Error::new(*kind, "an earlier upload has failed"))?;
        self.advance(progress, all).inspect_err(|cause| *turn = Err(cause.kind()))
    }

    fn advance(&self, progress: &mut Progress, all: bool) -> io::Result<()> {
        let mut held = self.held.lock();
        let len = if all { held.len() } else { held.len() / SEGMENT * SEGMENT };
        let rest = held.split_off(len);
        let mut bytes = Bytes::from(std::mem::replace(&mut *held, rest));
        drop(held);
        while !bytes.is_empty() {
            let segment = bytes.split_to(SEGMENT.min(bytes.len()));
            self.put(progress.uploaded, &segment)?;
            progress.uploaded += segment.len() as u64;
        }
        if all && len > 0 && progress.checked.elapsed() >= CHECK_EVERY {
            self.shared.remote.check_exists(&self.file.name, 0).map_err(|cause| {
                match cause.kind() {
                    io::ErrorKind::NotFound => {
                        io::Error::other("it was removed; has another instance opened the store?")
                    }
                    _ => cause,
                }
            })?;
            progress.checked = Instant::now();
        }
        Ok(())
    }

    fn put(&self, offset: u64, segment: &Bytes) -> io::Result<()> {
        let put = self.shared.remote.put(&self.file.name, offset, segment.clone());
        if put.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::TimedOut) {
            *self.file.in_doubt.lock() = Some(offset);
        }
        put?;
        self.file.segments.write().insert(offset, segment.len() as u64);
        // A new table is about to be read, and a log is not.
        if self.file.is_table() && offset.is_multiple_of(PAGE) {
            self.shared.cache.insert((self.file.id.load(Relaxed), offset / PAGE), segment);
        }
        Ok(())
    }
}

impl AppendFile for Writer {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let mut held = self.held.lock();
        held.extend_from_slice(bytes);
        let is_full = held.len() >= SEGMENT;
        drop(held);
        if is_full { self.upload(false) } else { Ok(()) }
    }

    fn sync(&self) -> io::Result<()> {
        self.upload(true)
    }
}
