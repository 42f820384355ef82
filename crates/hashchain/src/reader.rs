//! Reading a log, front to back. Each byte is read once, and the file's size is never asked for.

use std::io::{self, Read};

use authcrypto::{FileKey, MacKey, Opener, Secret, Tag};
use zeroize::Zeroize;

use crate::frame::{Frame, Marker, PREFIX_LEN, Part};
use crate::header::{FIRST_LINK, Header};
use crate::{End, Error, HEADER_LEN, MAX_RECORD_LEN};

const READ_AHEAD: usize = 64 << 10;

/// An authenticated part of a log.
pub enum Entry<'a> {
    /// An attachment of the next record, with its offset. That record may yet turn out to be torn.
    Attachment(u64, &'a [u8]),
    /// A whole record.
    Record(&'a [u8]),
}

/// Yields the authenticated records of a log.
pub struct Reader<R> {
    input: Input<R>,
    key: FileKey,
    opener: Opener,
    marker: Marker,
    closed_len: Option<u64>,
    stop: Option<End>,
    end: End,
    /// The tag of the last frame, which may be of a record that has not ended.
    link: Tag,
    frame: Vec<u8>,
    record: Vec<u8>,
    torn_bytes: Option<u64>,
}

impl<R: Read> Reader<R> {
    /// Opens the log `name`, whose key is derived from `parent`, and checks its header.
    ///
    /// With a `stop`, the reader ends exactly there, and anything less is tampering. Without one
    /// it reads as far as the log goes, and drops a torn tail.
    ///
    /// # Errors
    ///
    /// Returns [`Error::BadHeader`] if the header is short or damaged, [`Error::NewerFormat`] if a
    /// later release wrote it, [`Error::WrongKey`] if it was made under another `parent`, and
    /// [`Error::Tampered`] if it was made for another `name` or forged. A failure of `source` is
    /// [`Error::Io`].
    pub fn open(source: R, parent: &Secret, name: &str, stop: Option<End>) -> Result<Self, Error> {
        let mut input = Input { source, buffer: Vec::new(), start: 0, position: 0, ended: false };
        let header = Header::decode(input.peek(HEADER_LEN)?, parent, name)?;
        input.consume(HEADER_LEN);
        Ok(Self {
            opener: header.key.opener()?,
            marker: Marker::new(&header.key),
            closed_len: header.closed_len,
            stop,
            end: End { len: input.position, tag: FIRST_LINK },
            link: FIRST_LINK,
            input,
            frame: Vec::new(),
            record: Vec::new(),
            torn_bytes: None,
            key: header.key,
        })
    }

    /// The next record, or `None` at the log's verified end. Attachments are verified and skipped.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Tampered`] if synced records are damaged, the chain is broken, or the log
    /// does not end where it is known to. Damage in a log whose header gives its length is
    /// [`Error::Unfinished`], unless the reader has a `stop`. A record over [`MAX_RECORD_LEN`] is
    /// [`Error::TooLong`], and a failure of the source is [`Error::Io`].
    pub fn next_record(&mut self) -> Result<Option<&[u8]>, Error> {
        loop {
            match self.next_entry()? {
                None => return Ok(None),
                Some(Entry::Record(_)) => return Ok(Some(&self.record)),
                Some(Entry::Attachment(..)) => {}
            }
        }
    }

    /// The next attachment or record, or `None` at the log's verified end.
    ///
    /// # Errors
    ///
    /// Those of [`next_record`](Self::next_record).
    pub fn next_entry(&mut self) -> Result<Option<Entry<'_>>, Error> {
        if self.torn_bytes.is_some() || self.at_known_end()? {
            return Ok(None);
        }
        self.record.clear();
        loop {
            let position = self.input.position;
            self.copy_frame()?;
            let Some((frame, tag)) = Frame::open(&self.opener, position, &mut self.frame) else {
                return self.classify_damage().map(|()| None);
            };
            if frame.link != self.link {
                return Err(Error::Tampered { offset: position, reason: "the chain is broken" });
            }
            let (part, len) = (frame.part, frame.payload.len());
            if part != Part::Attachment {
                if self.record.len() + len > MAX_RECORD_LEN {
                    return Err(Error::TooLong);
                }
                extend_wiping(&mut self.record, frame.payload);
            }
            self.link = tag;
            self.input.consume(self.frame.len());
            match part {
                Part::Piece => {}
                Part::Attachment => {
                    let opened = self.frame.get(PREFIX_LEN..PREFIX_LEN + len).unwrap_or_default();
                    return Ok(Some(Entry::Attachment(position, opened)));
                }
                Part::Last => {
                    self.end = End { len: self.input.position, tag };
                    return Ok(Some(Entry::Record(&self.record)));
                }
            }
        }
    }

    /// The log's own HMAC key.
    pub fn mac_key(&self) -> MacKey {
        self.key.mac_key()
    }

    /// The end of the last record that was returned.
    pub fn end(&self) -> End {
        self.end
    }

    /// How many bytes were dropped as a torn tail.
    pub fn torn_bytes(&self) -> u64 {
        self.torn_bytes.unwrap_or(0)
    }

    fn at_known_end(&mut self) -> Result<bool, Error> {
        let offset = self.end.len;
        let stopped = self.stop.filter(|stop| offset >= stop.len);
        if stopped.is_some_and(|stop| stop != self.end) {
            return Err(Error::Tampered { offset, reason: "the log does not end as recorded" });
        }
        let closed = self.closed_len.is_some_and(|len| offset >= len);
        if closed && !self.input.peek(1)?.is_empty() {
            return Err(Error::Tampered { offset, reason: "bytes follow the end of the log" });
        }
        Ok(stopped.is_some() || (closed && self.stop.is_none()))
    }

    /// Copies what claims to be the next frame. Decryption works in place and destroys the bytes if
    /// it fails, and the search for a later frame needs them intact.
    fn copy_frame(&mut self) -> io::Result<()> {
        let position = self.input.position;
        let len = self.marker.frame_len(position, self.input.peek(PREFIX_LEN)?).unwrap_or(0);
        self.frame.clear();
        extend_wiping(&mut self.frame, self.input.peek(len)?);
        Ok(())
    }

    /// Decides what it means that no valid frame starts here. It is a torn tail, unless the log's
    /// end is known or a later frame's sync mark shows that these bytes were once durable.
    fn classify_damage(&mut self) -> Result<(), Error> {
        let offset = self.input.position;
        if self.stop.is_some() {
            return Err(Error::Tampered { offset, reason: "the log is damaged or cut short" });
        }
        if self.closed_len.is_some() {
            return Err(Error::Unfinished { offset });
        }
        while !self.input.peek(1)?.is_empty() {
            let position = self.input.position;
            self.copy_frame()?;
            match Frame::open(&self.opener, position, &mut self.frame) {
                Some((frame, _)) if frame.synced > offset => {
                    return Err(Error::Tampered { offset, reason: "synced records are damaged" });
                }
                Some(_) => self.input.consume(self.frame.len()),
                None => self.input.consume(1),
            }
        }
        self.torn_bytes = Some(self.input.position - self.end.len);
        Ok(())
    }
}

