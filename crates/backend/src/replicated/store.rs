//! The backend on one store of a member.

use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, ready};
use lsm::Db;
use machine::etcd::LeaseEvent;
use machine::{Applied, Machine, Outcome, Principal, Succession, View};
use replication::Prefix;
use sealstone_proto::v1::Heartbeat;
use shards::Handle;
use tokio::time::timeout;

use crate::error::{Error, Result};
use crate::feed::Feed;
use crate::group::{Group, PATIENCE};
use crate::interface::{Backend, Proposal};

pub(super) struct Replicated {
    pub machine: Arc<Machine>,
    /// Its calls reach the group only while `machine` is the store.
    pub group: Group,
    pub feed: Option<Arc<Feed>>,
}

impl Replicated {
    /// How much of the group's history the store holds, unless it is no longer the group's store.
    pub fn prefix(&self) -> Result<Prefix> {
        Ok(self.group.0.local().ok_or(Error::NO_REPLICA)?.prefix)
    }
}

impl Backend for Replicated {
    /// The command has a task of its own, so that what it holds outlives a caller that leaves.
    fn propose(&self, proposal: Proposal) -> BoxFuture<'_, Result<Applied>> {
        if self.group.0.inspect(|state| state.is_stalled) {
            return ready(Err(Error::Stalled)).boxed();
        }
        let task = tokio::spawn(commit(self.group.0.clone(), self.feed.clone(), proposal));
        task.map(|ended| ended.unwrap_or(Err(Error::OutcomeUnknown))).boxed()
    }

    fn read_barrier(&self) -> BoxFuture<'_, Result<()>> {
        let barrier = async {
            self.group.0.read().await?;
            // A feed that has ended lacks what has been applied since.
            self.feed.as_deref().map_or(Ok(()), Feed::check_alive)
        };
        barrier.boxed()
    }

    fn view(&self, principal: Principal) -> Result<View> {
        Ok(self.machine.view(principal)?)
    }

    fn succession(&self) -> Result<Arc<Succession>> {
        Ok(self.machine.succession()?)
    }

    /// The store holds only what is committed, but shows an entry before its heartbeat covers that.
    fn confirm(&self) -> BoxFuture<'_, Result<()>> {
        let covered = timeout(PATIENCE, self.group.0.cover());
        covered.map(|covered| Ok(covered.map_err(|_| Error::NO_QUORUM)??)).boxed()
    }

    fn feed(&self) -> Option<&Arc<Feed>> {
        self.feed.as_ref()
    }

    /// A generation has one history, so on all its members a higher position covers a lower one.
    fn heartbeat(&self, _stable: bool) -> Result<Heartbeat> {
        let prefix = self.prefix()?;
        let run = prefix.point().generation.id;
        Ok(Heartbeat { token: prefix.heartbeat(), sequence: prefix.position(), run })
    }

    /// Every member's store descends from the founder's, and so knows that one's own heartbeats.
    fn check_heartbeat(&self, token: &str) -> Result<()> {
        Ok(self.db().check_heartbeat(&token.parse()?)?)
    }

    fn db(&self) -> &Arc<Db> {
        self.machine.db()
    }

    fn size(&self) -> u64 {
        self.machine.size()
    }

    fn group(&self) -> Option<&Group> {
        Some(&self.group)
    }
}

async fn commit(group: Handle, feed: Option<Arc<Feed>>, proposal: Proposal) -> Result<Applied> {
    let Proposal { command, lease_slot, held: _held, .. } = proposal;
    let (applied, _) = group.propose(command).await?;
    if let Outcome::Etcd(outcome) = &applied.outcome
        && let Some(LeaseEvent::Granted(id, _)) = outcome.lease_event
        && let Some((feed, slot)) = feed.zip(lease_slot)
    {
        feed.leases().charge_to(id, slot);
    }
    Ok(applied)
}
