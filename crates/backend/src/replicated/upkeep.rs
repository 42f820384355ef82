//! What a member does by the clock: it notices that it has no leader, it stores the settings of
//! etcd's API that it was given, and as the leader it does that API's chores.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::join_all;
use machine::etcd::{Action, Outcome, Settings, piece_size};
use replication::Tenure;
use shards::Handle;
use tokio::runtime;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::store::Replicated;
use crate::chores::{Chores, Proposer, TICK, own_command};
use crate::error::{Error, Result};
use crate::meters::Meters;

/// A member is cut off once it has known of no leader for this many ticks. A hand-over takes fewer.
const CUT_OFF_TICKS: u32 = 10;

pub(super) type Backends = watch::Receiver<Option<Arc<Replicated>>>;

/// Keeps `is_cut_off` up to date, and tells the feed.
pub(super) async fn watch_leader(
    group: &Handle,
    backends: &Backends,
    is_cut_off: &AtomicBool,
    meters: &Meters,
) -> Infallible {
    let mut leaderless = CUT_OFF_TICKS;
    let mut states = group.state();
    let mut last_leader = None;
    loop {
        let leader = states.borrow_and_update().replica.as_ref().and_then(|it| it.leader);
        if let Some(leader) = leader {
            leaderless = 0;
            meters.leader_changes.inc_by((last_leader.replace(leader) != Some(leader)).into());
        }
        is_cut_off.store(leaderless >= CUT_OFF_TICKS, Relaxed);
        let feed = backends.borrow().as_ref().and_then(|backend| backend.feed.clone());
        if let Some(feed) = feed {
            feed.set_cut_off(leaderless >= CUT_OFF_TICKS);
            feed.poll_health();
        }
        tokio::select! {
            () = sleep(TICK) => leaderless = leaderless.saturating_add(1),
            Ok(()) = states.changed() => {}
        }
    }
}

/// Has the cluster take the settings that are `given`, once in the life of this process.
pub(super) async fn store_settings(
    group: &Handle,
    given: Settings,
    has_stored: &AtomicBool,
) -> Infallible {
    let store = async || -> Result<()> {
        drop(group.state().wait_for(|state| state.is_ready).await);
        let stored = group.read().await?.machine.etcd_config()?.settings;
        if stored.with(given) != stored {
            group.propose(own_command(Action::Configure(given))).await?;
        }
        Ok(())
    };
    while given != Settings::default() && store().await.is_err() {
        sleep(TICK).await;
    }
    has_stored.store(true, Relaxed);
    std::future::pending().await
}

/// Does the chores whenever the member leads.
pub(super) async fn do_chores(backends: &Backends) -> Infallible {
    loop {
        sleep(TICK).await;
        let Some(backend) = backends.borrow().clone() else { continue };
        let Some((feed, tenure)) = backend.feed.clone().zip(backend.group.tenure()) else {
            continue;
        };
        feed.leases().lead(tenure);
        let mut chores = Chores::new(feed.clone(), piece_size(backend.machine.db()));
        while backend.group.leads_in(tenure) && feed.check_alive().is_ok() {
            let runtime = runtime::Handle::current();
            let mut leader = Leader { group: backend.group.0.clone(), tenure, runtime };
            let turn = spawn_blocking(move || {
                chores.take_turn(&mut leader);
                chores
            });
            let Ok(returned) = turn.await else { break };
            chores = returned;
            if !chores.has_more() {
                sleep(TICK).await;
            }
        }
    }
}

/// Its commands count only in its tenure. A later leader may have renewed a lease that has run out
/// by this member's timer.
struct Leader {
    group: Handle,
    tenure: Tenure,
    runtime: runtime::Handle,
}

impl Leader {
    async fn commit(&self, action: Action) -> Result<Outcome> {
        match self.group.commit(own_command(action), self.tenure, Box::new(())).await?.0.outcome {
            machine::Outcome::Etcd(outcome) => Ok(*outcome),
            _ => Err(Error::OutcomeUnknown),
        }
    }
}

impl Proposer for Leader {
    const AT_ONCE: usize = 64;

    fn propose(&mut self, action: Action) -> Result<Outcome> {
        self.runtime.block_on(self.commit(action))
    }

    fn propose_all(&mut self, actions: impl Iterator<Item = Action>) -> Vec<Result<Outcome>> {
        self.runtime.block_on(join_all(actions.map(|action| self.commit(action))))
    }

    /// The thread that applies has published each command before it is answered.
    fn publish(&mut self) -> Result<()> {
        Ok(())
    }

    /// That thread also takes a new snapshot after each of its jobs, and never goes long without one.
    fn refresh(&mut self) -> Result<()> {
        Ok(())
    }
}
