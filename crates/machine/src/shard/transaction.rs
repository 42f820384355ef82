//! The records of two-phase commit.

use prost::Message;

use super::range::ShardId;
use super::span::Span;

/// Names one try of a transaction that may span shards.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct TransactionId {
    /// The random id of the process that coordinates it.
    #[prost(fixed64, tag = 1)]
    pub process: u64,
    /// That process never uses a number twice.
    #[prost(uint64, tag = 2)]
    pub number: u64,
}

/// One shard's promise to do its share of a transaction, if that commits.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Part {
    /// The transaction.
    #[prost(message, required, tag = 1)]
    pub id: TransactionId,
    /// The shard that keeps the decision.
    #[prost(uint64, tag = 2)]
    pub home: ShardId,
    /// What it has read and is to write. These keys stay locked until it is finished.
    #[prost(message, repeated, tag = 3)]
    pub locks: Vec<Span>,
    /// Whether it changes rights or keyspaces, on which every call depends.
    #[prost(bool, tag = 4)]
    pub changes_catalog: bool,
    /// The encoded [`Command`](crate::command::Command) to apply. It is stored in pieces beside
    /// the rest.
    #[prost(bytes = "bytes", tag = 5)]
    pub work: bytes::Bytes,
    /// How many pieces that has made.
    #[prost(uint32, tag = 6)]
    pub pieces: u32,
}

impl Part {
    /// Whether finishing it may change what a read of `spans` finds.
    pub fn may_change(&self, spans: &[Span]) -> bool {
        let mut written = self.locks.iter().filter(|lock| lock.is_exclusive);
        self.changes_catalog || written.any(|lock| spans.iter().any(|span| span.overlaps(lock)))
    }
}

/// A transaction's fate, as its home keeps it. The first decision stands.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Decision {
    /// The transaction.
    #[prost(message, required, tag = 1)]
    pub id: TransactionId,
    /// Whether it has committed.
    #[prost(bool, tag = 2)]
    pub is_commit: bool,
    /// After a commit, the other shards that must finish before this may be forgotten.
    #[prost(uint64, repeated, tag = 3)]
    pub others: Vec<ShardId>,
    /// The name of the client's prepared transaction that it prepares or decides, if any.
    #[prost(string, optional, tag = 4)]
    pub name: Option<String>,
}
