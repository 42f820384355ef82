//! Point reads.

use machine::View;
use rpc::Result;
use sealstone_proto::v1::{self, Reason, Right};

use crate::{call::Call, error::Failure};

/// The limits of one multi-get.
const MAX_KEYS: usize = 10_000;
const MAX_REPLY_MIB: usize = 32;

pub(super) async fn get(call: Call, request: v1::GetRequest) -> Result<v1::GetResponse> {
    let v1::GetRequest { keyspace, key, freshness, expect } = request;
    if let Some(routed) = &call.routed {
        let value = Box::pin(get_routed(&call, routed, &keyspace, &[key], freshness, &expect))
            .await?
            .pop()
            .flatten();
        return Ok(v1::GetResponse { value, heartbeat: call.usual_heartbeat()? });
    }
    let read = move |view: &View, call: &Call| {
        let value = view.keyspace_for_key(&keyspace, Right::Read, &key)?.get(key)?;
        call.share.reserve_reply(value.as_ref().map_or(0, Vec::len))?;
        Ok(value)
    };
    let (value, heartbeat) = call.read(freshness, expect, read).await?;
    Ok(v1::GetResponse { value, heartbeat })
}

pub(super) async fn multi_get(
    call: Call,
    request: v1::MultiGetRequest,
) -> Result<v1::MultiGetResponse> {
    let v1::MultiGetRequest { keyspace, keys, freshness, expect } = request;
    if keys.len() > MAX_KEYS {
        let message = format!("a multi-get takes up to {MAX_KEYS} keys, not {}", keys.len());
        return Err(Reason::LimitExceeded.status(message));
    }
    if let Some(routed) = call.routed.as_ref().filter(|_| !keys.is_empty()) {
        let values =
            Box::pin(get_routed(&call, routed, &keyspace, &keys, freshness, &expect)).await?;
        let lookups = values.into_iter().map(|value| v1::Lookup { value }).collect();
        return Ok(v1::MultiGetResponse { lookups, heartbeat: call.usual_heartbeat()? });
    }
    let read = move |view: &View, call: &Call| look_up(view, call, &keyspace, &keys);
    let (lookups, heartbeat) = call.read(freshness, expect, read).await?;
    Ok(v1::MultiGetResponse { lookups, heartbeat })
}

/// Reads one key after the other, so that an oversized reply is refused before it has been built.
fn look_up(
    view: &View,
    call: &Call,
    keyspace: &str,
    keys: &[Vec<u8>],
) -> Result<Vec<v1::Lookup>, Failure> {
    let mut found = None;
    for key in keys {
        found = Some(view.keyspace_for_key(keyspace, Right::Read, key)?);
    }
    let Some(snapshot) = found.map(|keyspace| keyspace.snapshot()) else { return Ok(Vec::new()) };
    let mut lookups = Vec::with_capacity(keys.len());
    let mut size = 0;
    for key in keys {
        let value = snapshot.get(key)?;
        size += value.as_ref().map_or(0, Vec::len);
        make_room(call, size)?;
        lookups.push(v1::Lookup { value });
    }
    Ok(lookups)
}

async fn get_routed(
    call: &Call,
    routed: &shards::Call,
    keyspace: &str,
    keys: &[Vec<u8>],
    freshness: i32,
    expected: &[String],
) -> Result<Vec<Option<Vec<u8>>>> {
    let is_fresh = call.node.is_fresh(freshness)?;
    call.check_expected(expected).await?;
    call.node
        .report(routed.get(keyspace, keys, is_fresh, &|size| make_room(call, size)).await)
        .await
}

/// Has the reply take values of this `size` in all.
fn make_room(call: &Call, size: usize) -> Result<()> {
    if size > MAX_REPLY_MIB << 20 {
        let message = format!("the values exceed {MAX_REPLY_MIB} MiB; ask for fewer keys");
        return Err(Reason::LimitExceeded.status(message));
    }
    call.share.reserve_reply(size)
}
