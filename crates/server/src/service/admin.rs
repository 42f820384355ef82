//! Keyspaces, heartbeats and status.

use lsm::{Db, KeyFile, Position};
use sealstone_proto::v1::{self, Right};
use zeroize::Zeroizing;

use super::{Reply, write};
use crate::{call::Call, engine::Lane, error::Failure};

pub(super) async fn create_keyspace(
    call: Call,
    request: v1::CreateKeyspaceRequest,
) -> Reply<v1::CreateKeyspaceResponse> {
    let create = move |db: &Db, call: &Call| {
        call.rights().require(&request.name, Right::Admin, <[u8]>::is_empty)?;
        Ok(db.create_keyspace(&request.name)?.snapshot().position())
    };
    Ok(v1::CreateKeyspaceResponse {
        heartbeat: change(&call, request.expect, create).await?.heartbeat,
    })
}

pub(super) async fn drop_keyspace(
    call: Call,
    request: v1::DropKeyspaceRequest,
) -> Reply<v1::WriteResponse> {
    let remove = move |db: &Db, call: &Call| {
        call.rights().require(&request.name, Right::Admin, <[u8]>::is_empty)?;
        Ok(db.drop_keyspace(&request.name)?)
    };
    change(&call, request.expect, remove).await
}

/// Whoever sets the root key can read everything for good, so an admin may not.
pub(super) async fn rotate_key(
    call: Call,
    request: v1::RotateKeyRequest,
) -> Reply<v1::WriteResponse> {
    let text = Zeroizing::new(request.key_file);
    let rotate = move |db: &Db, call: &Call| {
        if !call.access.is_owners(&call.rights()) {
            return Err(Failure::new(
                v1::Reason::PermissionDenied,
                "only the owner may change the key, over mutual TLS or with the server stopped",
            ));
        }
        db.rotate_key(KeyFile::parse(&text)?)?;
        Ok(db.snapshot().position())
    };
    change(&call, request.expect, rotate).await
}

/// Makes a synced change stable, if the store has witnesses, or else refuses it beforehand if it can.
pub(super) async fn change(
    call: &Call,
    expect: Vec<String>,
    work: impl FnOnce(&Db, &Call) -> Result<Position, Failure> + Send + 'static,
) -> Reply<v1::WriteResponse> {
    let confirm = |db: &Db| if db.is_witnessed() { db.confirm().wait() } else { Ok(()) };
    let change = move |db: &Db, call: &Call| {
        confirm(db)?;
        let position = work(db, call)?;
        confirm(db).map(|()| position.sequence()).map_err(|cause| {
            let message = format!("the change is not stable, and may or may not last: {cause}");
            Failure::new(v1::Reason::OutcomeUnknown, message)
        })
    };
    let durability = call.durability(v1::Durability::Unspecified.into())?;
    write::respond(call, durability, call.execute(Lane::Write, expect, change).await).await
}

/// Names only those in which the client has a right.
pub(super) async fn list_keyspaces(
    call: Call,
    request: v1::ListKeyspacesRequest,
) -> Reply<v1::ListKeyspacesResponse> {
    let list = |db: &Db, call: &Call| {
        let (rights, mut names) = (call.rights(), db.keyspaces()?);
        names.retain(|name| rights.require(name, Right::Read, |_| true).is_ok());
        call.share.reserve_reply(names.iter().map(String::len).sum())?;
        Ok(names)
    };
    let (names, heartbeat) = call.read(request.freshness, request.expect, list).await?;
    Ok(v1::ListKeyspacesResponse { names, heartbeat })
}

pub(super) async fn heartbeat(
    call: Call,
    request: v1::GetHeartbeatRequest,
) -> Reply<v1::GetHeartbeatResponse> {
    let fresh = call.is_fresh(request.freshness)?;
    call.execute(Lane::Write, request.expect, |db, _| Ok(db.sync()?)).await?;
    if fresh {
        call.confirm().await?;
    }
    Ok(v1::GetHeartbeatResponse { heartbeat: call.heartbeat(fresh)? })
}

pub(super) async fn status(
    call: Call,
    request: v1::GetStatusRequest,
) -> Reply<v1::GetStatusResponse> {
    let inspect = |db: &Db, _: &Call| Ok((db.stats(), db.health().err()));
    let ((stats, fault), heartbeat) = call.run(Lane::Read, request.expect, inspect).await?;
    Ok(v1::GetStatusResponse {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        stats: Some(wire_stats(stats)),
        fault: fault.map(|fault| fault.to_string()),
        heartbeat,
    })
}

/// The engine's statistics as a client receives them.
fn wire_stats(stats: lsm::Stats) -> v1::Stats {
    let level = |level: &lsm::LevelStats| v1::LevelStats {
        tables: level.tables,
        bytes: level.bytes,
        entries: level.entries,
    };
    v1::Stats {
        store_id: stats.store_id,
        suite: stats.suite.to_string(),
        compression: stats.compression.to_string(),
        epoch: stats.epoch,
        sequence: stats.sequence,
        synced_sequence: stats.synced_sequence,
        levels: stats.levels.iter().map(level).collect(),
        memtable_bytes: stats.memtable_bytes,
        memory_budget: stats.memory_budget,
        memory_used: stats.memory_used,
        log_bytes_written: stats.log_bytes_written,
        flush_bytes_written: stats.flush_bytes_written,
        compaction_bytes_written: stats.compaction_bytes_written,
        stall_micros: stats.stall_micros,
        cache_hits: stats.cache_hits,
        cache_misses: stats.cache_misses,
        torn_bytes_dropped: stats.torn_bytes_dropped,
        stable_sequence: stats.stable_sequence,
        witnesses: stats.witnesses,
        witnesses_failing: stats.witnesses_failing,
        witness_rounds: stats.witness_rounds,
        out_of_space: stats.out_of_space,
        reserve_bytes: stats.reserve_bytes,
    }
}
