//! Splitting a shard, because the owner asks for it or because it has grown large.

use std::collections::BTreeMap;
use std::sync::Arc;

use machine::shard::{Place, Range, ShardId, Span};
use machine::{Machine, check_name};
use replication::FIRST_GROUP;
use rpc::Party;
use sealstone_proto::v1::Reason;

use crate::context::{Context, MAX_SHARDS};
use crate::error::{Error, Result};
use crate::request::Ask;
use crate::router::{Call, Retry, Router};

/// The longest key at which a shard may start. Each notice has the ranges of its member's shards.
const MAX_START_LEN: usize = 1024;
/// The leaders look at the sizes of their shards this often.
const LOOK_TICKS: u64 = 20;
/// A split that has failed is tried again after this many ticks.
const RETRY_TICKS: u64 = 600;
/// A shard is measured in pieces of this size, so that other work gets its turn.
const PIECE_BYTES: u64 = 4 << 20;
/// The middle of a shard is found among at most this many of its keys.
const MAX_SAMPLES: usize = 256;

/// Has a shard start at `place`, unless one does.
pub(crate) async fn split(call: &Call, place: &Place) -> Result<()> {
    check_name(&place.keyspace)?;
    if place.key.len() > MAX_START_LEN || place.keyspace.len() > MAX_START_LEN {
        return Err(Error::new(
            Reason::LimitExceeded,
            format!("a shard's first key has up to {MAX_START_LEN} bytes"),
        ));
    }
    let cx = call.cx();
    let mut retry = Retry::new(cx);
    loop {
        let attempt = async {
            let route = cx.directory.locate(place)?;
            // The first group is on every member. So it gives all its keys away, and the cost of a
            // transaction then does not depend on their number.
            let at = if route.id == FIRST_GROUP { &route.range.start } else { place };
            if route.range.start == *place {
                return call.send(&route, Ask::Barrier(false)).await.map(|_| true);
            }
            call.send_to_leader(&route, Ask::Split(at.clone())).await.map(|_| false)
        };
        let began = cx.clock.now();
        match attempt.await.map_err(Error::of_read) {
            Ok(true) => return Ok(()),
            Ok(false) => retry = Retry::new(cx),
            // Copying the tables may have taken longer than a call waits for a leader.
            Err(Error::Elsewhere)
                if cx.clock.now().saturating_sub(began) > cx.settings.patience =>
            {
                retry = Retry::new(cx)
            }
            Err(Error::Elsewhere) => {}
            Err(error) if error.reason() == Reason::Conflict => {}
            Err(error) => return Err(error),
        }
        retry.pause().await?;
    }
}

/// When a shard is next worth measuring.
#[derive(Default)]
struct Measured {
    range_version: u64,
    /// Its files must have grown to this size.
    bytes: u64,
    not_before: u64,
}

/// Splits each shard that this member leads, once it is past the owner's size.
pub(crate) async fn split_when_large(router: Arc<Router>) {
    let cx = &router.cx;
    let mut measured = BTreeMap::<ShardId, Measured>::new();
    while cx.clock.sleep(LOOK_TICKS).await {
        if cx.map().is_none() || cx.directory.ordered().len() >= MAX_SHARDS {
            continue;
        }
        let (_, limit) = cx.configuration();
        let led: Vec<_> = cx
            .handles
            .all()
            .into_iter()
            .filter(|it| it.inspect(|state| state.tenure.is_some()))
            .collect();
        measured.retain(|id, _| led.iter().any(|group| group.id() == *id));
        for (id, store) in led.iter().filter_map(|group| Some((group.id(), group.local()?))) {
            let Ok(shard) = store.machine.shard() else { continue };
            let (last, bytes) = (measured.entry(id).or_default(), store.machine.size());
            let has_grown = bytes >= last.bytes || shard.range.version != last.range_version;
            if bytes < limit || !has_grown || cx.clock.now() < last.not_before {
                continue;
            }
            // Files also hold what has been overwritten, deleted or split off.
            *last = Measured {
                range_version: shard.range.version,
                bytes: bytes.saturating_add(limit / 8),
                not_before: 0,
            };
            let done = match find_middle(cx, store.machine, &shard.range, limit).await {
                Ok(Some(middle)) => split(&router.own_call(), &middle).await,
                other => other.map(drop),
            };
            if let Err(cause) = done {
                let cause = tonic::Status::from(cause);
                tracing::warn!(
                    shard = id,
                    cause = cause.message(),
                    "cannot split a large shard, and will try again"
                );
                *last = Measured { not_before: cx.clock.after(RETRY_TICKS), ..Measured::default() };
            }
        }
    }
}

/// Keys at even steps through a shard's data.
struct Samples {
    keys: Vec<Place>,
    step: u64,
    bytes: u64,
}

/// A key that has about half of the shard's data before it, if the shard has `limit` bytes.
async fn find_middle(
    cx: &Context,
    machine: Arc<Machine>,
    range: &Range,
    limit: u64,
) -> Result<Option<Place>> {
    let db = machine.db().clone();
    let names = cx.run(Party::Server, move || db.keyspaces()).await??;
    let users = names.iter().filter(|name| check_name(name).is_ok());
    let mut samples =
        Samples { keys: Vec::new(), step: (limit / MAX_SAMPLES as u64).max(1), bytes: 0 };
    for span in Vec::from_iter(users.filter_map(|name| range.clip(&Span::all(name)))) {
        let mut rest = Some(span);
        while let Some(span) = rest {
            let machine = machine.clone();
            let read;
            (read, samples) =
                cx.run(Party::Server, move || (samples.read(&machine, span), samples)).await?;
            rest = read?;
        }
    }
    let Samples { keys, bytes, .. } = samples;
    let upper = keys.iter().skip(keys.len() / 2);
    Ok(upper.filter(|_| bytes >= limit).find(|place| **place > range.start).cloned())
}

impl Samples {
    /// Reads a piece of `span`, and returns the rest.
    fn read(&mut self, machine: &Machine, span: Span) -> lsm::Result<Option<Span>> {
        let end = self.bytes + PIECE_BYTES;
        for entry in machine.db().keyspace(&span.keyspace)?.range(span.to_range().into_bounds()) {
            let (key, value) = entry?;
            if self.bytes >= end {
                return Ok(Some(Span { start: key, ..span }));
            }
            // The first key is left out, so that some data is below each sample.
            if self.bytes >= self.step * (self.keys.len() as u64 + 1) {
                self.keys
                    .push(Place::new(&span.keyspace, key.get(..MAX_START_LEN).unwrap_or(&key)));
            }
            if self.keys.len() == MAX_SAMPLES {
                self.keys = self.keys.drain(..).skip(1).step_by(2).collect();
                self.step *= 2;
            }
            self.bytes += (key.len() + value.len()) as u64;
        }
        Ok(None)
    }
}
