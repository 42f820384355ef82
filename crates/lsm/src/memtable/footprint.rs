//! How much room writes take in a MemTable.

use super::key::MemKey;
use crate::batch::Operation;

/// An entry's share of the B-tree. Its nodes are about half full if keys come in order, and fuller
/// if not.
pub(crate) const NODE_SIZE: usize = 80;

/// The room that some writes take.
#[derive(Clone, Copy, Default)]
pub(crate) struct Footprint {
    /// The bytes of keys and of the B-tree, which are always in trusted memory.
    pub(super) index: usize,
    pub(super) value_bytes: usize,
    pub(super) values: usize,
}

impl Footprint {
    pub(crate) fn of<'a>(operations: impl Iterator<Item = Operation<'a>>) -> Self {
        let mut total = Self::default();
        for operation in operations {
            total.index += NODE_SIZE;
            match operation {
                Operation::Put { key, value } => {
                    total.index += MemKey::heap_size(key);
                    total.value_bytes += value.len();
                    total.values += 1;
                }
                Operation::Delete { key } => total.index += MemKey::heap_size(key),
                Operation::DeleteRange { start, end } => {
                    total.index += 4 * NODE_SIZE + start.len() + end.len();
                }
            }
        }
        total
    }

    /// The room that these writes and `other` take together.
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            index: self.index + other.index,
            value_bytes: self.value_bytes + other.value_bytes,
            values: self.values + other.values,
        }
    }

    pub(crate) fn size(self) -> usize {
        self.index + self.value_bytes
    }
}
