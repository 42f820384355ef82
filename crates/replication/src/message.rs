//! What members send each other.
//!
//! Messages are Protocol Buffers. A tag never changes its meaning, and a member ignores what it
//! does not know. A message that an older release must not act on needs a higher [`VERSION`].
//! Any message may be lost, delayed, repeated or reordered.

use bytes::Bytes;
use prost::{Enumeration, Message, Oneof};

use crate::state::{
    Batch, Begin, ChangeRecord, Charter, Generation, GroupId, GroupState, Membership, Mismatch,
    Point, ReplicaId,
};

/// The newest version of the peer protocol that this release understands.
pub const VERSION: u32 = 1;

/// A message to a peer. It may hold users' data, so it must travel under TLS, and has no `Debug`
/// output.
#[derive(Clone, Message)]
#[prost(skip_debug)]
pub struct Envelope {
    #[prost(message, required, tag = 1)]
    pub(crate) header: Header,
    #[prost(oneof = "Body", tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18")]
    pub(crate) body: Option<Body>,
}

impl Envelope {
    /// The address to deliver it to, which may be the sender's own.
    pub fn recipient(&self) -> &str {
        &self.header.recipient
    }

    /// The group that is to receive it there.
    pub fn group(&self) -> GroupId {
        self.header.group
    }

    /// Whether it is of a kind that carries data. Those should keep their order, and should not
    /// hold up the other kinds, or one large command costs a leader its term.
    pub fn is_bulk(&self) -> bool {
        matches!(self.body, Some(Body::Append(_) | Body::Forward(_) | Body::Push(_)))
    }

    /// The name of its kind, so that a test can hold it back. Raft's kinds begin with `Msg`.
    #[cfg(feature = "testing")]
    pub fn kind(&self) -> String {
        use protobuf::Message as _;
        let name = match &self.body {
            Some(Body::Raft(bytes) | Body::Append(bytes)) => {
                let message = raft::eraftpb::Message::parse_from_carllerche_bytes(bytes);
                return format!("{:?}", message.unwrap_or_default().msg_type);
            }
            Some(Body::Probe(_)) => "Probe",
            Some(Body::Hello(_)) => "Hello",
            Some(Body::Welcome(_)) => "Welcome",
            Some(Body::Forward(_)) => "Forward",
            Some(Body::Return(_)) => "Return",
            Some(Body::Ask(_)) => "Ask",
            Some(Body::Decline(_)) => "Decline",
            Some(Body::Offer(_)) => "Offer",
            Some(Body::Pull(_)) => "Pull",
            Some(Body::Push(_)) => "Push",
            Some(Body::Survey(_)) => "Survey",
            Some(Body::Fence(_)) => "Fence",
            Some(Body::Report(_)) => "Report",
            Some(Body::Start(_)) => "Start",
            Some(Body::Started(())) => "Started",
            None => "Unknown",
        };
        name.into()
    }
}

#[derive(Clone, Message)]
pub(crate) struct Header {
    /// The version that a release must understand to act on the message.
    #[prost(uint32, tag = 1)]
    pub version: u32,
    /// This is 0 only while a recovery has yet to learn it.
    #[prost(fixed64, tag = 2)]
    pub cluster: u64,
    #[prost(uint64, tag = 3)]
    pub group: GroupId,
    /// In a recovery, this is the generation that it is making.
    #[prost(message, required, tag = 4)]
    pub generation: Generation,
    #[prost(fixed64, tag = 5)]
    pub from: ReplicaId,
    /// This is 0 for whichever process is at the address.
    #[prost(fixed64, tag = 6)]
    pub to: ReplicaId,
    #[prost(string, tag = 7)]
    pub sender: String,
    #[prost(string, tag = 8)]
    pub recipient: String,
    /// The sender has synced the committed entries up to here. If the next process in its slot has
    /// fewer, its disk was rolled back.
    #[prost(uint64, tag = 9)]
    pub synced: u64,
}

impl Header {
    /// The header of a reply `from` a replica.
    pub fn reply(&self, from: ReplicaId) -> Self {
        let (sender, recipient) = (self.recipient.clone(), self.sender.clone());
        Self { version: VERSION, from, to: self.from, sender, recipient, synced: 0, ..*self }
    }
}

