//! What a server serves, and the condition that it is in.

use std::sync::{Arc, Weak};

use backend::{Backend, Member};
use lsm::ErrorKind;

/// It keeps no store open.
#[derive(Clone)]
pub(crate) enum Subject {
    Single(Weak<dyn Backend>),
    Member(Arc<Member>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Condition {
    Serving,
    OutOfSpace,
    /// The storage fails to take what is written, and the store keeps trying.
    StorageFailing,
    /// A member is in no cluster yet, is rejoining it, or is being healed.
    NotReady,
    /// A member finds no leader.
    NoLeader,
    /// There is no way back from this until the store is reopened.
    Failed,
}

impl Condition {
    /// What a probe says of it.
    pub fn text(self) -> &'static str {
        match self {
            Self::Serving => "serving",
            Self::OutOfSpace => "out of space",
            Self::StorageFailing => "storage failing",
            Self::NotReady => "not ready",
            Self::NoLeader => "no leader",
            Self::Failed => "failed",
        }
    }
}

impl Subject {
    /// This is absent while a member is not ready, and once a single server has stopped.
    pub fn backend(&self) -> Option<Arc<dyn Backend>> {
        match self {
            Self::Single(backend) => backend.upgrade(),
            Self::Member(member) => member.backend(),
        }
    }

    pub fn member(&self) -> Option<&Arc<Member>> {
        match self {
            Self::Single(_) => None,
            Self::Member(member) => Some(member),
        }
    }

    pub fn condition(&self) -> Condition {
        // A member replaces a store that has failed.
        let failed = if self.member().is_some() { Condition::NotReady } else { Condition::Failed };
        let Some(backend) = self.backend() else { return failed };
        let shards = self.member().map(|member| member.shard_engines()).unwrap_or_default();
        let db = shards.iter().find(|shard| shard.health().is_err()).unwrap_or(backend.db());
        let groups = self.member().map(|member| member.shards().groups().all()).unwrap_or_default();
        match db.health() {
            Ok(()) if groups.iter().any(|group| group.inspect(|it| it.is_stalled)) => {
                Condition::StorageFailing
            }
            Ok(()) if self.member().is_some_and(|it| it.is_cut_off()) => Condition::NoLeader,
            Ok(()) if self.member().is_some_and(|it| !it.shards().is_ready()) => {
                Condition::NotReady
            }
            Ok(()) => Condition::Serving,
            Err(_) if db.lasting_health().is_err() => failed,
            Err(error) if error.kind() == ErrorKind::OutOfSpace => Condition::OutOfSpace,
            Err(_) => Condition::StorageFailing,
        }
    }
}
