//! What all parts of a member share.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use machine::shard::{Map, ShardId, TransactionId};
use parking_lot::{Mutex, RwLock};
use replication::{Rule, Rules};
use rpc::{Party, Pool, Quota};
use sealstone_proto::v1::Reason;
use tokio::sync::oneshot;
use xxhash_rust::xxh3::xxh3_64;

use crate::clock::Clock;
use crate::driver::Handles;
use crate::error::{Error, Result};
use crate::peers::{Calls, Directory, Identity, Message, Neighbours, Route};
use crate::request::{Reply, Request};

/// The most shards in a cluster.
pub const MAX_SHARDS: usize = 64;
/// The most shards on a member, beside the first group.
pub const MAX_SHARDS_PER_MEMBER: usize = 16;

/// On how many members each shard is kept, unless the owner has said otherwise.
const DEFAULT_COPIES: u32 = 3;
/// The size of keys and values at which a shard splits, unless the owner has said otherwise.
const DEFAULT_SPLIT_BYTES: u64 = 4 << 30;

/// What runs a member's tasks, and carries its messages.
pub trait Runtime: Send + Sync {
    /// Runs `task` beside all others.
    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// Runs `work`, which may wait for the disk, where it holds no task up.
    fn run(&self, work: Box<dyn FnOnce() + Send>);

    /// Sends `message` to its recipient under mutual TLS, or drops it. This never waits.
    fn send(&self, message: Message);

    /// The microseconds since 1970. They only go into the audit trail.
    fn time_micros(&self) -> u64;
}

/// What one member lets the calls to its replicas use. None of it decides what is committed.
#[derive(Clone)]
pub struct Settings {
    /// The memory that sessions are charged to, in their clients' names.
    pub memory: Pool,
    /// One of these is held for each [`Runtime::run`].
    pub threads: Pool,
    /// The memory of the transactions that clients have prepared.
    pub prepared: Quota,
    /// A call fails after this many ticks, and by default waits as long for a lock.
    pub patience: u64,
    /// Only a test changes these.
    #[doc(hidden)]
    pub rules: Rules,
}

pub(crate) struct Context {
    pub handles: Handles,
    pub runtime: Arc<dyn Runtime>,
    pub settings: Settings,
    pub clock: Clock,
    pub identity: RwLock<Identity>,
    pub directory: Directory,
    pub neighbours: Neighbours,
    pub calls: Calls,
    /// The number of the last transaction that this process has begun, and those that are open.
    pub transactions: Mutex<(u64, BTreeSet<u64>)>,
}

/// A transaction or a read that this process coordinates. Once this is dropped, the shards drop its
/// sessions, and have its parts decided.
pub(crate) struct Coordinated {
    pub id: TransactionId,
    cx: Arc<Context>,
}

impl Context {
    pub fn has(&self, rule: Rule) -> bool {
        self.settings.rules.has(rule)
    }

    /// The tick at which a call that is made now fails.
    pub fn deadline(&self) -> u64 {
        self.clock.after(self.settings.patience)
    }

    /// The first group's map, as this member has it.
    pub fn map(&self) -> Option<Arc<Map>> {
        Some(self.handles.first().local()?.machine.shard().ok()?.map.clone())
    }

    /// On how many members each shard is kept, and the size at which one splits.
    pub fn configuration(&self) -> (u32, u64) {
        let (copies, split_bytes) = self.map().map_or((0, 0), |map| (map.copies, map.split_bytes));
        (
            if copies == 0 { DEFAULT_COPIES } else { copies },
            if split_bytes == 0 { DEFAULT_SPLIT_BYTES } else { split_bytes },
        )
    }

    pub fn is_own(&self, address: &str) -> bool {
        self.identity.read().address == address
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(Box::pin(task));
    }

    /// Does `work` on a thread that may block, once it is the turn of `party`.
    pub async fn run<T: Send + 'static>(
        &self,
        party: Party,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let thread = self.settings.threads.wait_for_one(party).await;
        let (done, result) = oneshot::channel();
        self.runtime.run(Box::new(move || {
            let output = work();
            drop(thread);
            let _ = done.send(output);
        }));
        result.await.map_err(|_| {
            Error::new(Reason::Unspecified, "the call was interrupted inside the server")
        })
    }

    /// Has the member at `address`, which is another, serve `request`.
    pub async fn call_peer(&self, address: &str, request: Request) -> Result<Reply> {
        let send = |packet| self.runtime.send(Message::from(packet));
        let (own, now) = (self.identity.read().clone(), self.clock.now());
        let answer = self.calls.call((&own, &self.neighbours), address, request, now, send)?;
        answer.await.unwrap_or(Err(Error::Lost))
    }

    pub fn coordinate(self: &Arc<Self>) -> Coordinated {
        let process = self.identity.read().process;
        let (last, open) = &mut *self.transactions.lock();
        *last += 1;
        open.insert(*last);
        Coordinated { id: TransactionId { process, number: *last }, cx: self.clone() }
    }
}

impl Drop for Coordinated {
    fn drop(&mut self) {
        self.cx.transactions.lock().1.remove(&self.id.number);
    }
}

/// The id of the next shard to be split off `parent`. All tries at that split share it, and so
/// share the ids that are reserved in it. At most one of them takes effect.
pub(crate) fn next_child(parent: &Route) -> ShardId {
    let origin = [parent.id, parent.generation.id, parent.range.version].map(u64::to_le_bytes);
    (xxh3_64(origin.as_flattened()) >> 32).max(1)
}