#[derive(Clone, Oneof)]
#[prost(skip_debug)]
pub(crate) enum Body {
    /// An encoded message of the `raft` crate.
    #[prost(bytes = "bytes", tag = 2)]
    Raft(Bytes),
    /// The same, for its `MsgAppend`.
    #[prost(bytes = "bytes", tag = 18)]
    Append(Bytes),

    /// The leader asks who is at a slot's address.
    #[prost(message, tag = 3)]
    Probe(Probe),
    /// A process with no replica offers a fresh id, or shows the one that it has reserved. It
    /// understands this version of commands.
    #[prost(uint32, tag = 4)]
    Hello(u32),
    /// That id has been committed as a learner, or as a first voter of a shard.
    #[prost(message, tag = 5)]
    Welcome(Box<Welcome>),

    /// Commands for the leader to put in the log.
    #[prost(message, tag = 6)]
    Forward(Batch),
    /// One of them is not in the log, and will not be.
    #[prost(message, tag = 7)]
    Return(Return),
    /// The owner wants a slot added or removed.
    #[prost(message, tag = 8)]
    Ask(ChangeRecord),
    #[prost(message, tag = 9)]
    Decline(Decline),

    /// The leader has a snapshot for a replica that its log cannot bring up to date.
    #[prost(message, tag = 10)]
    Offer(Box<Offer>),
    /// The replica asks for some bytes of it.
    #[prost(message, tag = 11)]
    Pull(Chunk),
    #[prost(message, tag = 12)]
    Push(Chunk),

    /// A recovery asks for a report, and changes nothing.
    #[prost(message, tag = 13)]
    Survey(Expected),
    /// A recovery has the member leave its generation for good, and asks for a report again.
    #[prost(message, tag = 14)]
    Fence(Expected),
    #[prost(message, tag = 15)]
    Report(Box<Report>),
    /// A recovery has the fenced members start the new generation's first replicas.
    #[prost(message, tag = 16)]
    Start(Box<Start>),
    /// The new generation has committed its first entry.
    #[prost(message, tag = 17)]
    Started(()),
}

#[derive(Clone, Message)]
pub(crate) struct Probe {
    #[prost(message, required, tag = 1)]
    pub charter: Charter,
    /// The members as of the committed entry at `index`.
    #[prost(message, required, tag = 2)]
    pub membership: Membership,
    #[prost(uint64, tag = 3)]
    pub index: u64,
}

#[derive(Clone, Message)]
pub(crate) struct Welcome {
    /// The group as of the committed entry at `index`.
    #[prost(message, required, tag = 1)]
    pub state: GroupState,
    #[prost(uint64, tag = 2)]
    pub index: u64,
    /// What the slot's voter was last heard to have [synced](Header::synced).
    #[prost(uint64, tag = 3)]
    pub voter_synced: u64,
}

#[derive(Clone, Message)]
pub(crate) struct Return {
    #[prost(uint64, tag = 1)]
    pub tag: u64,
    #[prost(enumeration = "Obstacle", tag = 2)]
    pub obstacle: i32,
}

/// Why a leader has not taken a command.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Enumeration)]
pub(crate) enum Obstacle {
    /// It is not ready, has too much waiting, or has lost the lead. This will pass.
    Busy = 0,
    /// A transaction has held one of the command's keys for too long.
    LockTimeout = 1,
}

#[derive(Clone, Message)]
pub(crate) struct Decline {
    #[prost(message, required, tag = 1)]
    pub asked: ChangeRecord,
    #[prost(string, tag = 2)]
    pub reason: String,
}

#[derive(Clone, Message)]
pub(crate) struct Offer {
    /// It tells this snapshot from the leader's others, and rises with each.
    #[prost(uint64, tag = 1)]
    pub number: u64,
    /// The leader's term.
    #[prost(uint64, tag = 2)]
    pub term: u64,
    /// The group as of the snapshot's last entry, which is at `index`.
    #[prost(message, required, tag = 3)]
    pub state: GroupState,
    #[prost(uint64, tag = 4)]
    pub index: u64,
    /// The snapshot's tables and their keys, sealed under the root key.
    #[prost(bytes = "bytes", tag = 5)]
    pub catalog: Bytes,
}