impl<R> Drop for Reader<R> {
    /// Wipes the buffers, because a record of the MANIFEST holds the keys of files.
    fn drop(&mut self) {
        self.frame.zeroize();
        self.record.zeroize();
    }
}

/// Appends `bytes`, and wipes any allocation that `buffer` outgrows.
fn extend_wiping(buffer: &mut Vec<u8>, bytes: &[u8]) {
    if buffer.capacity() - buffer.len() < bytes.len() {
        let mut larger = Vec::with_capacity(2 * buffer.len() + bytes.len());
        larger.extend_from_slice(buffer);
        std::mem::replace(buffer, larger).zeroize();
    }
    buffer.extend_from_slice(bytes);
}

/// A stream with look-ahead.
struct Input<R> {
    source: R,
    buffer: Vec<u8>,
    start: usize,
    position: u64,
    ended: bool,
}

impl<R: Read> Input<R> {
    /// The next `len` bytes, or all that are left.
    fn peek(&mut self, len: usize) -> io::Result<&[u8]> {
        if self.buffer.len() - self.start < len && !self.ended {
            self.buffer.drain(..self.start);
            self.start = 0;
            let wanted = len.max(READ_AHEAD);
            self.buffer.reserve(wanted);
            self.ended =
                (&mut self.source).take(wanted as u64).read_to_end(&mut self.buffer)? < wanted;
        }
        let rest = self.buffer.get(self.start..).unwrap_or_default();
        Ok(rest.get(..len).unwrap_or(rest))
    }

    /// Passes over bytes that `peek` returned.
    fn consume(&mut self, len: usize) {
        self.start += len;
        self.position += len as u64;
    }
}
