//! Reads of one moment, in one shard or across several.
//!
//! A read takes a snapshot in each of its shards. Once it has them all, each shard confirms after a
//! read barrier that its own still holds. If one does not, the read starts again under shared locks,
//! which it takes in the order of the shards, and keeps until each leader has confirmed its tenure.
//! Where it cannot have them soon, it takes a snapshot without them.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use machine::shard::{Place, Span};
use replication::Rule;
use sealstone_proto::v1::Reason;
use tonic::Status;

use super::call::Call;
use super::hold::Hold;
use super::retry::Retry;
use crate::context::Coordinated;
use crate::error::{Error, Result};
use crate::peers::Route;
use crate::request::{Begin, Get, Kind, Reply, Step};

/// A read waits this many ticks for its locks in one shard. Writers queue behind it meanwhile.
const LOCK_TICKS: u64 = 3;

/// What a read wants of one shard.
#[derive(Clone)]
pub(super) struct Piece {
    pub route: Arc<Route>,
    pub spans: Vec<Span>,
    /// Its first step, if that is to come with the snapshot.
    pub step: Option<Step>,
}

/// Snapshots of one moment, in the order of the shards, each with the reply to its first step.
pub(super) struct Cut {
    pub holds: Vec<(Hold, Reply)>,
    pub _open: Coordinated,
}

/// Tries one cut after another.
pub(super) struct Cutting<'a> {
    call: &'a Call,
    retry: Retry<'a>,
    is_fresh: bool,
    takes_locks: bool,
}

impl<'a> Cutting<'a> {
    pub fn new(call: &'a Call, is_fresh: bool) -> Self {
        Self { call, retry: Retry::new(call.cx()), is_fresh, takes_locks: false }
    }

    /// Gives `outcome`, unless the read is to start again.
    pub async fn settle<T>(&mut self, outcome: Result<T>) -> Option<Result<T>> {
        match outcome.map_err(Error::of_read) {
            Err(error) if error.reason() == Reason::Conflict => {
                match std::mem::replace(&mut self.takes_locks, true) {
                    true => {
                        let message = "writes keep changing what this reads, and a transaction keeps it from its locks";
                        self.retry
                            .pause()
                            .await
                            .err()
                            .map(|_| Err(Error::new(Reason::Busy, message)))
                    }
                    false => None,
                }
            }
            outcome => self.retry.settle(outcome).await,
        }
    }

    pub async fn cut(&self, pieces: Vec<Piece>) -> Result<Cut> {
        let open = self.call.cx().coordinate();
        let id = open.id;
        let is_alone = pieces.len() == 1 && !self.takes_locks;
        // Snapshots that may be stale are of no one moment.
        let is_fresh = self.is_fresh || !is_alone;
        let take = |Piece { route, spans, step }, kind: Kind| async move {
            let begin = Begin { id, kind: kind.into(), is_fresh, spans, command: None };
            let mut hold = Hold::new(self.call, route, begin);
            hold.lock_ticks = LOCK_TICKS;
            let reply = hold.deliver(step, is_alone).await?;
            Ok::<_, Error>((hold, reply))
        };
        let mut holds = Vec::new();
        if self.takes_locks {
            for piece in pieces {
                holds.push(match take(piece.clone(), Kind::LockedSnapshot).await {
                    Err(error) if error.reason() == Reason::LockTimeout => {
                        take(piece, Kind::Snapshot).await
                    }
                    taken => taken,
                }?);
            }
        } else {
            let taken = join_all(pieces.into_iter().map(|piece| take(piece, Kind::Snapshot))).await;
            holds = taken.into_iter().collect::<Result<_>>()?;
        }
        if !is_alone && self.call.cx().has(Rule::ConfirmReads) {
            let confirm = holds
                .iter_mut()
                .map(|(hold, reply)| hold.deliver(Some(Step::Confirm(())), reply.is_complete));
            join_all(confirm).await.into_iter().try_for_each(|confirmed| confirmed.map(drop))?;
        }
        Ok(Cut { holds, _open: open })
    }
}

/// Is told the size of the values that a read has so far, and may refuse to take more.
pub type Room<'a> = &'a (dyn Fn(usize) -> Result<(), Status> + Sync);

impl Call {
    /// The values of `keys`, as of one moment.
    ///
    /// # Errors
    ///
    /// The refusal of a shard or of `room`.
    pub async fn get(
        &self,
        keyspace: &str,
        keys: &[Vec<u8>],
        is_fresh: bool,
        room: Room<'_>,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let mut cutting = Cutting::new(self, is_fresh);
        loop {
            let values = self.try_get(&cutting, keyspace, keys, room).await;
            if let Some(values) = cutting.settle(values).await {
                return values;
            }
        }
    }

    async fn try_get(
        &self,
        cutting: &Cutting<'_>,
        keyspace: &str,
        keys: &[Vec<u8>],
        room: Room<'_>,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let mut by_shard = BTreeMap::<_, (Arc<Route>, Vec<(usize, &Vec<u8>)>)>::new();
        for (at, key) in keys.iter().enumerate() {
            let route = self.cx().directory.locate(&Place::new(keyspace, key))?;
            let order = (route.range.start.clone(), route.range.version);
            by_shard.entry(order).or_insert_with(|| (route, Vec::new())).1.push((at, key));
        }
        let get = |wanted: &[(usize, &Vec<u8>)]| {
            let keys = wanted.iter().map(|(_, key)| key.to_vec()).collect();
            Some(Step::Get(Get { keyspace: keyspace.into(), keys, for_update: false }))
        };
        let piece = |(route, wanted): &(Arc<Route>, Vec<(usize, &Vec<u8>)>)| {
            let spans = wanted.iter().map(|(_, key)| Span::key(keyspace, key)).collect();
            Piece { route: route.clone(), spans, step: get(wanted) }
        };
        let Cut { holds, _open } = cutting.cut(by_shard.values().map(piece).collect()).await?;
        let mut values = vec![None; keys.len()];
        let mut size = 0;
        for ((mut hold, mut reply), (_, wanted)) in holds.into_iter().zip(by_shard.values()) {
            let mut rest = wanted.as_slice();
            loop {
                let (read, unread) = rest.split_at(reply.values.len().min(rest.len()));
                for ((at, _), found) in read.iter().zip(reply.values) {
                    size += found.value.as_ref().map_or(0, Vec::len);
                    if let Some(value) = values.get_mut(*at) {
                        *value = found.value;
                    }
                }
                room(size)?;
                if unread.is_empty() {
                    break;
                }
                (reply, rest) = (hold.deliver(get(unread), true).await?, unread);
            }
        }
        Ok(values)
    }
}
