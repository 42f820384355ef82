//! Writes. Each is a batch.

use lsm::{Batch, Db, Durability};
use sealstone_proto::v1::{self, Operation, Reason, operation::Change};
use tonic::{Response, Status};

use super::Reply;
use crate::engine::{Engine, Lane, keyspace};
use crate::error::Failure;

pub(super) fn only(change: Change) -> Vec<Operation> {
    vec![Operation { keyspace: String::new(), change: Some(change) }]
}

pub(super) async fn apply(engine: &Engine, request: v1::BatchRequest) -> Reply<v1::WriteResponse> {
    let durability = durability(request.durability)?;
    let write = move |db: &Db| {
        let batch = batch(db, &request.keyspace, request.operations)?;
        Ok(db.write(batch, durability)?.sequence())
    };
    let (sequence, heartbeat) = engine.run(Lane::Write, request.expect, write).await?;
    Ok(Response::new(v1::WriteResponse { sequence, heartbeat }))
}

/// An unknown level is refused, as it may promise more than this release can.
fn durability(level: i32) -> Result<Durability, Status> {
    match v1::Durability::try_from(level) {
        Ok(v1::Durability::Unspecified | v1::Durability::Synced) => Ok(Durability::Synced),
        Ok(v1::Durability::Buffered) => Ok(Durability::Buffered),
        Err(_) => Err(Reason::InvalidInput.status(format!("durability {level} is unknown"))),
    }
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
