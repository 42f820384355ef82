//! Adding up the weights of pointers, for each value file.

use std::collections::BTreeMap;

use super::ValueFiles;
use crate::key::Sequence;
use crate::pointer::Pointer;
use crate::{Error, Result};

pub(crate) struct Tally<'a> {
    files: &'a ValueFiles,
    /// The sums, by the first sequence number of their files.
    weights: BTreeMap<Sequence, u64>,
}

impl<'a> Tally<'a> {
    pub(crate) fn new(files: &'a ValueFiles) -> Self {
        Self { files, weights: BTreeMap::new() }
    }

    /// Counts one entry's pointer. It fails if that makes more than the file has live, because a
    /// count that is too low would have the file removed while tables point into it.
    pub(crate) fn add(&mut self, sequence: Sequence, pointer: Pointer) -> Result<()> {
        self.add_weight(sequence, pointer.weight())
    }

    /// Counts what `other` has counted, and fails as [`add`](Self::add) does.
    pub(crate) fn add_all(&mut self, other: Self) -> Result<()> {
        other.sums().try_for_each(|(first, weight)| self.add_weight(first, weight))
    }

    fn add_weight(&mut self, sequence: Sequence, more: u64) -> Result<()> {
        let file = &self.files.file_of(sequence)?.meta;
        let weight = self.weights.entry(file.first).or_default();
        *weight += more;
        if *weight > file.live { Err(miscounted()) } else { Ok(()) }
    }

    /// The sums, each with the first sequence number of its file.
    pub(crate) fn sums(self) -> impl Iterator<Item = (Sequence, u64)> + use<> {
        self.weights.into_iter()
    }

    /// Fails unless these are all the pointers that the MANIFEST has counted.
    pub(crate) fn check_complete(self) -> Result<()> {
        let counted = self.files.files.iter().map(|file| (file.meta.first, file.meta.live));
        if counted.eq(self.weights) { Ok(()) } else { Err(miscounted()) }
    }
}

pub(crate) fn miscounted() -> Error {
    Error::tampered("MANIFEST", 0, "its count of live values does not match the tables")
}
