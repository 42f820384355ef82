//! One of this member's replicas, as a call finds it.

use std::sync::Arc;

use machine::shard::TransactionId;
use machine::{Applied, Machine};
use replication::{Point, Tenure};
use sealstone_proto::v1::Reason;

use crate::context::Context;
use crate::driver::{Handle, Readable};
use crate::error::{Error, Result};
use crate::request::{Reply, Request};

/// Its calls fail once its store has been replaced, so nothing that one has checked goes back.
#[derive(Clone)]
pub(super) struct Local {
    pub group: Handle,
    pub machine: Arc<Machine>,
}

/// Keeps a leader from adding to its log, until this is dropped.
pub(super) struct Pause(pub Handle, pub u64);

impl Drop for Pause {
    fn drop(&mut self) {
        let number = self.1;
        self.0.tell(move |group| group.resume(number));
    }
}

impl Local {
    /// The replica that `request` is for. One that is still catching up would keep its caller
    /// waiting, and leave its writes in doubt.
    pub fn find(cx: &Context, request: &Request) -> Result<Self> {
        let group = cx.handles.get(request.shard).filter(|it| it.inspect(|state| state.is_ready));
        let (store, group) =
            group.and_then(|it| Some((it.local()?, it))).ok_or(Error::Elsewhere)?;
        if store.prefix.point().generation != request.generation {
            return Err(Error::Elsewhere);
        }
        Ok(Self { group: group.tied_to(&store.machine), machine: store.machine })
    }

    pub fn store(&self) -> Result<Readable> {
        self.group.local().ok_or(Error::Elsewhere)
    }

    /// This is present while the member leads. It learns of the end of a tenure before it applies
    /// any command of a later leader, and before a read barrier that such a leader has answered
    /// passes.
    pub fn tenure(&self) -> Option<Tenure> {
        self.group.inspect(|state| state.tenure)
    }

    pub async fn barrier(&self) -> Result<()> {
        Ok(self.group.read().await.map(drop)?)
    }

    /// Checks that the shard's history has the entry at `point`.
    pub async fn expect(&self, point: Point) -> Result<()> {
        if self.store()?.prefix.check_point(point).is_ok() {
            return Ok(());
        }
        // This replica may only be behind.
        Ok(self.group.read().await?.prefix.check_point(point)?)
    }

    pub fn check_range(&self, version: u64) -> Result<()> {
        (self.machine.shard()?.range.version == version).then_some(()).ok_or(Error::Elsewhere)
    }

    /// A member that cannot write would not learn what became of a command.
    pub fn check_writable(&self) -> Result<()> {
        match self.group.inspect(|state| state.is_stalled) {
            true => Err(Error::new(
                Reason::NoQuorum,
                "this member cannot write to its disk; use another",
            )),
            false => Ok(()),
        }
    }

    /// Waits until each of these parts is finished.
    pub async fn wait_for_parts(
        &self,
        cx: &Context,
        ids: &[TransactionId],
        deadline: u64,
    ) -> Result<()> {
        let are_gone = |store: &Readable| {
            store
                .machine
                .shard()
                .is_ok_and(|shard| !ids.iter().any(|id| shard.parts.contains_key(id)))
        };
        let message =
            "a transaction across shards has these keys, and has not been decided in time";
        let waited = cx.clock.before(deadline, self.group.wait_for(are_gone)).await;
        Ok(waited.ok_or_else(|| Error::new(Reason::NoQuorum, message))??)
    }

    /// Adds a point that covers all that has been read.
    pub async fn cover(&self, cx: &Context, reply: Reply) -> Result<Reply> {
        cx.clock.before(cx.deadline(), self.group.cover()).await.ok_or(Error::Elsewhere)??;
        Ok(as_of(&self.store()?, reply))
    }
}

pub(super) fn as_of(store: &Readable, reply: Reply) -> Reply {
    Reply { point: store.prefix.point(), reached: store.prefix.position(), ..reply }
}

pub(super) fn reply_to_command((applied, store): (Applied, Readable)) -> Reply {
    as_of(&store, Reply::of_outcome(applied.position, applied.outcome))
}
