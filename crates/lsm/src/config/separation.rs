//! Which values are kept apart.

use crate::batch::MAX_VALUE_LEN;
use crate::key::KeyspaceId;

/// The size from which values are kept apart, if any are.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Separation(Option<usize>);

impl Separation {
    /// A size that no value can reach turns separation off.
    pub(crate) fn from_size(min_bytes: usize) -> Self {
        Self((min_bytes <= MAX_VALUE_LEN).then_some(min_bytes))
    }

    pub(crate) fn min_bytes(self) -> Option<usize> {
        self.0
    }

    pub(crate) fn is_on(self) -> bool {
        self.0.is_some()
    }

    /// Whether a value of `len` bytes is kept apart. The engine's own records never are.
    #[inline]
    pub(crate) fn takes(self, key: &[u8], len: usize) -> bool {
        self.0.is_some_and(|min| len >= min) && !key.starts_with(&KeyspaceId::SYSTEM.prefix())
    }
}
