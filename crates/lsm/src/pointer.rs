//! What a table holds in the place of a value that is kept apart.

/// A value table takes about this much for each value, beside the value and its key.
const ENTRY_OVERHEAD: u64 = 32;

/// Where a value was logged. Its file is the one that covers its entry's sequence number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pointer {
    /// The offset in the log. It is unused once the value is in a value table.
    pub(crate) offset: u64,
    /// The length of the key and the value as they were first stored.
    pub(crate) len: u32,
}

impl Pointer {
    /// About the room that the value needs. The MANIFEST's counts of live values are sums of this,
    /// so it is part of the format.
    #[inline]
    pub(crate) fn weight(self) -> u64 {
        u64::from(self.len) + ENTRY_OVERHEAD
    }
}

/// A value, or a pointer to it.
#[derive(Clone, Copy)]
pub(crate) enum Value<T> {
    Inline(T),
    Apart(Pointer),
}

impl Value<&[u8]> {
    /// What a tombstone has.
    pub(crate) const NONE: Self = Self::Inline(&[]);

    #[inline]
    pub(crate) fn to_owned(self) -> Value<Vec<u8>> {
        match self {
            Self::Inline(bytes) => Value::Inline(bytes.to_vec()),
            Self::Apart(pointer) => Value::Apart(pointer),
        }
    }
}