#[derive(Clone, Message)]
pub(crate) struct Chunk {
    /// The [number](Offer::number) of the offer.
    #[prost(uint64, tag = 1)]
    pub offer: u64,
    /// A pull that names no file only says that the replica is still at work.
    #[prost(string, tag = 2)]
    pub file: String,
    #[prost(uint64, tag = 3)]
    pub offset: u64,
    #[prost(bytes = "bytes", tag = 4)]
    pub bytes: Bytes,
    /// In a pull, whether the file was not authentic when it last arrived.
    #[prost(bool, tag = 5)]
    pub was_damaged: bool,
}

/// The owner's heartbeats.
#[derive(Clone, Message)]
pub(crate) struct Expected {
    #[prost(string, repeated, tag = 1)]
    pub heartbeats: Vec<String>,
}

/// What a member tells a recovery about itself and its disk.
#[derive(Clone, Message)]
pub(crate) struct Report {
    /// It tells this process from all others, even if the host lets it answer at two addresses.
    #[prost(fixed64, tag = 1)]
    pub process: u64,
    /// The highest number of a generation that it has promised to, or has been in.
    #[prost(uint64, tag = 2)]
    pub promised: u64,
    #[prost(message, optional, tag = 3)]
    pub running: Option<Running>,
    /// The replicas whose logs its disk has. They are none if any part of the disk is amiss.
    #[prost(fixed64, repeated, tag = 4)]
    pub logs: Vec<ReplicaId>,
    #[prost(message, optional, tag = 5)]
    pub history: Option<History>,
    /// After a fence, the id that it has set aside for the new generation.
    #[prost(fixed64, optional, tag = 6)]
    pub reserved: Option<ReplicaId>,
    /// The newest version of commands that it understands.
    #[prost(uint32, tag = 7)]
    pub version: u32,
    /// The most operations in a command that its budget holds.
    #[prost(uint64, tag = 8)]
    pub most_operations: u64,
}

/// A replica that is running.
#[derive(Clone, Message)]
pub(crate) struct Running {
    #[prost(fixed64, tag = 1)]
    pub id: ReplicaId,
    /// The last entry that it knows to be committed, and the members as of that.
    #[prost(message, required, tag = 2)]
    pub committed: Point,
    #[prost(message, required, tag = 3)]
    pub membership: Membership,
    /// Whether it votes, and has the entry that began its generation.
    #[prost(bool, tag = 4)]
    pub may_lead: bool,
}

/// The longest history on a disk: the store's entries, and then those of one log.
#[derive(Clone, Message)]
pub(crate) struct History {
    /// The group as of the last entry, which is at `last`.
    #[prost(message, required, tag = 1)]
    pub state: GroupState,
    #[prost(uint64, tag = 2)]
    pub last: u64,
    /// The store's last entry, which is known to be committed.
    #[prost(message, required, tag = 3)]
    pub stored: Point,
    #[prost(uint64, tag = 4)]
    pub position: u64,
    /// The memberships that may still be in force, since what ended them may not be committed.
    #[prost(message, repeated, tag = 5)]
    pub earlier: Vec<Superseded>,
    /// How the history fails one of the owner's heartbeats, if it does.
    #[prost(enumeration = "Mismatch", optional, tag = 6)]
    pub mismatch: Option<i32>,
    /// The highest generation among those heartbeats, if all are authentic.
    #[prost(uint64, tag = 7)]
    pub expected_generation: u64,
    /// The group whose keys follow, as of the store's last entry.
    #[prost(uint64, optional, tag = 8)]
    pub next: Option<GroupId>,
}

impl History {
    pub fn end(&self) -> Point {
        self.state.point(self.last)
    }
}

#[derive(Clone, Message)]
pub(crate) struct Superseded {
    #[prost(message, required, tag = 1)]
    pub membership: Membership,
    /// The index of the entry that changes it.
    #[prost(uint64, tag = 2)]
    pub until: u64,
}

#[derive(Clone, Message)]
pub(crate) struct Start {
    /// The group as of the entry `begin`, which is at `index`.
    #[prost(message, required, tag = 1)]
    pub state: GroupState,
    #[prost(uint64, tag = 2)]
    pub index: u64,
    #[prost(message, required, tag = 3)]
    pub begin: Begin,
    /// The reserved id of the member that has the chosen history.
    #[prost(fixed64, tag = 4)]
    pub seeder: ReplicaId,
    /// All members' stores have the entries up to here.
    #[prost(uint64, tag = 5)]
    pub common: u64,
}
