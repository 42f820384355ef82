//! Writing a log. A file is written once, by one writer; after any failure it is given up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use authcrypto::{MacKey, Sealer, Secret, Tag};
use parking_lot::Mutex;

use crate::frame::{Frame, MAX_PAYLOAD, Marker, OVERHEAD, Part};
use crate::header::{FIRST_LINK, Header};
use crate::{AppendFile, End, Error, HEADER_LEN, MAX_ATTACHMENT_LEN, MAX_RECORD_LEN};

/// Appends records to a new log.
pub struct Writer {
    syncer: Arc<Syncer>,
    sealer: Sealer,
    marker: Marker,
    has_attachments: bool,
    end: End,
    /// The tag of the last frame, which may be of a record that has not ended.
    link: Tag,
    /// Sealed frames that are not written yet.
    buffer: Vec<u8>,
}

impl Writer {
    /// Writes the header of the log `name`, under a fresh key derived from `parent`.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Crypto`] if no key can be made, and [`Error::Io`] if the header cannot be
    /// written.
    pub fn create(file: Box<dyn AppendFile>, parent: &Secret, name: &str) -> Result<Self, Error> {
        Self::begin(file, parent, name, None, false)
    }

    /// Like [`create`](Self::create), for a log whose records may have
    /// [attachments](Self::attach).
    ///
    /// # Errors
    ///
    /// Those of [`create`](Self::create).
    pub fn with_attachments(
        file: Box<dyn AppendFile>,
        parent: &Secret,
        name: &str,
    ) -> Result<Self, Error> {
        Self::begin(file, parent, name, None, true)
    }

    fn begin(
        file: Box<dyn AppendFile>,
        parent: &Secret,
        name: &str,
        closed_len: Option<u64>,
        has_attachments: bool,
    ) -> Result<Self, Error> {
        let (mut sealer, salt) = Sealer::derived(parent)?;
        let header = Header { key: sealer.key().clone(), closed_len, has_attachments };
        file.append(&header.encode(&salt, name))?;
        sealer.skip(HEADER_LEN)?;
        let end = End { len: sealer.position(), tag: FIRST_LINK };
        let syncer = Arc::new(Syncer {
            file,
            written: AtomicU64::new(end.len),
            synced: AtomicU64::new(0),
            poisoned: AtomicBool::new(false),
            has_failed: Mutex::new(false),
        });
        let marker = Marker::new(sealer.key());
        Ok(Self { syncer, sealer, marker, has_attachments, end, link: end.tag, buffer: Vec::new() })
    }

    /// The log's own HMAC key.
    pub fn mac_key(&self) -> MacKey {
        self.sealer.key().mac_key()
    }

    /// Attaches the joined `slices` to the next record, and returns the offset at which they can
    /// be [read alone](crate::Attachments). They count only once that record is whole.
    ///
    /// # Errors
    ///
    /// Fails as [`append`](Self::append) does. [`Error::TooLong`] is for more than
    /// [`MAX_ATTACHMENT_LEN`] bytes, or for any in a log that takes no attachments. After any
    /// error the log takes nothing more.
    pub fn attach(&mut self, slices: &[&[u8]]) -> Result<u64, Error> {
        self.syncer.check()?;
        let offset = self.sealer.position();
        let len: usize = slices.iter().map(|slice| slice.len()).sum();
        let fits = self.has_attachments && len <= MAX_ATTACHMENT_LEN;
        let added = if fits { self.add(slices, Part::Attachment) } else { Err(Error::TooLong) };
        added.map(|()| offset).inspect_err(|_| self.syncer.poison())
    }

    /// Hands one record to the operating system. A reader gets all of it or none.
    ///
    /// # Errors
    ///
    /// Returns [`Error::TooLong`] for a record over [`MAX_RECORD_LEN`], and [`Error::Poisoned`]
    /// after an earlier failure or [`give_up`](Self::give_up). Neither writes anything. After
    /// [`Error::Io`] or [`Error::Crypto`] a part of the record may be in the file, and the log
    /// takes nothing more.
    pub fn append(&mut self, record: &[u8]) -> Result<(), Error> {
        if record.len() > MAX_RECORD_LEN {
            return Err(Error::TooLong);
        }
        self.syncer.check()?;
        self.append_frames(record).inspect_err(|_| self.syncer.poison())?;
        self.syncer.written.store(self.end.len, Ordering::Release);
        Ok(())
    }

    fn append_frames(&mut self, mut rest: &[u8]) -> Result<(), Error> {
        while rest.len() > MAX_PAYLOAD {
            let piece;
            (piece, rest) = rest.split_at(MAX_PAYLOAD);
            self.add(&[piece], Part::Piece)?;
        }
        self.add(&[rest], Part::Last)?;
        self.end = End { len: self.sealer.position(), tag: self.link };
        Ok(())
    }

