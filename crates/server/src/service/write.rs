//! Writes. Each is a batch.

use lsm::{Batch, Db, Durability, Position, Swap};
use sealstone_proto::v1::{self, Operation, Reason, operation::Change};
use tonic::{Response, Status};

use super::Reply;
use crate::engine::{Engine, Lane, is_an_answer, keyspace};
use crate::error::Failure;

const MAX_REQUEST_ID_LEN: usize = 64;

/// The batch that makes one change.
pub(super) fn only(
    keyspace: String,
    change: Change,
    durability: i32,
    expect: Vec<String>,
) -> v1::BatchRequest {
    let operations = vec![Operation { keyspace: String::new(), change: Some(change) }];
    v1::BatchRequest { keyspace, operations, request_id: Vec::new(), durability, expect }
}

pub(super) async fn apply(engine: &Engine, request: v1::BatchRequest) -> Reply<v1::WriteResponse> {
    let durability = engine.durability(request.durability)?;
    let write = move |db: &Db| {
        let batch = batch(db, &request.keyspace, request.operations)?;
        if !request.request_id.is_empty() {
            let done = db.write_once(&batch, durability, request_id(&request.request_id)?)?;
            return Ok((done.position.sequence(), done.is_repeat));
        }
        if batch.is_empty() && durability == Durability::Stable {
            // No new heartbeat would show that this instance still owns the store.
            db.confirm().wait()?;
        }
        Ok((db.write(batch, durability)?.sequence(), false))
    };
    let outcome = engine.execute(Lane::Write, request.expect, write).await;
    let ((sequence, repeat), heartbeat) = conclude(engine, durability, outcome).await?;
    Ok(Response::new(v1::WriteResponse { sequence, repeat, heartbeat }))
}

pub(super) async fn compare_and_swap(
    engine: &Engine,
    request: v1::CompareAndSwapRequest,
) -> Reply<v1::CompareAndSwapResponse> {
    let durability = engine.durability(request.durability)?;
    let swap = move |db: &Db| {
        let (expected, new) = (request.expected.as_deref(), request.value.as_deref());
        Ok(keyspace(db, &request.keyspace)?.compare_and_swap(
            request.key,
            expected,
            new,
            durability,
        )?)
    };
    let outcome = engine.execute(Lane::Write, request.expect, swap).await;
    let (swap, heartbeat) = conclude(engine, durability, outcome).await?;
    let (sequence, found) = match swap {
        Swap::Done(position) => (Some(position.sequence()), None),
        Swap::Refused(found) => (None, found),
    };
    Ok(Response::new(v1::CompareAndSwapResponse { sequence, found, heartbeat }))
}

pub(super) async fn respond(
    engine: &Engine,
    durability: Durability,
    sequence: Result<u64, Status>,
) -> Reply<v1::WriteResponse> {
    let (sequence, heartbeat) = conclude(engine, durability, sequence).await?;
    Ok(Response::new(v1::WriteResponse { sequence, repeat: false, heartbeat }))
}

/// Adds the heartbeat to a write's outcome, and makes a refusal as fresh as the write was to be stable.
async fn conclude<T>(
    engine: &Engine,
    durability: Durability,
    outcome: Result<T, Status>,
) -> Result<(T, Option<v1::Heartbeat>), Status> {
    let stable = durability == Durability::Stable;
    if stable && outcome.as_ref().is_err_and(is_an_answer) {
        engine.confirm().await?;
    }
    Ok((outcome?, engine.heartbeat(stable)?))
}

pub(super) fn request_id(id: &[u8]) -> Result<&[u8], Failure> {
    if !(1..=MAX_REQUEST_ID_LEN).contains(&id.len()) {
        let message = format!("a request id has 1 to {MAX_REQUEST_ID_LEN} bytes");
        return Err(Failure::new(Reason::InvalidInput, message));
    }
    Ok(id)
}

pub(super) async fn wait_stable(
    engine: &Engine,
    request: v1::WaitStableRequest,
) -> Reply<v1::WriteResponse> {
    let v1::WaitStableRequest { sequence, run, expect } = request;
    if run != engine.run {
        let message =
            "the server has restarted since the write, which may or may not have survived";
        return Err(Reason::OutcomeUnknown.status(message));
    }
    let wait =
        move |db: &Db| Ok(db.wait_stable(Position::from_sequence(sequence)).map(|()| sequence)?);
    respond(engine, Durability::Stable, engine.execute(Lane::Write, expect, wait).await).await
}

pub(super) fn batch(db: &Db, default: &str, operations: Vec<Operation>) -> Result<Batch, Failure> {
    let default = keyspace(db, default)?;
    let mut batch = Batch::new();
    for (index, operation) in operations.into_iter().enumerate() {
        let keyspace = match operation.keyspace.as_str() {
            "" => &default,
            name => &db.keyspace(name)?,
        };
        match operation.change {
            Some(Change::Put(entry)) => batch.put_in(keyspace, entry.key, entry.value),
            Some(Change::Delete(key)) => batch.delete_in(keyspace, key),
            Some(Change::DeleteRange(range)) => {
                batch.delete_range_in(keyspace, range.into_bounds())
            }
            None => {
                let message = format!("operations[{index}] has no put, delete or delete_range");
                return Err(Failure::new(Reason::InvalidInput, message));
            }
        };
    }
    Ok(batch)
}
