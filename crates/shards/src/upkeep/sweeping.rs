//! A leader's work on the transactions that their coordinators have left behind.
//!
//! - A part whose coordinator is gone, or is slow, is settled by its home. Anyone may have a home
//!   abort, so a dead coordinator blocks no one for long.
//! - A decision to commit is forgotten once every other shard has finished. Their sessions are used
//!   up, so no part can come back to ask about it.
//! - A decision to abort is forgotten once the home has no session of the transaction. Only that
//!   session could have asked for the commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use machine::Principal;
use machine::command::Command;
use machine::shard::{self, Decision, Forget, Part, ShardId, TransactionId};
use parking_lot::Mutex;
use replication::{Rule, Tenure};

use crate::driver::Handle;
use crate::error::Result;
use crate::router::{Call, Router};

/// The leaders look this often.
const SWEEP_TICKS: u64 = 2;
/// One command forgets at most this many decisions.
const MAX_FORGOTTEN: usize = 8192;

/// A part or a decision, in its shard.
type Record = (ShardId, TransactionId);

#[derive(Default)]
struct Sweeper {
    /// The tick at which each record was first seen.
    seen: BTreeMap<Record, u64>,
    /// The commits that all their shards have finished.
    finished: Arc<Mutex<BTreeSet<TransactionId>>>,
    /// A task is at work on each of these. The default id stands for the forgetting in a shard.
    busy: Arc<Mutex<BTreeSet<Record>>>,
}

pub(crate) async fn sweep(router: Arc<Router>) {
    let mut sweeper = Sweeper::default();
    while router.cx.clock.sleep(SWEEP_TICKS).await {
        sweeper.finished.lock().extend(router.participant.take_finished());
        let earlier = std::mem::take(&mut sweeper.seen);
        for group in router.cx.handles.all() {
            if let Some(tenure) = group.inspect(|state| state.tenure) {
                let _ = sweeper.sweep_shard(&router, &group, tenure, &earlier);
            }
        }
        let known: BTreeSet<_> = sweeper.seen.keys().map(|(_, id)| *id).collect();
        sweeper.finished.lock().retain(|id| known.contains(id));
    }
}

impl Sweeper {
    fn sweep_shard(
        &mut self,
        router: &Arc<Router>,
        group: &Handle,
        tenure: Tenure,
        earlier: &BTreeMap<Record, u64>,
    ) -> Result<()> {
        let (cx, shard) = (&router.cx, group.id());
        let Some(store) = group.local() else { return Ok(()) };
        let now = cx.clock.now();
        let mut seen = std::mem::take(&mut self.seen);
        let mut is_abandoned = |id: TransactionId| {
            let since = *seen
                .entry((shard, id))
                .or_insert(earlier.get(&(shard, id)).copied().unwrap_or(now));
            since < now && (!cx.neighbours.is_open(id) || now - since > cx.settings.patience)
        };
        for part in store.machine.shard()?.parts.values().filter(|part| is_abandoned(part.id)) {
            self.start(
                router,
                (shard, part.id),
                settle_part(router.own_call(), shard, part.clone()),
            );
        }
        let mut needless = Vec::new();
        for decision in store.machine.decisions()? {
            let (id, is_abandoned) = (decision.id, is_abandoned(decision.id));
            let is_needless = match decision.is_commit {
                true => self.finished.lock().contains(&id) || !cx.has(Rule::KeepCommits),
                false => !router.participant.has_session(shard, id) || !cx.has(Rule::KeepAborts),
            };
            if is_needless {
                needless.push(id);
            } else if decision.is_commit && is_abandoned {
                self.start(
                    router,
                    (shard, id),
                    finish_commit(router.own_call(), decision, self.finished.clone()),
                );
            }
        }
        self.seen = seen;
        if !needless.is_empty() {
            needless.truncate(MAX_FORGOTTEN);
            let action = shard::Action::Forget(Forget { ids: needless });
            // A later leader may have sessions that this one knows nothing of.
            let (group, command) = (group.clone(), Command::new(Principal::Owner, action.into()));
            let forget =
                async move { Ok(group.commit(command, tenure, Box::new(())).await.map(drop)?) };
            self.start(router, (shard, TransactionId::default()), forget);
        }
        Ok(())
    }

    /// Runs `task`, unless one is at work on `record`. After a failure, a later sweep tries again.
    fn start(
        &self,
        router: &Router,
        record: Record,
        task: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        let busy = self.busy.clone();
        if self.busy.lock().insert(record) {
            router.cx.spawn(async move {
                let _ = task.await;
                busy.lock().remove(&record);
            });
        }
    }
}

async fn settle_part(call: Call, shard: ShardId, part: Arc<Part>) -> Result<()> {
    // A home can be gone only after the owner has accepted a loss.
    let is_commit = call.cx().has(Rule::HomeDecides)
        && call.exists(part.home).await?
        && call.settle(part.id, part.home).await?.0;
    tracing::info!(shard, is_commit, "settling a transaction that its coordinator has left");
    call.finish(part.id, &[shard], is_commit).await
}

async fn finish_commit(
    call: Call,
    decision: Decision,
    finished: Arc<Mutex<BTreeSet<TransactionId>>>,
) -> Result<()> {
    let mut others = Vec::new();
    for shard in decision.others {
        others.extend(call.exists(shard).await?.then_some(shard));
    }
    call.finish(decision.id, &others, true).await?;
    finished.lock().insert(decision.id);
    Ok(())
}
