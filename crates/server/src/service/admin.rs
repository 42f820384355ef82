//! Keyspaces, heartbeats and status.

use lsm::Db;
use sealstone_proto::v1;
use tonic::Response;

use super::{Reply, write};
use crate::engine::{Engine, Lane};
use crate::error::Failure;

pub(super) async fn create_keyspace(
    engine: &Engine,
    request: v1::CreateKeyspaceRequest,
) -> Reply<v1::CreateKeyspaceResponse> {
    let create = move |db: &Db| change_catalog(db, || db.create_keyspace(&request.name));
    let (_, heartbeat) = engine.run(Lane::Write, request.expect, create).await?;
    Ok(Response::new(v1::CreateKeyspaceResponse { heartbeat }))
}

pub(super) async fn drop_keyspace(
    engine: &Engine,
    request: v1::DropKeyspaceRequest,
) -> Reply<v1::WriteResponse> {
    let remove = move |db: &Db| change_catalog(db, || db.drop_keyspace(&request.name));
    let position = engine.execute(Lane::Write, request.expect, remove).await;
    let durability = engine.durability(v1::Durability::Unspecified.into())?;
    write::respond(engine, durability, position.map(lsm::Position::sequence)).await
}

/// Makes a change stable, if the store has witnesses, or else refuses it beforehand if it can.
fn change_catalog<T>(db: &Db, change: impl FnOnce() -> lsm::Result<T>) -> Result<T, Failure> {
    if !db.is_witnessed() {
        return Ok(change()?);
    }
    db.confirm().wait()?;
    let output = change()?;
    db.confirm().wait().map_err(|cause| {
        let message = format!("the change is not stable, and may or may not last: {cause}");
        Failure::new(v1::Reason::OutcomeUnknown, message)
    })?;
    Ok(output)
}

pub(super) async fn list_keyspaces(
    engine: &Engine,
    request: v1::ListKeyspacesRequest,
) -> Reply<v1::ListKeyspacesResponse> {
    let (names, heartbeat) =
        engine.read(request.freshness, request.expect, |db| Ok(db.keyspaces()?)).await?;
    Ok(Response::new(v1::ListKeyspacesResponse { names, heartbeat }))
}

pub(super) async fn heartbeat(
    engine: &Engine,
    request: v1::GetHeartbeatRequest,
) -> Reply<v1::GetHeartbeatResponse> {
    let fresh = engine.is_fresh(request.freshness)?;
    engine.execute(Lane::Write, request.expect, |db| Ok(db.sync()?)).await?;
    if fresh {
        engine.confirm().await?;
    }
    Ok(Response::new(v1::GetHeartbeatResponse { heartbeat: engine.heartbeat(fresh)? }))
}

pub(super) async fn status(
    engine: &Engine,
    request: v1::GetStatusRequest,
) -> Reply<v1::GetStatusResponse> {
    let inspect = |db: &Db| Ok((db.stats(), db.health().err()));
    let ((stats, fault), heartbeat) = engine.run(Lane::Read, request.expect, inspect).await?;
    Ok(Response::new(v1::GetStatusResponse {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        stats: Some(wire_stats(stats)),
        fault: fault.map(|fault| fault.to_string()),
        heartbeat,
    }))
}

/// The engine's statistics as a client receives them.
pub fn wire_stats(stats: lsm::Stats) -> v1::Stats {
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
    }
}
