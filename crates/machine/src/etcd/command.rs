//! The changes to etcd's keys, leases and history, as plain data.

use prost::{Message, Oneof};
use sealstone_proto::etcd::{AlarmMember, DeleteRangeRequest, PutRequest};
use sealstone_proto::v1::AuditEvent;

use super::config::{AuthCommand, Login, Settings};

/// A client's request, or one of the server's own chores.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Command {
    /// The memory that the proposer has set aside for the keys and values in the reply. A command
    /// that needs more is refused with [`ReplyTooLarge`](crate::Error::ReplyTooLarge).
    #[prost(uint64, tag = 1)]
    pub reply_room: u64,
    /// What to do. It is absent if this release does not know the action.
    #[prost(oneof = "Action", tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 17")]
    pub action: Option<Action>,
    /// The client's user. It is absent from the server's own commands, which no role limits.
    #[prost(message, optional, tag = 16)]
    pub login: Option<Login>,
}

impl From<Action> for Command {
    /// One of the server's own commands, whose reply may hold no key or value.
    fn from(action: Action) -> Self {
        Self { reply_room: 0, action: Some(action), login: None }
    }
}

/// The kinds of change. Each makes at most one revision.
#[derive(Clone, PartialEq, Oneof)]
#[prost(skip_debug)]
pub enum Action {
    /// Readies the history for clients, as [`State::started`](super::State::started) describes.
    /// The number is where the last restore has jumped to, or 0.
    #[prost(int64, tag = 2)]
    Start(i64),
    /// etcd's `Put`.
    #[prost(message, tag = 3)]
    Put(PutRequest),
    /// etcd's `DeleteRange`.
    #[prost(message, tag = 4)]
    DeleteRange(DeleteRangeRequest),
    /// etcd's `Txn`, as an encoded `TxnRequest`. The decoder limits nesting, so as a field the
    /// deepest request that a client can send would make a command that no one can read.
    #[prost(bytes, tag = 5)]
    Txn(Vec<u8>),
    /// Refuses reads below this revision from now on.
    #[prost(int64, tag = 6)]
    Compact(i64),
    /// Creates a lease.
    #[prost(message, tag = 7)]
    GrantLease(GrantLease),
    /// Deletes the lease with this id, and all its keys.
    #[prost(int64, tag = 8)]
    RevokeLease(i64),
    /// Deletes some keys of a lease whose time has run out, and the lease once it has none.
    #[prost(message, tag = 9)]
    ExpireLease(ExpireLease),
    /// Allows the history below this compacted revision to be removed.
    #[prost(int64, tag = 10)]
    Discard(i64),
    /// Removes some of the discarded history, in a commit of about this many bytes at most.
    #[prost(uint64, tag = 11)]
    Clean(u64),
    /// Changes the settings that are present.
    #[prost(message, tag = 12)]
    Configure(Settings),
    /// Raises an alarm, unless that is up.
    #[prost(message, tag = 13)]
    RaiseAlarm(AlarmMember),
    /// Clears an alarm, if that is up.
    #[prost(message, tag = 14)]
    ClearAlarm(AlarmMember),
    /// Changes the users or the roles.
    #[prost(message, tag = 15)]
    Auth(AuthCommand),
    /// Adds reads to the audit trail. It shares a sync with the writes that are waiting.
    #[prost(message, tag = 17)]
    NoteReads(Reads),
}

/// A new lease.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct GrantLease {
    /// Its id, which is not 0. If the client has left the choice open, the proposer has made it.
    #[prost(int64, tag = 1)]
    pub id: i64,
    /// Its time to live, in seconds.
    #[prost(int64, tag = 2)]
    pub ttl: i64,
}

/// The proposer's finding that a lease's time has run out.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct ExpireLease {
    /// The lease's id.
    #[prost(int64, tag = 1)]
    pub id: i64,
    /// Its [`granted_at`](super::Lease::granted_at). A later lease with the same id is left alone.
    #[prost(uint64, tag = 2)]
    pub granted_at: u64,
}

/// Audited reads, which may be answered once they have been recorded.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Reads {
    /// They are recorded whatever the rules say by then.
    #[prost(message, repeated, tag = 1)]
    pub events: Vec<AuditEvent>,
}
