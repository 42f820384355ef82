//! One value of a value file.

use crate::key::Sequence;

/// A value in a value file, with the write that it is from.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) sequence: Sequence,
    pub(crate) key: &'a [u8],
    pub(crate) value: &'a [u8],
}
