//! A value log: a write-ahead log that has been flushed, and stays for its values.

use std::cell::RefCell;
use std::sync::Arc;

use authcrypto::Secret;
use hashchain::{Attachments, End, HEADER_LEN};

use super::attachment::{self, MISMATCH};
use super::{LogSource, Record};
use crate::codec::{Decoder, Encode};
use crate::key::Sequence;
use crate::memory::{Charge, Slots, release_if_large};
use crate::pointer::Pointer;
use crate::storage::{FileKind, FileName};
use crate::table::{MAX_AMOUNT, MAX_WHOLE_READ, ReadAhead, SealedFile, TableContext};
use crate::{Error, Result};

/// What the MANIFEST records of a value log.
#[derive(Clone)]
pub(crate) struct ValueLogMeta {
    pub(crate) name: FileName,
    /// The name that its header is made for. A restored or imported copy has another.
    pub(crate) written_as: FileName,
    pub(crate) key: Secret,
    pub(crate) end: End,
}

impl ValueLogMeta {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        self.written_as.encode(out);
        out.extend(self.key.expose());
        out.put_varint(self.end.len);
        out.extend(self.end.tag);
        let is_copy = self.name != self.written_as;
        out.push(is_copy.into());
        if is_copy {
            self.name.encode(out);
        }
    }

    pub(super) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let written_as = FileName::decode(input, FileKind::Wal)?;
        let key = Secret::from_bytes(input.array()?);
        let end = End { len: input.varint().filter(|&it| it <= MAX_AMOUNT)?, tag: input.array()? };
        let name = match input.byte()? {
            0 => written_as,
            1 => FileName::decode(input, FileKind::ValueLog)?,
            _ => return None,
        };
        Some(Self { name, written_as, key, end })
    }
}

pub(crate) struct ValueLog {
    pub(super) meta: Arc<ValueLogMeta>,
    pub(super) file: SealedFile,
    /// The keys that open its values. They are derived on demand, and may be evicted.
    keys: Slots<(Attachments, Charge)>,
}

impl ValueLog {
    pub(super) fn new(meta: Arc<ValueLogMeta>, shared: &Arc<TableContext>) -> Self {
        Self { file: SealedFile::new(meta.name, meta.end.len, shared), meta, keys: Slots::new(1) }
    }

    /// Reads the value that the write with this `sequence` number gave to `key`. A point read goes
    /// through the cache, and a scan reads `ahead`.
    #[inline]
    pub(super) fn get(
        &self,
        key: &[u8],
        sequence: Sequence,
        pointer: Pointer,
        mut ahead: Option<&mut ReadAhead>,
    ) -> Result<Vec<u8>> {
        thread_local!(static SEALED: RefCell<Vec<u8>> = RefCell::default());
        let len = Attachments::sealed_len(pointer.len as usize);
        let offset = pointer.offset;
        if offset.saturating_add(len as u64) > self.meta.end.len {
            return Err(self.file.tampered(offset, "a pointer leads past the end of its log"));
        }
        let mut get = |buffer: &mut Vec<u8>| {
            buffer.resize(len.max(buffer.len()), 0);
            let open = |sealed: &mut [u8]| self.open((key, sequence), offset, sealed);
            let value = self.fetch(offset, buffer.split_at_mut(len).0, ahead.take(), open);
            release_if_large(buffer);
            value
        };
        // The thread's buffer is gone if this runs in another thread-local's destructor.
        SEALED.try_with(|it| get(&mut it.borrow_mut())).unwrap_or_else(|_| get(&mut Vec::new()))
    }

    /// Fills `sealed` from `offset`, and has `open` make the value of it. Bytes from the cache that
    /// do not open are read again from the file.
    #[inline]
    fn fetch(
        &self,
        offset: u64,
        sealed: &mut [u8],
        ahead: Option<&mut ReadAhead>,
        open: impl Fn(&mut [u8]) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let cache = &self.file.shared.cache;
        if sealed.len() as u64 > MAX_WHOLE_READ {
            self.file.read(offset, sealed)?;
        } else if let Some(ahead) = ahead {
            ahead.read(&self.file, offset, sealed)?;
        } else {
            let hash = self.file.cache_key(offset);
            // The buffer has held plaintext, which a host that lies about a read leaves in it. So
            // the cache, which the host may see, gets only bytes that have proved authentic.
            let open_and_keep = |sealed: &mut [u8], keeps: bool| {
                let copy = keeps.then(|| sealed.to_vec());
                open(sealed).inspect(|_| copy.iter().for_each(|copy| cache.insert(hash, copy)))
            };
            if let Some(hit) = cache.get(hash, sealed)
                && let Ok(value) = open_and_keep(sealed, hit.is_near_eviction)
            {
                cache.hits.add(1);
                return Ok(value);
            }
            self.file.read(offset, sealed)?;
            // A key block serves many keys and a value only one, so free room is left to those.
            let keeps = cache.has_missed_before(hash, sealed.len());
            return open_and_keep(sealed, keeps);
        }
        open(sealed)
    }

    /// Opens in place the `sealed` bytes from `offset`, which must be those of this `write`.
    #[inline]
    fn open(&self, write: (&[u8], Sequence), offset: u64, sealed: &mut [u8]) -> Result<Vec<u8>> {
        let shared = &self.file.shared;
        let open = |keys: &Arc<(Attachments, Charge)>| {
            let (keys, _) = &**keys;
            let opened = keys.open(offset, sealed);
            let opened = opened.ok_or_else(|| self.file.tampered(offset, "a value was changed"))?;
            let record_key = shared.suite.macs_each_record().then(|| keys.mac_key());
            match attachment::decode(opened, record_key) {
                Some((sequence, key, value)) if (key, sequence) == write => Ok(value.into_owned()),
                _ => Err(self.file.tampered(offset, MISMATCH)),
            }
        };
        self.keys.with(0, &shared.memory, || self.load_keys(), open)
    }

    /// Hints that this value will be read soon.
    pub(super) fn prefetch(&self, Pointer { offset, len }: Pointer) -> Result<()> {
        self.file
            .prefetch(offset..offset.saturating_add(Attachments::sealed_len(len as usize) as u64))
    }

    fn load_keys(&self) -> Result<(Attachments, Charge)> {
        let mut header = [0; HEADER_LEN];
        self.file.read(0, &mut header)?;
        let keys = Attachments::new(&header, &self.meta.key, &self.meta.written_as.to_string());
        let keys = keys.map_err(|cause| match cause {
            hashchain::Error::Crypto(cause) => Error::from(cause),
            _ => self.file.tampered(0, "the header was changed"),
        })?;
        Ok((keys, self.file.shared.memory.charge(size_of::<Attachments>() + 64)))
    }

    /// Reads and authenticates the whole log, past all caches, and visits its values in order.
    pub(super) fn for_each(&self, visit: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        let TableContext { directory, suite, .. } = &*self.file.shared;
        let ValueLogMeta { name, written_as, key, end } = &*self.meta;
        let directory = &directory.with_alias(&directory.stored_name(*name));
        LogSource { directory, suite: *suite, name: *written_as, key, stop: Some(*end) }
            .for_each_value(visit)
    }

    pub(super) fn verify(&self) -> Result<()> {
        self.file.reopened().check_end()?;
        self.for_each(|_| Ok(()))
    }
}
