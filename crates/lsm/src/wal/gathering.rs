//! A log file that can join many small appends into one write.
//!
//! A commit is not worth a system call of its own if it need not outlive the process until the next
//! sync. That is so where no one hears of it earlier, and in a cluster's member, whose Raft log has
//! every commit until the store has synced it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hashchain::AppendFile;
use parking_lot::Mutex;

const WRITE_BYTES: usize = 128 << 10;

/// Clones share the file.
#[derive(Clone)]
pub(super) struct Gathering(Arc<Shared>);

struct Shared {
    file: Box<dyn AppendFile>,
    defers: AtomicBool,
    /// A write that fails has lost appends which had succeeded, so all later calls fail too. They
    /// keep its kind of error, since that tells a full disk from a fault that halts the store.
    unwritten: Mutex<Result<Vec<u8>, io::ErrorKind>>,
}

impl Gathering {
    pub(super) fn new(file: Box<dyn AppendFile>) -> Self {
        Self(Arc::new(Shared { file, defers: false.into(), unwritten: Mutex::new(Ok(Vec::new())) }))
    }

    /// Sets whether the next appends may stay in this process. One that may not takes all earlier
    /// ones along.
    pub(super) fn set_defers(&self, defers: bool) {
        self.0.defers.store(defers, Relaxed);
    }

    /// Whether the file has all that was appended.
    pub(super) fn is_written(&self) -> bool {
        self.0.unwritten.lock().as_ref().is_ok_and(Vec::is_empty)
    }

    /// Adds `bytes`, and writes all that has gathered if that is at least `least`.
    fn gather(&self, bytes: &[u8], least: usize) -> io::Result<()> {
        let mut unwritten = self.0.unwritten.lock();
        let buffer = unwritten.as_mut();
        let buffer = buffer.map_err(|kind| io::Error::new(*kind, "an earlier write has failed"))?;
        if buffer.is_empty() && bytes.len() >= least {
            return self.0.file.append(bytes);
        }
        buffer.extend_from_slice(bytes);
        if buffer.len() >= least {
            let written = self.0.file.append(buffer);
            buffer.clear();
            buffer.shrink_to(2 * WRITE_BYTES);
            written.inspect_err(|cause| *unwritten = Err(cause.kind()))?;
        }
        Ok(())
    }
}

impl AppendFile for Gathering {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.gather(bytes, if self.0.defers.load(Relaxed) { WRITE_BYTES } else { 1 })
    }

    fn sync(&self) -> io::Result<()> {
        self.gather(&[], 1)?;
        self.0.file.sync()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keeps each write, and fails those that begin with a 0.
    struct Recorder(Arc<Mutex<Vec<Vec<u8>>>>);

    impl AppendFile for Recorder {
        fn append(&self, bytes: &[u8]) -> io::Result<()> {
            self.0.lock().push(bytes.to_vec());
            if bytes.starts_with(&[0]) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
        }

        fn sync(&self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn appends_are_joined_and_no_sync_vouches_for_lost_ones() {
        let writes = Arc::<Mutex<Vec<_>>>::default();
        let file = Gathering::new(Box::new(Recorder(writes.clone())));
        file.set_defers(true);
        (1..=3).try_for_each(|byte| file.append(&[byte])).unwrap();
        assert!(writes.lock().is_empty());
        file.sync().and(file.sync()).unwrap();
        assert_eq!(*writes.lock(), [[1, 2, 3]]);

        file.append(&[0]).unwrap();
        assert_eq!(file.append(&[1; WRITE_BYTES]).unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(file.sync().unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(writes.lock().len(), 2);
    }

    #[test]
    fn an_append_that_may_not_wait_takes_earlier_ones_along_and_fails_alone() {
        let writes = Arc::<Mutex<Vec<_>>>::default();
        let file = Gathering::new(Box::new(Recorder(writes.clone())));
        for (byte, defers) in [(1, false), (2, true), (3, false)] {
            file.set_defers(defers);
            file.append(&[byte]).unwrap();
            assert_eq!(file.is_written(), !defers);
        }
        assert_eq!(*writes.lock(), [&[1][..], &[2, 3]]);
        file.append(&[0]).unwrap_err();
        file.sync().unwrap();
    }
}
