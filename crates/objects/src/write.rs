//! Writing a file. Bytes are buffered until they fill a segment or are synced.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use lsm::storage::AppendFile;
use parking_lot::Mutex;

use crate::storage::{File, Shared};
use crate::{PAGE, SEGMENT};

/// How often a sync checks that the file still exists. An instance that takes the store over
/// removes the logs that it has read. Without witnesses, nothing else tells the old instance to
/// stop.
const CHECK_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Writer {
    shared: Arc<Shared>,
    file: Arc<File>,
    buffer: Mutex<Vec<u8>>,
    /// How far the uploads have got, locked during each. After one has failed the file would have a
    /// gap, so all later ones fail with the same kind of error.
    progress: Mutex<Result<Progress, io::ErrorKind>>,
}

struct Progress {
    uploaded: u64,
    checked: Instant,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, file: Arc<File>) -> Self {
        let progress = Mutex::new(Ok(Progress { uploaded: 0, checked: Instant::now() }));
        Self { shared, file, buffer: Mutex::default(), progress }
    }

    /// Uploads the whole segments that are buffered. With `all`, it uploads the rest of the buffer
    /// too.
    fn upload(&self, all: bool) -> io::Result<()> {
        let mut turn = self.progress.lock();
        let progress =
            turn.as_mut().map_err(|kind| io::Error::new(*kind, "an earlier upload has failed"))?;
        self.advance(progress, all).inspect_err(|cause| *turn = Err(cause.kind()))
    }

    fn advance(&self, progress: &mut Progress, all: bool) -> io::Result<()> {
        let mut buffer = self.buffer.lock();
        let len = if all { buffer.len() } else { buffer.len() / SEGMENT * SEGMENT };
        let rest = buffer.split_off(len);
        let mut bytes = Bytes::from(std::mem::replace(&mut *buffer, rest));
        drop(buffer);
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
        // Only tables enter the cache, as a new table will soon be read and a new log will not.
        if self.file.is_table() && offset.is_multiple_of(PAGE) {
            self.shared.cache.insert((self.file.id.load(Relaxed), offset / PAGE), segment);
        }
        Ok(())
    }
}

impl AppendFile for Writer {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let mut buffer = self.buffer.lock();
        buffer.extend_from_slice(bytes);
        let is_full = buffer.len() >= SEGMENT;
        drop(buffer);
        if is_full { self.upload(false) } else { Ok(()) }
    }

    fn sync(&self) -> io::Result<()> {
        self.upload(true)
    }
}
