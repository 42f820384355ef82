//! What a group says about itself.

use super::birth::RESERVATION_TICKS;
use super::life::Group;
use crate::disk::{Finding, Holding};
use crate::replica::Replica;
use crate::state::{Generation, Membership, ReplicaId};
use crate::store::Prefix;
use crate::ticket::Tenure;

/// One member's view of its group, at one moment.
#[derive(Clone)]
#[non_exhaustive]
pub struct Status<'a> {
    /// This is absent while the member has no replica.
    pub replica: Option<ReplicaStatus<'a>>,
    /// What its directory holds. Once that is known, it can be made a cluster's founder.
    pub holding: Holding,
    /// Whether the member has itself applied a configuration that is not joint, and in which it
    /// votes. Until then it counts as down, and no other member should be restarted.
    pub is_ready: bool,
    /// Whether it cannot write its log or its store, or has waited for that for as long as a request
    /// may take. It keeps its vote, and keeps trying.
    pub is_stalled: bool,
    /// Whether entries wait in vain for their commit, as when most members' disks are full.
    pub is_stuck: bool,
    /// This is present while the member leads, once transactions may take locks on its store.
    pub tenure: Option<Tenure>,
    /// What the store holds, unless it is absent or is to be replaced.
    pub prefix: Option<&'a Prefix>,
    /// The last thing that this process has found wrong with its disk.
    pub finding: Option<&'a Finding>,
    /// How many such things it has found.
    pub findings: u64,
    /// Why it does not join the cluster whose leader has found it.
    pub obstacle: Option<&'static str>,
    /// Why it cannot read or sync its disk. It keeps trying.
    pub disk_fault: Option<&'a machine::Error>,
    /// Whether a shard's store has synced the entry that gave it its present members.
    pub has_synced_members: bool,
    /// Whether a split that would make this group has been heard of lately.
    pub is_expected: bool,
}

/// What a replica knows of its group.
#[derive(Clone)]
#[non_exhaustive]
pub struct ReplicaStatus<'a> {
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
    /// The last entry that it knows to be committed.
    pub committed: u64,
    /// The members, as far as it knows.
    pub membership: &'a Membership,
}

impl Group {
    /// The member's view of its group, as of the last [`poll`](Self::poll).
    pub fn status(&self) -> Status<'_> {
        let replica = self.replica.as_ref();
        let disk = &self.cx.disk;
        Status {
            replica: replica.map(|replica| ReplicaStatus {
                id: replica.id(),
                cluster: replica.state().charter.cluster,
                generation: replica.state().generation(),
                term: replica.term(),
                leader: replica.leader(),
                committed: replica.committed(),
                membership: &replica.state().membership,
            }),
            holding: disk.holding(),
            is_ready: replica.is_some_and(Replica::is_ready),
            is_stalled: replica.is_some_and(|replica| replica.is_stalled(&self.cx)),
            is_stuck: replica.is_some_and(|replica| replica.is_stuck(&self.cx)),
            tenure: replica.and_then(|replica| replica.tenure(&self.cx)),
            prefix: disk.prefix(),
            finding: disk.finding.as_ref(),
            findings: disk.findings,
            obstacle: self.joining.obstacle,
            disk_fault: self.disk_fault.as_ref(),
            has_synced_members: replica.is_some_and(|replica| replica.has_synced_members(&self.cx)),
            is_expected: !self.inheritances.is_empty()
                || self
                    .reservation
                    .as_ref()
                    .is_some_and(|it| self.cx.now < it.renewed_at + RESERVATION_TICKS),
        }
    }
}
