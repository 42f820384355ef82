//! A MemTable's values. They are either plain in trusted memory, or sealed in host memory, with
//! their tags kept in trusted memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use authcrypto::{Kind, Opener, Sealer, TAG_LEN};
use parking_lot::Mutex;

use super::Footprint;
use crate::memory::{HostMemory, Lease, Region, release_if_large};
use crate::{Error, ErrorKind, Result};

/// What stays in trusted memory of a value that is in the host's: its offset there, and its tag.
type HostPointer = [u8; 8 + TAG_LEN];

/// Where a value, or the [`HostPointer`] to it, is in the trusted region.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    word: u32,
    value_len: u32,
}

pub(super) struct Arena {
    trusted: Region,
    trusted_used: AtomicUsize,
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
    ) -> Result<Self> {
        let outside = host.and_then(|host| host.lease(sealed_size(first)));
        let outside = outside.map(Outside::new).transpose()?.map(Box::new);
        let len = capacity.max(Self::trusted_size(outside.is_some(), first));
        Ok(Self { trusted: Region::private(len)?, trusted_used: AtomicUsize::new(0), outside })
    }

    fn trusted_size(outside: bool, footprint: Footprint) -> usize {
        if outside { footprint.values * size_of::<HostPointer>() } else { plain_size(footprint) }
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

    pub(super) fn store(&self, value: &[u8]) -> Result<Place> {
        let pointer = self.outside.as_ref().map(|outside| outside.store(value)).transpose()?;
        let kept = pointer.as_ref().map_or(value, |pointer| pointer);
        let offset = self.trusted_used.fetch_add(Region::padded(kept.len()), Relaxed);
        self.trusted.write(offset, kept).ok_or_else(overrun)?;
        Ok(Place { word: (offset / 8) as u32, value_len: value.len() as u32 })
    }

    /// Replaces `value` with the one at `place`.
    pub(super) fn load(&self, place: Place, value: &mut Vec<u8>) -> Result<()> {
        let offset = place.word as usize * 8;
        let len = place.value_len as usize;
        let Some(outside) = &self.outside else {
            value.resize(len, 0);
            return self.trusted.read(offset, value).ok_or_else(overrun);
        };
        let mut pointer = HostPointer::default();
        self.trusted.read(offset, &mut pointer).ok_or_else(overrun)?;
        outside.load(pointer, len, value)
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
