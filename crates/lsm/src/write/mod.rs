//! The write path: a [`Batch`] queues, a leader commits it to the log, and then to the MemTable.

mod admit;
mod batch;
mod commit;
mod queue;
mod record;
mod rotate;

pub use self::batch::{Batch, MAX_BATCH_SIZE, MAX_KEY_LEN, MAX_VALUE_LEN};
pub(crate) use self::batch::{check_key, check_value};
pub(crate) use self::queue::Queue;
pub(crate) use self::record::{Commit, Operation};
pub(crate) use self::rotate::Wal;

/// When a write is acknowledged.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// Once the operating system has it. It survives a killed process.
    #[default]
    Buffered,
    /// Once it is synced. It survives a power cut on an honest host, and no read sees it earlier.
    Synced,
    /// Once it is synced and the store's witnesses hold a heartbeat that covers it. Whatever the
    /// host does, its loss is detected.
    Stable,
}

/// A place in the store's history. Later writes have greater positions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub(crate) u64);

impl Position {
    /// The position whose [`sequence`](Self::sequence) this is.
    pub fn from_sequence(sequence: u64) -> Self {
        Self(sequence)
    }

    /// The number of the last change up to here. Each operation of a batch counts as one.
    pub fn sequence(self) -> u64 {
        self.0
    }
}
