//! What a group knows of its disk, from the jobs that have ended.

use std::collections::BTreeMap;
use std::fmt;

use crate::log::Outline;
use crate::state::{Charter, FIRST_GROUP, Generation, GroupState, Mismatch, ReplicaId};
use crate::store::{Contents, Prefix};

/// What was wrong with a member's disk. The member is healed from the others all the same.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// The store that the member had is gone.
    Wiped,
    /// The disk lacks entries that the member had synced.
    RolledBack,
    /// The store has entries that are not in the group's history.
    Forked,
    /// A file was changed, cut or removed. The text says which.
    Tampered(String),
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Wiped => f.write_str("wiped: the member's store was gone"),
            Self::RolledBack => f.write_str("rolled back: the disk lacked what was synced to it"),
            Self::Forked => f.write_str("forked: the store was not in the cluster's history"),
            Self::Tampered(cause) => f.write_str(cause),
        }
    }
}

/// What a member's directory holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Holding {
    /// It has not been read yet, or cannot be.
    #[default]
    Unknown,
    /// Nothing.
    Empty,
    /// A single server's store.
    Store,
    /// A cluster's store, or its logs.
    Replica,
    /// A store that has been tampered with.
    Damage,
}

#[derive(Default)]
pub(crate) struct Disk {
    pub contents: Contents,
    /// Whether the store is to be replaced, as it cannot be shown to be in the group's history.
    pub is_rejected: bool,
    /// The store has synced the entries up to here.
    pub synced: u64,
    /// This is `None` until the logs have been read.
    pub logs: Option<BTreeMap<ReplicaId, Outline>>,
    /// The last thing that this process has found wrong, and how many things that makes.
    pub finding: Option<Finding>,
    pub findings: u64,
}

impl Disk {
    pub fn holding(&self) -> Holding {
        match self.contents {
            _ if self.logs.is_none() => Holding::Unknown,
            Contents::Unread => Holding::Unknown,
            Contents::Empty if self.logs().next().is_none() => Holding::Empty,
            Contents::Empty | Contents::Member(_) => Holding::Replica,
            Contents::Single(_) => Holding::Store,
            Contents::Tampered(_) => Holding::Damage,
        }
    }

    pub fn prefix(&self) -> Option<&Prefix> {
        match &self.contents {
            Contents::Member(prefix) if !self.is_rejected => Some(prefix),
            _ => None,
        }
    }

    /// The last entry that the store has wholly applied, or 0.
    pub fn applied(&self) -> u64 {
        self.prefix().map_or(0, |prefix| prefix.applied)
    }

    pub fn is_synced(&self) -> bool {
        self.synced >= self.applied()
    }

    pub fn logs(&self) -> impl Iterator<Item = &Outline> + Clone {
        self.logs.iter().flat_map(BTreeMap::values)
    }

    pub fn log(&self, replica: ReplicaId) -> Option<&Outline> {
        self.logs.as_ref()?.get(&replica)
    }

    /// Whether all that it has is the logs of ids which were reserved for a new shard, and have
    /// acknowledged no entry.
    pub fn is_unborn(&self) -> bool {
        let is_unused = |log: &Outline| log.owner.is_unborn && !log.is_damaged && log.last == 0;
        matches!(self.contents, Contents::Empty)
            && self.logs().next().is_some()
            && self.logs().all(is_unused)
    }

    /// The highest number of a generation that the member has promised to, or has been in.
    pub fn promised(&self) -> u64 {
        let stored = self.prefix().map_or(0, |prefix| prefix.state.generation().number);
        self.logs().map(|log| log.owner.promised).fold(stored, u64::max)
    }

    /// Checks that joining this group would replace no data that belongs elsewhere. The slot
    /// `is_new` if it has no voter.
    pub fn check_belongs(
        &self,
        charter: &Charter,
        joined: Generation,
        is_new: bool,
    ) -> Result<(), &'static str> {
        let is_anothers = |log: &Outline| {
            !log.is_damaged
                && (log.owner.cluster, log.owner.group) != (charter.cluster, charter.group)
        };
        // A recovery leaves such a log at every slot's address.
        let is_empty = |log: &Outline| !log.is_damaged && log.last == 0;
        match &self.contents {
            Contents::Tampered(_) if self.logs().any(is_anothers) => {
                Err("the directory holds another cluster's damaged data; empty it to join")
            }
            // Nothing ties it to the cluster, so it may be a single server's that can be salvaged.
            Contents::Tampered(_)
                if is_new && charter.group == FIRST_GROUP && self.logs().all(is_empty) =>
            {
                Err("the directory holds a damaged store; salvage it, or empty it to join")
            }
            // Even a copy with fewer commits may have had some that the cluster lacks.
            Contents::Single(heartbeat) if *heartbeat != charter.founded_on => {
                Err("the directory holds another store, or another version of it; empty it to join")
            }
            Contents::Member(prefix) if prefix.state.charter != *charter => {
                Err("the directory holds another cluster's data; empty it to join")
            }
            Contents::Member(prefix) if prefix.state.generation().number > joined.number => {
                Err("the directory is from a later generation than the leader's; empty it to join")
            }
            _ => Ok(()),
        }
    }

    /// Rejects the store unless it is a prefix of the history of `state`, which ends at `index`.
    pub fn hold_to(&mut self, state: &GroupState, index: u64) {
        let Some(prefix) = self.prefix() else { return };
        let Err(mismatch) = state.check(prefix.point(), index) else { return };
        self.is_rejected = true;
        if mismatch != Mismatch::TooOld {
            self.report(Finding::Forked);
        }
    }

    /// Reports a disk that lacks what the slot's `voter` was heard to have `synced`.
    pub fn compare_with(&mut self, voter: ReplicaId, synced: u64) {
        let has_all = |log: &Outline| log.is_damaged || log.last.max(self.applied()) >= synced;
        match &self.contents {
            Contents::Empty => self.report(Finding::Wiped),
            Contents::Tampered(_) => {}
            _ if self.is_rejected || self.log(voter).is_some_and(has_all) => {}
            _ => self.report(Finding::RolledBack),
        }
    }

    pub fn report(&mut self, finding: Finding) {
        tracing::error!(%finding, "this member's disk is at fault, and will be healed");
        self.finding = Some(finding);
        self.findings += 1;
    }
}
