//! Point reads.

use lsm::Db;
use sealstone_proto::v1::{self, Reason, Right};

use super::Reply;
use crate::{call::Call, error::Failure};

const MAX_KEYS: usize = 10_000;
const MAX_REPLY_MIB: usize = 32;

pub(super) async fn get(call: Call, request: v1::GetRequest) -> Reply<v1::GetResponse> {
    let read = move |db: &Db, call: &Call| {
        let value = call
            .rights()
            .key(db, &request.keyspace, Right::Read, &request.key)?
            .get(request.key)?;
        call.share.reserve_reply(value.as_ref().map_or(0, Vec::len))?;
        Ok(value)
    };
    let (value, heartbeat) = call.read(request.freshness, request.expect, read).await?;
    Ok(v1::GetResponse { value, heartbeat })
}

pub(super) async fn multi_get(
    call: Call,
    request: v1::MultiGetRequest,
) -> Reply<v1::MultiGetResponse> {
    let read = move |db: &Db, call: &Call| look_up(db, call, &request.keyspace, &request.keys);
    let (lookups, heartbeat) = call.read(request.freshness, request.expect, read).await?;
    Ok(v1::MultiGetResponse { lookups, heartbeat })
}

/// Key by key, so that an oversized reply is refused before it has been built.
fn look_up(
    db: &Db,
    call: &Call,
    keyspace: &str,
    keys: &[Vec<u8>],
) -> Result<Vec<v1::Lookup>, Failure> {
    if keys.len() > MAX_KEYS {
        let message = format!("a multi-get takes up to {MAX_KEYS} keys, not {}", keys.len());
        return Err(Failure::new(Reason::LimitExceeded, message));
    }
    let rights = call.rights();
    for key in keys {
        rights.require(keyspace, Right::Read, |prefix| key.starts_with(prefix))?;
    }
    let Some(first) = keys.first() else { return Ok(Vec::new()) };
    let moment = rights.key(db, keyspace, Right::Read, first)?.snapshot();
    let (mut lookups, mut size) = (Vec::with_capacity(keys.len()), 0);
    for key in keys {
        let value = moment.get(key)?;
        size += value.as_ref().map_or(0, Vec::len);
        if size > MAX_REPLY_MIB << 20 {
            let message = format!("the values exceed {MAX_REPLY_MIB} MiB; ask for fewer keys");
            return Err(Failure::new(Reason::LimitExceeded, message));
        }
        call.share.reserve_reply(size)?;
        lookups.push(v1::Lookup { value });
    }
    Ok(lookups)
}
