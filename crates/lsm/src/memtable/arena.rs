//! A MemTable's values. They are either plain in trusted memory, or sealed in host memory, with
//! their tags kept in trusted memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use authcrypto::{Kind, Opener, Sealer, TAG_LEN};
use parking_lot::Mutex;

use super::Footprint;
use super::spare::{InUse, UsedRegion};
use crate::memory::{HostMemory, Lease, Region, release_if_large};
use crate::pointer::Pointer;
use crate::{Error, ErrorKind, Result};

/// What stays in trusted memory of a value that is in the host's: its offset there, and its tag.
type HostPointer = [u8; 8 + TAG_LEN];

/// Where a value, or the [`HostPointer`] to it, is in the trusted region.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    word: u32,
    /// The value's length, and the bit [`LOGGED`].
    value_len: u32,
}

/// This bit says that the word before the value holds the value's pointer into the log.
const LOGGED: u32 = 1 << 31;
/// In that word, so many bits hold the pointer's length, and the rest its offset.
const LEN_BITS: u32 = 25;

impl Place {
    /// The length of the value.
    pub(crate) fn len(self) -> usize {
        (self.value_len & !LOGGED) as usize
    }
}

pub(super) struct Arena {
    trusted: Region,
    trusted_used: AtomicUsize,
    /// How much of `trusted` earlier MemTables have written.
    resident: usize,
    /// Whether `trusted` has the usual size, and so may serve again.
    is_usual: bool,
    in_use: InUse,
    outside: Option<Box<Outside>>,
}

/// The part of an arena that is in host memory. Each has a fresh key, so that nothing from an
/// earlier use of the same memory can be replayed.
struct Outside {
    lease: Lease,
    opener: Opener,
    /// The sealer's position is the next free offset. Only the writer takes this lock.
    writer: Mutex<(Sealer, Vec<u8>)>,
}

/// An upper bound on the room that the values take, with each padded to whole words.
fn plain_size(footprint: Footprint) -> usize {
    footprint.value_bytes + 7 * footprint.values
}

fn sealed_size(footprint: Footprint) -> usize {
    plain_size(footprint) + TAG_LEN * footprint.values
}

impl Arena {
    pub(super) fn new(
        capacity: usize,
        first: Footprint,
        host: Option<&Arc<HostMemory>>,
        (used, in_use): (Option<UsedRegion>, InUse),
    ) -> Result<Self> {
        let outside = host.and_then(|host| host.lease(sealed_size(first)));
        let outside = outside.map(Outside::new).transpose()?.map(Box::new);
        let len = capacity.max(Self::trusted_size(outside.is_some(), first));
        let UsedRegion { region, resident } = match used.filter(|used| used.region.len() >= len) {
            Some(used) => used,
            None => UsedRegion { region: Region::private(len)?, resident: 0 },
        };
        let is_usual = len == capacity;
        Ok(Self {
            trusted: region,
            trusted_used: AtomicUsize::new(0),
            resident,
            is_usual,
            in_use,
            outside,
        })
    }

    /// The trusted memory that this takes up, however little of it is in use.
    pub(super) fn resident(&self) -> usize {
        self.resident
    }

    fn trusted_size(outside: bool, footprint: Footprint) -> usize {
        let values = if outside {
            footprint.values * size_of::<HostPointer>()
        } else {
            plain_size(footprint)
        };
        values + footprint.values * size_of::<u64>()
    }

    pub(super) fn trusted_size_with(&self, more: Footprint) -> usize {
        self.trusted_used.load(Relaxed) + Self::trusted_size(self.outside.is_some(), more)
    }

    pub(super) fn has_room(&self, more: Footprint) -> bool {
        self.trusted_size_with(more) <= self.trusted.len()
            && self.outside.as_ref().is_none_or(|outside| {
                let used = outside.writer.lock().0.position() as usize;
                used + sealed_size(more) <= outside.lease.region.len()
            })
    }

