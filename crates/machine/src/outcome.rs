//! What a command replies.

use crate::etcd;

/// The reply to a command that was not refused.
#[derive(PartialEq)]
pub struct Applied {
    /// The command's place in the order, which a client is told as its `sequence`. In a replicated
    /// log that is its position. On a single server it is the engine's sequence number after the
    /// commit, and 0 where no reply has one: in etcd's API, for a mismatch, and for a resolved id.
    pub position: u64,
    /// What the command has found.
    pub outcome: Outcome,
}

/// What a command has found.
#[derive(PartialEq)]
pub enum Outcome {
    /// It has taken effect.
    Done,
    /// A write with the same request id had been applied before. This one has changed nothing.
    AlreadyApplied,
    /// No write with this request id had been applied, and now none will be.
    Cancelled,
    /// The key has this value and not the expected one, so it was left as it is.
    Mismatch(Option<Vec<u8>>),
    /// A command of etcd's API has taken effect.
    Etcd(Box<etcd::Outcome>),
}

impl Applied {
    pub(crate) fn done(position: lsm::Position) -> Self {
        Self { position: position.sequence(), outcome: Outcome::Done }
    }

    pub(crate) fn without_position(outcome: Outcome) -> Self {
        Self { position: 0, outcome }
    }
}