    /// Seals a frame. The frames of a short record are written together.
    fn add(&mut self, payload: &[&[u8]], part: Part) -> Result<(), Error> {
        let synced = self.syncer.synced.load(Ordering::Acquire);
        let frame = Frame { link: self.link, payload, synced, part };
        self.link = frame.seal(&mut self.sealer, self.marker, &mut self.buffer)?;
        if part == Part::Last || self.buffer.len() >= MAX_PAYLOAD {
            self.syncer.file.append(&self.buffer)?;
            self.buffer.clear();
            self.buffer.shrink_to(4 * MAX_PAYLOAD);
        }
        Ok(())
    }

    /// Makes every record so far durable.
    ///
    /// # Errors
    ///
    /// Fails as [`Syncer::sync`] does.
    pub fn sync(&self) -> Result<(), Error> {
        self.syncer.sync()
    }

    /// Stops all further appends, and syncs the records that were written whole. This works after a
    /// failed append, but not after a failed sync, which may have lost pages for good.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Io`] if the sync fails, and [`Error::Poisoned`] if an earlier sync did.
    pub fn give_up(&self) -> Result<(), Error> {
        self.syncer.poison();
        self.syncer.sync_written(&mut self.syncer.has_failed.lock())
    }

    /// A handle with which another thread can sync while this one appends.
    pub fn syncer(&self) -> Arc<Syncer> {
        Arc::clone(&self.syncer)
    }

    /// The end of the last whole record.
    pub fn end(&self) -> End {
        self.end
    }
}

/// Writes and syncs a log of one record, whose header gives its length. No damage to such a log
/// can pass for a torn tail.
///
/// # Errors
///
/// Returns [`Error::TooLong`] for a record over [`MAX_RECORD_LEN`], [`Error::Crypto`] if no key can
/// be made, and [`Error::Io`] if a write or the sync fails.
pub fn write_closed(
    file: Box<dyn AppendFile>,
    parent: &Secret,
    name: &str,
    record: &[u8],
) -> Result<End, Error> {
    let frames = record.len().div_ceil(MAX_PAYLOAD).max(1);
    let len = HEADER_LEN + frames * OVERHEAD + record.len();
    let mut writer = Writer::begin(file, parent, name, Some(len as u64), false)?;
    writer.append(record)?;
    writer.sync()?;
    Ok(writer.end())
}

/// Syncs a log from any thread.
pub struct Syncer {
    file: Box<dyn AppendFile>,
    written: AtomicU64,
    synced: AtomicU64,
    poisoned: AtomicBool,
    /// Whether a sync has failed. The lock is held during each sync, because the kernel reports a
    /// lost write to only one of two concurrent syncs.
    has_failed: Mutex<bool>,
}

impl Syncer {
    /// Makes durable every record that was appended before the call.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Io`] if the sync fails, after which the log takes nothing more. Returns
    /// [`Error::Poisoned`] if an earlier append or sync failed, or the log was given up.
    pub fn sync(&self) -> Result<(), Error> {
        let mut has_failed = self.has_failed.lock();
        self.check()?;
        self.sync_written(&mut has_failed)
    }

    fn sync_written(&self, has_failed: &mut bool) -> Result<(), Error> {
        if *has_failed {
            return Err(Error::Poisoned);
        }
        let written = self.written.load(Ordering::Acquire);
        if written > self.synced.load(Ordering::Acquire) {
            self.file.sync().inspect_err(|_| {
                *has_failed = true;
                self.poison();
            })?;
            self.synced.store(written, Ordering::Release);
        }
        Ok(())
    }

    fn check(&self) -> Result<(), Error> {
        if self.poisoned.load(Ordering::Acquire) { Err(Error::Poisoned) } else { Ok(()) }
    }

    fn poison(&self) {
        self.poisoned.store(true, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reader;

    impl AppendFile for Arc<Mutex<Vec<u8>>> {
        fn append(&self, bytes: &[u8]) -> std::io::Result<()> {
            self.lock().extend_from_slice(bytes);
            Ok(())
        }

        fn sync(&self) -> std::io::Result<()> {
            Ok(())
        }
    }

    /// Only a holder of the key can seal such a frame, so no edit of a file reaches this check.
    #[test]
    fn an_authentic_frame_that_follows_another_history_breaks_the_chain() {
        let file = Arc::new(Mutex::new(Vec::new()));
        let key = Secret::from_bytes([5; 32]);
        let mut writer = Writer::create(Box::new(Arc::clone(&file)), &key, "log").unwrap();
        writer.append(b"first").unwrap();
        let fork = writer.end.len;
        writer.link = [1; 16];
        writer.append(b"second").unwrap();

        let bytes = file.lock();
        let mut reader = Reader::open(bytes.as_slice(), &key, "log", None).unwrap();
        assert_eq!(reader.next_record().unwrap(), Some(&b"first"[..]));
        let second = reader.next_record();
        assert!(matches!(second, Err(Error::Tampered { offset, .. }) if offset == fork));
    }
}
