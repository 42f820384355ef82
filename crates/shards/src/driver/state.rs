//! What a member's driver publishes about each of its groups.

use std::sync::Arc;

use lsm::ErrorKind;
use machine::Machine;
use parking_lot::RwLock;
use replication::{
    Finding, Generation, GroupId, Holding, Membership, Prefix, ReplicaId, Status, Tenure,
};
use tokio::sync::Notify;

/// A member's view of one group, but for how far it has applied. It changes seldom.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct State {
    /// This is absent while the member has no replica.
    pub replica: Option<Replica>,
    /// See [`Status::holding`].
    pub holding: Holding,
    /// Whether its directory holds a store that its keys do not open.
    pub has_wrong_key: bool,
    /// See [`Status::is_ready`].
    pub is_ready: bool,
    /// See [`Status::is_stalled`].
    pub is_stalled: bool,
    /// See [`Status::is_stuck`].
    pub is_stuck: bool,
    /// See [`Status::tenure`].
    pub tenure: Option<Tenure>,
    /// The last thing that this process has found wrong with its disk.
    pub finding: Option<Finding>,
    /// How many such things it has found.
    pub findings: u64,
    /// Why it does not join its cluster, or cannot use its disk.
    pub obstacle: Option<String>,
    /// See [`Status::is_expected`].
    pub is_expected: bool,
    /// Whether it has a store of the group.
    pub has_store: bool,
    /// The members as its store has them, which is a little after its replica does.
    pub(crate) stored: Option<Membership>,
    /// The group whose keys follow this one's.
    pub next: Option<GroupId>,
}

/// What a replica knows of its group.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Replica {
    /// The replica's id.
    pub id: ReplicaId,
    /// The cluster's random id.
    pub cluster: u64,
    /// The generation that it runs in.
    pub generation: Generation,
    /// Raft's term.
    pub term: u64,
    /// The replica that it takes to be the leader.
    pub leader: Option<ReplicaId>,
    /// The members, as far as it knows.
    pub membership: Membership,
}

/// A store that may be read.
#[derive(Clone)]
#[non_exhaustive]
pub struct Readable {
    /// The store. If a snapshot or a fault replaces it, its calls fail with `Closed`.
    pub machine: Arc<Machine>,
    /// It has at least this much.
    pub prefix: Prefix,
    /// It has no entry past this index, until a newer `Readable` says so.
    pub committed: u64,
    /// See [`Status::has_synced_members`].
    pub(crate) has_synced_members: bool,
}

/// Where a group's driver shows its store.
#[derive(Default)]
pub(crate) struct Shown {
    pub readable: RwLock<Option<Readable>>,
    /// The store that is open, with or without a replica.
    pub stored: RwLock<std::sync::Weak<Machine>>,
    pub changed: Notify,
}

impl Replica {
    /// The address of its slot, once it has one.
    pub fn address(&self) -> Option<String> {
        Some(self.membership.slot_of(self.id)?.address.clone())
    }
}

impl State {
    pub(crate) fn of(status: &Status<'_>) -> Self {
        let fault = status.disk_fault.map(ToString::to_string);
        let stall = status
            .is_stalled
            .then_some("it cannot write to its disk, or not in time; its log says why");
        Self {
            replica: status.replica.as_ref().map(|replica| Replica {
                id: replica.id,
                cluster: replica.cluster,
                generation: replica.generation,
                term: replica.term,
                leader: replica.leader,
                membership: replica.membership.clone(),
            }),
            holding: status.holding,
            has_wrong_key: status.disk_fault.and_then(machine::Error::kind)
                == Some(ErrorKind::WrongKey),
            is_ready: status.is_ready,
            is_stalled: status.is_stalled,
            is_stuck: status.is_stuck,
            tenure: status.tenure,
            finding: status.finding.cloned(),
            findings: status.findings,
            is_expected: status.is_expected,
            has_store: status.prefix.is_some(),
            stored: status.prefix.map(|prefix| prefix.membership().clone()),
            next: status.prefix.and_then(Prefix::next),
            obstacle: status.obstacle.or(stall).map(String::from).or(fault),
        }
    }

    /// Whether the cluster can count on this member, so that another may be restarted.
    pub fn is_sound(&self) -> bool {
        self.is_ready && !self.is_stalled
    }

    /// Whether the member has files of the group, or is going to.
    pub fn is_held(&self) -> bool {
        self.replica.is_some()
            || !matches!(self.holding, Holding::Unknown | Holding::Empty)
            || self.obstacle.is_some()
    }

    /// Whether this member is the leader.
    pub fn leads(&self) -> bool {
        self.replica.as_ref().is_some_and(|replica| replica.leader == Some(replica.id))
    }
}