    /// Stores `value`, and where it is in the log if it is `logged` as an attachment.
    pub(super) fn store(&self, value: &[u8], logged: Option<Pointer>) -> Result<Place> {
        if let Some(Pointer { offset, len }) = logged {
            let word = (offset << LEN_BITS | u64::from(len)).to_le_bytes();
            let at = self.trusted_used.fetch_add(word.len(), Relaxed);
            self.trusted.write(at, &word).ok_or_else(overrun)?;
        }
        let pointer = self.outside.as_ref().map(|outside| outside.store(value)).transpose()?;
        let kept = pointer.as_ref().map_or(value, |pointer| pointer);
        let offset = self.trusted_used.fetch_add(Region::padded(kept.len()), Relaxed);
        self.trusted.write(offset, kept).ok_or_else(overrun)?;
        let value_len = value.len() as u32 | logged.map_or(0, |_| LOGGED);
        Ok(Place { word: (offset / 8) as u32, value_len })
    }

    /// Where the value at `place` is in the log, if it was logged as an attachment.
    pub(super) fn logged(&self, place: Place) -> Option<Pointer> {
        let mut word = [0; 8];
        let before = place.word.checked_sub(1).filter(|_| place.value_len & LOGGED != 0)?;
        self.trusted.read(before as usize * 8, &mut word)?;
        let word = u64::from_le_bytes(word);
        Some(Pointer { offset: word >> LEN_BITS, len: word as u32 & ((1 << LEN_BITS) - 1) })
    }

    /// Replaces `value` with the one at `place`.
    pub(super) fn load(&self, place: Place, value: &mut Vec<u8>) -> Result<()> {
        let offset = place.word as usize * 8;
        let len = place.len();
        let Some(outside) = &self.outside else {
            value.resize(len, 0);
            return self.trusted.read(offset, value).ok_or_else(overrun);
        };
        let mut pointer = HostPointer::default();
        self.trusted.read(offset, &mut pointer).ok_or_else(overrun)?;
        outside.load(pointer, len, value)
    }
}

impl Drop for Arena {
    /// An arena of which much has lain idle is freed, as it would leave too little room for keys.
    fn drop(&mut self) {
        let used = *self.trusted_used.get_mut();
        if self.is_usual && used >= self.resident / 8 * 7 {
            let resident = used.max(self.resident);
            self.in_use.left = Some(UsedRegion { region: self.trusted.clone(), resident });
        }
    }
}

impl Outside {
    fn new(lease: Lease) -> Result<Self> {
        let sealer = Sealer::random()?;
        Ok(Self { lease, opener: sealer.key().opener()?, writer: Mutex::new((sealer, Vec::new())) })
    }

    /// Seals `value` in trusted memory and only then copies it out, so that the host never sees it
    /// in clear.
    fn store(&self, value: &[u8]) -> Result<HostPointer> {
        let (sealer, buffer) = &mut *self.writer.lock();
        let offset = sealer.position();
        value.clone_into(buffer);
        let tag = sealer.seal(Kind::Values, &[], buffer)?;
        sealer.skip(Region::padded(value.len()) - value.len())?;
        self.lease.region.write(offset as usize, buffer).ok_or_else(overrun)?;
        release_if_large(buffer);
        let mut pointer = HostPointer::default();
        let (head, tail) = pointer.split_at_mut(8);
        head.copy_from_slice(&offset.to_le_bytes());
        tail.copy_from_slice(&tag);
        Ok(pointer)
    }

    /// Copies the sealed value into trusted memory and verifies that copy, which the host cannot
    /// change.
    fn load(&self, pointer: HostPointer, len: usize, value: &mut Vec<u8>) -> Result<()> {
        let [a, b, c, d, e, f, g, h, tag @ ..] = pointer;
        let offset = u64::from_le_bytes([a, b, c, d, e, f, g, h]);
        value.resize(len + TAG_LEN, 0);
        let (text, tail) = value.split_at_mut(len);
        tail.copy_from_slice(&tag);
        self.lease.region.read(offset as usize, text).ok_or_else(overrun)?;
        self.opener
            .open(Kind::Values, offset, &[], value)
            .map_err(|_| Error::tampered("host memory", offset, "a value was changed"))?;
        value.truncate(len);
        Ok(())
    }
}

fn overrun() -> Error {
    Error::new(ErrorKind::OutOfMemory, "a MemTable overran its arena")
}
