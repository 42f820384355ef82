//! Writes. Each becomes a command, which [`machine::Machine::apply`] checks and carries out.

use lsm::Durability;
use machine::Outcome;
use machine::command::{Action, CompareAndSwap, Write};
use rpc::Result;
use sealstone_proto::v1::{self, Operation, Reason, operation};

use crate::call::{Call, Change, Changed};
use crate::error::depends_on_contents;

const MAX_REQUEST_ID_LEN: usize = 64;

pub(super) async fn put(call: Call, request: v1::PutRequest) -> Result<v1::WriteResponse> {
    let v1::PutRequest { keyspace, key, value, durability, expect } = request;
    let put = operation::Change::Put(v1::Entry { key, value });
    batch(call, batch_of_one(keyspace, put, durability, expect)).await
}

pub(super) async fn delete(call: Call, request: v1::DeleteRequest) -> Result<v1::WriteResponse> {
    let v1::DeleteRequest { keyspace, key, durability, expect } = request;
    batch(call, batch_of_one(keyspace, operation::Change::Delete(key), durability, expect)).await
}

pub(super) async fn delete_range(
    call: Call,
    request: v1::DeleteRangeRequest,
) -> Result<v1::WriteResponse> {
    let v1::DeleteRangeRequest { keyspace, range, durability, expect } = request;
    let missing =
        || Reason::InvalidInput.status("`range` is missing; an empty one deletes every key");
    let delete = operation::Change::DeleteRange(range.ok_or_else(missing)?);
    batch(call, batch_of_one(keyspace, delete, durability, expect)).await
}

fn batch_of_one(
    keyspace: String,
    change: operation::Change,
    durability: i32,
    expect: Vec<String>,
) -> v1::BatchRequest {
    let operations = vec![Operation { keyspace: String::new(), change: Some(change) }];
    v1::BatchRequest { keyspace, operations, request_id: Vec::new(), durability, expect }
}

pub(super) async fn batch(call: Call, request: v1::BatchRequest) -> Result<v1::WriteResponse> {
    let v1::BatchRequest { keyspace, operations, request_id, durability, expect } = request;
    let durability = call.node.durability(durability)?;
    let request_id = optional_request_id(&call, &request_id)?;
    if operations.is_empty() && request_id.is_none() && durability == Durability::Stable {
        // An empty write leads to no new heartbeat, which would show that this instance still owns
        // the store.
        call.node.confirm().await?;
    }
    let write = Action::Write(Write { keyspace, operations, request_id });
    let Changed { sequence, outcome, heartbeat } =
        commit(&call, &expect, Change::new(write, durability)).await?;
    Ok(v1::WriteResponse { sequence, repeat: outcome == Outcome::AlreadyApplied, heartbeat })
}

pub(super) async fn compare_and_swap(
    call: Call,
    request: v1::CompareAndSwapRequest,
) -> Result<v1::CompareAndSwapResponse> {
    let v1::CompareAndSwapRequest { keyspace, key, expected, value, durability, expect } = request;
    let durability = call.node.durability(durability)?;
    let swap = Action::CompareAndSwap(CompareAndSwap { keyspace, key, expected, value });
    let Changed { sequence, outcome, heartbeat } =
        commit(&call, &expect, Change::new(swap, durability)).await?;
    let Outcome::Mismatch(found) = outcome else {
        return Ok(v1::CompareAndSwapResponse { sequence: Some(sequence), found: None, heartbeat });
    };
    call.share.reserve_reply(found.as_ref().map_or(0, Vec::len))?;
    Ok(v1::CompareAndSwapResponse { sequence: None, found, heartbeat })
}

/// Proposes `change`. If that was to be stable, a refusal that depends on the store's contents is made
/// fresh.
pub(super) async fn commit(call: &Call, expected: &[String], change: Change) -> Result<Changed> {
    let is_stable = change.durability == Durability::Stable;
    let applied = call.propose(expected, change).await;
    if is_stable && applied.as_ref().is_err_and(depends_on_contents) {
        call.node.confirm().await?;
    }
    applied
}

/// A request id as the store keeps it, prefixed with its client's scope.
pub(super) fn request_id(call: &Call, id: &[u8]) -> Result<Vec<u8>> {
    if !(1..=MAX_REQUEST_ID_LEN).contains(&id.len()) {
        let message = format!("a request id has 1 to {MAX_REQUEST_ID_LEN} bytes");
        return Err(Reason::InvalidInput.status(message));
    }
    Ok([call.scope().as_bytes(), id].concat())
}

/// The same, for a request in which an empty id means none.
pub(super) fn optional_request_id(call: &Call, id: &[u8]) -> Result<Option<Vec<u8>>> {
    (!id.is_empty()).then(|| request_id(call, id)).transpose()
}
