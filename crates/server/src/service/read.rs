//! Point reads.

use sealstone_proto::v1::{self, Reason};
use tonic::Response;

use super::Reply;
use crate::engine::{Engine, keyspace};
use crate::error::Failure;

const MAX_KEYS: usize = 10_000;
const MAX_REPLY_MIB: usize = 32;

pub(super) async fn get(engine: &Engine, request: v1::GetRequest) -> Reply<v1::GetResponse> {
    let read = move |db: &_| Ok(keyspace(db, &request.keyspace)?.get(request.key)?);
    let (value, heartbeat) = engine.read(request.freshness, request.expect, read).await?;
    Ok(Response::new(v1::GetResponse { value, heartbeat }))
}

pub(super) async fn multi_get(
    engine: &Engine,
    request: v1::MultiGetRequest,
) -> Reply<v1::MultiGetResponse> {
    let read = move |db: &_| look_up(&keyspace(db, &request.keyspace)?.snapshot(), &request.keys);
    let (lookups, heartbeat) = engine.read(request.freshness, request.expect, read).await?;
    Ok(Response::new(v1::MultiGetResponse { lookups, heartbeat }))
}

/// Key by key, so that an oversized reply is refused before it has been built.
fn look_up(snapshot: &lsm::Snapshot, keys: &[Vec<u8>]) -> Result<Vec<v1::Lookup>, Failure> {
    if keys.len() > MAX_KEYS {
        let message = format!("a multi-get takes up to {MAX_KEYS} keys, not {}", keys.len());
        return Err(Failure::new(Reason::LimitExceeded, message));
    }
    let mut lookups = Vec::with_capacity(keys.len());
    let mut size = 0;
    for key in keys {
        let value = snapshot.get(key)?;
        size += value.as_ref().map_or(0, Vec::len);
        if size > MAX_REPLY_MIB << 20 {
            let message = format!("the values exceed {MAX_REPLY_MIB} MiB; ask for fewer keys");
            return Err(Failure::new(Reason::LimitExceeded, message));
        }
        lookups.push(v1::Lookup { value });
    }
    Ok(lookups)
}
