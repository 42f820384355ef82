//! A log file that joins many small appends into one write.
//!
//! It is for a cluster's member, whose Raft log has every commit until the store has synced it. So
//! an unsynced commit need not outlive the process, and is not worth a system call of its own.

use std::io;

use hashchain::AppendFile;
use parking_lot::Mutex;

const WRITE_BYTES: usize = 128 << 10;

pub(super) struct Gathering {
    file: Box<dyn AppendFile>,
    /// A write that fails has lost appends which had succeeded, so all later calls fail too. They
    /// keep its kind of error, since that tells a full disk from a fault that halts the store.
    unwritten: Mutex<Result<Vec<u8>, io::ErrorKind>>,
}

impl Gathering {
    pub(super) fn new(file: Box<dyn AppendFile>) -> Self {
        Self { file, unwritten: Mutex::new(Ok(Vec::new())) }
    }

    /// Adds `bytes`, and writes all that has gathered if that is at least `least`.
    fn gather(&self, bytes: &[u8], least: usize) -> io::Result<()> {
        let mut unwritten = self.unwritten.lock();
        let buffer = unwritten.as_mut();
        let buffer = buffer.map_err(|kind| io::Error::new(*kind, "an earlier write has failed"))?;
        buffer.extend_from_slice(bytes);
        if buffer.len() >= least {
            let written = self.file.append(buffer);
            buffer.clear();
            buffer.shrink_to(2 * WRITE_BYTES);
            written.inspect_err(|cause| *unwritten = Err(cause.kind()))?;
        }
        Ok(())
    }
}

impl AppendFile for Gathering {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.gather(bytes, WRITE_BYTES)
    }

    fn sync(&self) -> io::Result<()> {
        self.gather(&[], 1)?;
        self.file.sync()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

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
        (1..=3).try_for_each(|byte| file.append(&[byte])).unwrap();
        assert!(writes.lock().is_empty());
        file.sync().and(file.sync()).unwrap();
        assert_eq!(*writes.lock(), [[1, 2, 3]]);

        file.append(&[0]).unwrap();
        assert_eq!(file.append(&[1; WRITE_BYTES]).unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(file.sync().unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(writes.lock().len(), 2);
    }
}
