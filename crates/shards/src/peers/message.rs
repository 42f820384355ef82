//! What travels between members. Any message may be lost, delayed, repeated or reordered.

use machine::shard::{Range, ShardId};
use prost::{Enumeration, Oneof};
use replication::{Envelope, Membership, Point};

use crate::request::{Reply, Request};

/// A message to a peer. It may hold users' data, so it must travel under TLS, and has no `Debug`
/// output.
#[derive(Clone, prost::Message)]
#[prost(skip_debug)]
pub struct Message {
    #[prost(oneof = "Content", tags = "1, 2")]
    pub(crate) content: Option<Content>,
}

#[derive(Clone, Oneof)]
#[prost(skip_debug)]
pub(crate) enum Content {
    /// It is for one group.
    #[prost(message, tag = 1)]
    Envelope(Envelope),
    /// It is for the member.
    #[prost(message, tag = 2)]
    Packet(Packet),
}

impl Message {
    /// The address to deliver it to.
    pub fn recipient(&self) -> &str {
        match &self.content {
            Some(Content::Envelope(envelope)) => envelope.recipient(),
            Some(Content::Packet(packet)) => &packet.recipient,
            None => "",
        }
    }

    /// Whether it is of a kind that carries data, or that must not overtake such. See
    /// [`Envelope::is_bulk`].
    pub fn is_bulk(&self) -> bool {
        match &self.content {
            Some(Content::Envelope(envelope)) => envelope.is_bulk(),
            Some(Content::Packet(packet)) => !matches!(packet.body, Some(Body::Notice(_))),
            None => false,
        }
    }

    /// The group that it is about, so that a test can hold it back.
    #[cfg(feature = "testing")]
    pub fn group(&self) -> Option<ShardId> {
        match self.content.as_ref()? {
            Content::Envelope(envelope) => Some(envelope.group()),
            Content::Packet(Packet { body: Some(Body::Call(request)), .. }) => Some(request.shard),
            Content::Packet(_) => None,
        }
    }

    /// The name of its kind, for the same purpose.
    #[cfg(feature = "testing")]
    pub fn kind(&self) -> String {
        use crate::request::{Ask, Step};
        use machine::command::Action;
        use machine::shard::Action::{Abort, Finish};

        let request = match &self.content {
            Some(Content::Envelope(envelope)) => return envelope.kind(),
            Some(Content::Packet(Packet { body: Some(Body::Call(request)), .. })) => request,
            Some(Content::Packet(Packet { body: Some(Body::Notice(_)), .. })) => {
                return "Notice".into();
            }
            Some(Content::Packet(Packet { body: Some(Body::Poll(())), .. })) => {
                return "Poll".into();
            }
            _ => return "Reply".into(),
        };
        let name = match &request.ask {
            Some(Ask::Work(work)) => match &work.step {
                Some(Step::End(end)) => return format!("{:?}", end.phase()),
                Some(Step::Confirm(())) => "Confirm",
                _ => "Read",
            },
            Some(Ask::Propose(command)) => match &command.action {
                Some(Action::Shard(it)) if matches!(it.action, Some(Finish(_))) => "Finish",
                Some(Action::Shard(it)) if matches!(it.action, Some(Abort(_))) => "Abort",
                _ => "Propose",
            },
            Some(Ask::Finished(_)) => "Finished",
            Some(Ask::Release(_)) => "Release",
            _ => "Call",
        };
        name.into()
    }
}

impl From<Envelope> for Message {
    fn from(envelope: Envelope) -> Self {
        Self { content: Some(Content::Envelope(envelope)) }
    }
}

impl From<Packet> for Message {
    fn from(packet: Packet) -> Self {
        Self { content: Some(Content::Packet(packet)) }
    }
}

#[derive(Clone, prost::Message)]
#[prost(skip_debug)]
pub(crate) struct Packet {
    #[prost(fixed64, tag = 1)]
    pub cluster: u64,
    /// The random id of the sending process.
    #[prost(fixed64, tag = 2)]
    pub from: u64,
    /// This is 0 in a notice, which is for whichever process is at the address.
    #[prost(fixed64, tag = 3)]
    pub to: u64,
    #[prost(string, tag = 4)]
    pub sender: String,
    #[prost(string, tag = 5)]
    pub recipient: String,
    /// The number of a call, among those from its caller to its callee.
    #[prost(uint64, tag = 6)]
    pub number: u64,
    /// A tick of the callee that came before the call.
    #[prost(uint64, tag = 7)]
    pub after: u64,
    #[prost(oneof = "Body", tags = "8, 9, 10, 11, 12")]
    pub body: Option<Body>,
}

#[derive(Clone, Oneof)]
#[prost(skip_debug)]
pub(crate) enum Body {
    #[prost(message, tag = 8)]
    Notice(Notice),
    #[prost(message, tag = 9)]
    Call(Box<Request>),
    /// Asks what has become of a call.
    #[prost(message, tag = 10)]
    Poll(()),
    #[prost(message, tag = 11)]
    Reply(Box<Reply>),
    #[prost(message, tag = 12)]
    Failure(Failure),
}

#[derive(Clone, prost::Message)]
pub(crate) struct Failure {
    #[prost(enumeration = "Cause", tag = 1)]
    pub cause: i32,
    /// The `Reason` and the text of a refusal.
    #[prost(int32, tag = 2)]
    pub reason: i32,
    #[prost(string, tag = 3)]
    pub message: String,
    /// What the audit trail is to say of a denial.
    #[prost(message, optional, boxed, tag = 4)]
    pub denial: Option<Box<sealstone_proto::v1::AuditEvent>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Enumeration)]
pub(crate) enum Cause {
    Lost = 0,
    Elsewhere = 1,
    Refused = 2,
}

#[derive(Clone, prost::Message)]
#[prost(skip_debug)]
pub(crate) struct Notice {
    /// It rises with each notice of a process.
    #[prost(uint64, tag = 1)]
    pub serial: u64,
    /// The sender's tick.
    #[prost(uint64, tag = 2)]
    pub now: u64,
    /// There is one for each of its replicas that has a store.
    #[prost(message, repeated, tag = 3)]
    pub hints: Vec<Hint>,
    /// The shards that it has files of.
    #[prost(uint64, repeated, tag = 4)]
    pub holds: Vec<ShardId>,
    /// The groups in which it is ready, and can write.
    #[prost(uint64, repeated, tag = 5)]
    pub ready: Vec<ShardId>,
    /// The number of the last transaction that it has begun, and those that are still open.
    #[prost(uint64, tag = 6)]
    pub last_transaction: u64,
    #[prost(uint64, repeated, tag = 7)]
    pub open: Vec<u64>,
    /// Whether it is about to stop.
    #[prost(bool, tag = 8)]
    pub is_leaving: bool,
}

/// What one replica knows of its shard.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub(crate) struct Hint {
    #[prost(uint64, tag = 1)]
    pub id: ShardId,
    /// The last entry that it has applied. The range and the members are as of that, or later.
    #[prost(message, required, tag = 2)]
    pub point: Point,
    #[prost(message, required, tag = 3)]
    pub range: Range,
    #[prost(message, required, tag = 4)]
    pub membership: Membership,
    #[prost(uint64, tag = 5)]
    pub last_loss: u64,
    #[prost(uint64, tag = 6)]
    pub term: u64,
    /// The address of that term's leader.
    #[prost(string, optional, tag = 7)]
    pub leader: Option<String>,
    /// Whether a recovery would find these members in its store, and so need no log of an earlier one.
    #[prost(bool, tag = 8)]
    pub has_synced_members: bool,
}
