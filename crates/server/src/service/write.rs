//! Writes. Each is a batch.

use lsm::{Batch, Db, Durability, Position};
use sealstone_proto::v1::{self, Operation, Reason, operation::Change};
use tonic::{Response, Status};

use super::Reply;
use crate::engine::{Engine, Lane, is_an_answer, keyspace};
use crate::error::Failure;

pub(super) fn only(change: Change) -> Vec<Operation> {
    vec![Operation { keyspace: String::new(), change: Some(change) }]
}

pub(super) async fn apply(engine: &Engine, request: v1::BatchRequest) -> Reply<v1::WriteResponse> {
    let durability = engine.durability(request.durability)?;
    let write = move |db: &Db| {
        let batch = batch(db, &request.keyspace, request.operations)?;
        if batch.is_empty() && durability == Durability::Stable {
            // No new heartbeat would show that this instance still owns the store.
            db.confirm().wait()?;
        }
        Ok(db.write(batch, durability)?.sequence())
    };
    respond(engine, durability, engine.execute(Lane::Write, request.expect, write).await).await
}

pub(super) async fn respond(
    engine: &Engine,
    durability: Durability,
    sequence: Result<u64, Status>,
) -> Reply<v1::WriteResponse> {
    let stable = durability == Durability::Stable;
    if stable && sequence.as_ref().is_err_and(is_an_answer) {
        engine.confirm().await?;
    }
    Ok(Response::new(v1::WriteResponse {
        sequence: sequence?,
        heartbeat: engine.heartbeat(stable)?,
    }))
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

fn batch(db: &Db, default: &str, operations: Vec<Operation>) -> Result<Batch, Failure> {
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
