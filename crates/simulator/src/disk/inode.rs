//! One file: what reads see, and how much of that is really on the disk.

use std::ops::Range;

use fastrand::Rng;

#[derive(Clone, Default)]
pub(super) struct Inode {
    pub(super) bytes: Vec<u8>,
    /// The length of the part that counts as written back. No later sync writes anything before it.
    clean: usize,
    /// Bytes that count as clean though they never reached the disk.
    lost: Vec<Range<usize>>,
}

impl Inode {
    pub(super) fn durable(bytes: Vec<u8>) -> Self {
        Self { clean: bytes.len(), bytes, lost: Vec::new() }
    }

    pub(super) fn sync(&mut self) {
        self.clean = self.bytes.len();
    }

    /// Fails a sync as Linux does: reads still see the pages, and the next sync succeeds without
    /// writing them.
    pub(super) fn fail_sync(&mut self) {
        self.lost.push(self.clean..self.bytes.len());
        self.sync();
    }

    pub(super) fn lose_power(&mut self, rng: &mut Rng) {
        for range in self.lost.drain(..) {
            scramble(&mut self.bytes[range], rng);
        }
        let len = self.bytes.len();
        self.bytes.truncate([self.clean, rng.usize(self.clean..=len), len][rng.usize(..3)]);
        if rng.bool() {
            scramble(&mut self.bytes[self.clean..], rng);
        }
        self.sync();
    }
}

/// Damages bytes that were not synced. Pages reach the disk in any order, and one that did not
/// reach it holds zeros or old garbage.
fn scramble(bytes: &mut [u8], rng: &mut Rng) {
    // Pages are small, in proportion to the simulated files.
    for page in bytes.chunks_mut(16 << rng.usize(..6)) {
        match rng.usize(..6) {
            0 | 1 => page.fill(0),
            2 => rng.fill(page),
            _ => {}
        }
    }
}
