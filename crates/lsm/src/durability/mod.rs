//! How far the store's history is durable: synced to the disk, and stable at the witnesses.

mod publisher;
mod rounds;
mod syncer;

pub(crate) use self::publisher::Publisher;
pub(crate) use self::syncer::LogSyncer;

/// When a write is acknowledged.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// The write is acknowledged once the operating system has it. It survives a killed process,
    /// except on remote storage, where it may be only in this process until the next sync.
    #[default]
    Buffered,
    /// The write is acknowledged once it is synced. It survives a power cut on an honest host, and
    /// no read sees it earlier.
    Synced,
    /// The write is acknowledged once it is synced and the store's witnesses hold a heartbeat that
    /// covers it. Whatever the host does, its loss is detected.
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
