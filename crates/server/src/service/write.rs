//! Writes. Each is a batch.

use lsm::{Batch, Db, Durability, Swap};
use sealstone_proto::v1::{self, Operation, Reason, Right, operation::Change};

use super::Reply;
use crate::engine::{Lane, is_an_answer};
use crate::{access::Rights, call::Call, error::Failure};

const MAX_REQUEST_ID_LEN: usize = 64;

pub(super) async fn put(call: Call, request: v1::PutRequest) -> Reply<v1::WriteResponse> {
    let v1::PutRequest { keyspace, key, value, durability, expect } = request;
    apply(call, only(keyspace, Change::Put(v1::Entry { key, value }), durability, expect)).await
}

pub(super) async fn delete(call: Call, request: v1::DeleteRequest) -> Reply<v1::WriteResponse> {
    let v1::DeleteRequest { keyspace, key, durability, expect } = request;
    apply(call, only(keyspace, Change::Delete(key), durability, expect)).await
}

pub(super) async fn delete_range(
    call: Call,
    request: v1::DeleteRangeRequest,
) -> Reply<v1::WriteResponse> {
    let v1::DeleteRangeRequest { keyspace, range, durability, expect } = request;
    let missing =
        || Reason::InvalidInput.status("`range` is missing; an empty one deletes every key");
    apply(call, only(keyspace, Change::DeleteRange(range.ok_or_else(missing)?), durability, expect))
        .await
}

/// The batch that makes one change.
fn only(
    keyspace: String,
    change: Change,
    durability: i32,
    expect: Vec<String>,
) -> v1::BatchRequest {
    let operations = vec![Operation { keyspace: String::new(), change: Some(change) }];
    v1::BatchRequest { keyspace, operations, request_id: Vec::new(), durability, expect }
}

pub(super) async fn apply(call: Call, request: v1::BatchRequest) -> Reply<v1::WriteResponse> {
    let durability = call.durability(request.durability)?;
    let write = move |db: &Db, call: &Call| {
        let batch = batch(db, &call.rights(), &request.keyspace, request.operations)?;
        if !request.request_id.is_empty() {
            let done = db.write_once(&batch, durability, request_id(call, &request.request_id)?)?;
            return Ok((done.position.sequence(), done.is_repeat));
        }
        if batch.is_empty() && durability == Durability::Stable {
            // No new heartbeat would show that this instance still owns the store.
            db.confirm().wait()?;
        }
        Ok((db.write(batch, durability)?.sequence(), false))
    };
    let outcome = call.execute(Lane::Write, request.expect, write).await;
    let ((sequence, repeat), heartbeat) = conclude(&call, durability, outcome).await?;
    Ok(v1::WriteResponse { sequence, repeat, heartbeat })
}

pub(super) async fn compare_and_swap(
    call: Call,
    request: v1::CompareAndSwapRequest,
) -> Reply<v1::CompareAndSwapResponse> {
    let durability = call.durability(request.durability)?;
    let swap = move |db: &Db, call: &Call| {
        let keyspace = call.rights().key(db, &request.keyspace, Right::Write, &request.key)?;
        let (expected, new) = (request.expected.as_deref(), request.value.as_deref());
        match keyspace.compare_and_swap(request.key, expected, new, durability)? {
            Swap::Done(position) => Ok((Some(position.sequence()), None)),
            Swap::Refused(found) => {
                call.share.reserve_reply(found.as_ref().map_or(0, Vec::len))?;
                Ok((None, found))
            }
        }
    };
    let outcome = call.execute(Lane::Write, request.expect, swap).await;
    let ((sequence, found), heartbeat) = conclude(&call, durability, outcome).await?;
    Ok(v1::CompareAndSwapResponse { sequence, found, heartbeat })
}

pub(super) async fn respond(
    call: &Call,
    durability: Durability,
    sequence: Reply<u64>,
) -> Reply<v1::WriteResponse> {
    let (sequence, heartbeat) = conclude(call, durability, sequence).await?;
    Ok(v1::WriteResponse { sequence, repeat: false, heartbeat })
}

/// Adds the heartbeat to a write's outcome, and makes a refusal as fresh as the write was to be stable.
async fn conclude<T>(
    call: &Call,
    durability: Durability,
    outcome: Reply<T>,
) -> Reply<(T, Option<v1::Heartbeat>)> {
    let stable = durability == Durability::Stable;
    if stable && outcome.as_ref().is_err_and(is_an_answer) {
        call.confirm().await?;
    }
    Ok((outcome?, call.heartbeat(stable)?))
}

/// The id as the store keeps it.
pub(super) fn request_id(call: &Call, id: &[u8]) -> Result<Vec<u8>, Failure> {
    if !(1..=MAX_REQUEST_ID_LEN).contains(&id.len()) {
        let message = format!("a request id has 1 to {MAX_REQUEST_ID_LEN} bytes");
        return Err(Failure::new(Reason::InvalidInput, message));
    }
    Ok([call.scope().as_bytes(), id].concat())
}

pub(super) fn batch(
    db: &Db,
    rights: &Rights,
    default: &str,
    operations: Vec<Operation>,
) -> Result<Batch, Failure> {
    let mut batch = Batch::new();
    for (index, Operation { keyspace, change }) in operations.into_iter().enumerate() {
        let name = if keyspace.is_empty() { default } else { &keyspace };
        let for_key = |key: &[u8]| rights.key(db, name, Right::Write, key);
        match change {
            Some(Change::Put(entry)) => batch.put_in(&for_key(&entry.key)?, entry.key, entry.value),
            Some(Change::Delete(key)) => batch.delete_in(&for_key(&key)?, key),
            Some(Change::DeleteRange(range)) => batch.delete_range_in(
                &rights.range(db, name, Right::Write, &range)?,
                range.into_bounds(),
            ),
            None => {
                let message = format!("operations[{index}] has no put, delete or delete_range");
                return Err(Failure::new(Reason::InvalidInput, message));
            }
        };
    }
    Ok(batch)
}
