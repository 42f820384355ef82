//! Keyspaces, heartbeats and status.

use lsm::{Durability, KeyFile};
use machine::audit::event;
use machine::command::{Action, Note};
use machine::{Principal, View};
use rpc::Result;
use sealstone_proto::v1::{self, Reason};
use zeroize::Zeroizing;

use crate::call::{Call, Change, Lane, begun, note_end};
use crate::error::{Failure, depends_on_contents};
use crate::monitor::total_stats;

pub(super) async fn create_keyspace(
    call: Call,
    request: v1::CreateKeyspaceRequest,
) -> Result<v1::CreateKeyspaceResponse> {
    let created = propose(&call, &request.expect, Action::CreateKeyspace(request.name)).await?;
    Ok(v1::CreateKeyspaceResponse { heartbeat: created.heartbeat })
}

pub(super) async fn drop_keyspace(
    call: Call,
    request: v1::DropKeyspaceRequest,
) -> Result<v1::WriteResponse> {
    propose(&call, &request.expect, Action::DropKeyspace(request.name)).await
}

/// Whoever sets the root key can read everything for good, so an admin may not.
///
/// The key seals this server's own files and changes no contents, so this is no command.
pub(super) async fn rotate_key(
    call: Call,
    request: v1::RotateKeyRequest,
) -> Result<v1::WriteResponse> {
    let text = Zeroizing::new(request.key_file);
    let rotate = async {
        call.check_expected(&request.expect).await?;
        // Without mutual TLS everyone has all rights, but no one is known to be the owner.
        if !matches!(call.principal, Principal::CertifiedOwner(_)) {
            let message =
                "only the owner may change the key, over mutual TLS or with the server stopped";
            return Err(Reason::PermissionDenied.status(message));
        }
        if call.node.is_replicated() {
            let message = "a cluster's key is changed on all members, by `rotate-key` or `StepKey`";
            return Err(Reason::InvalidInput.status(message));
        }
        let (key, event) = (KeyFile::parse(&text).map_err(Failure::from)?, event("rotate-key", ""));
        call.note(Note { needs_owner: true, ..Note::of(begun(&event)) }).await?;
        let rotate = move |_: &View, call: &Call| {
            call.node.db.rotate_key(key)?;
            Ok(call.node.db.snapshot().position().sequence())
        };
        let rotated = call.run_blocking(Lane::Write, Vec::new(), rotate).await;
        note_end(&call.node.backlog, call.actor(), event, rotated).await
    };
    make_stable(&call, rotate).await
}

/// Proposes a change of keyspaces, rights or the audit trail. It is synced, and with witnesses stable.
pub(super) async fn propose(
    call: &Call,
    expected: &[String],
    action: Action,
) -> Result<v1::WriteResponse> {
    let change = Change::new(action, Durability::Synced);
    make_stable(call, async { Ok(call.propose(expected, change).await?.sequence) }).await
}

/// Makes a synced `change`, which returns its sequence number. If the store has witnesses, one
/// round before it refuses the change while they are out of reach, and one after makes it stable.
async fn make_stable(
    call: &Call,
    change: impl Future<Output = Result<u64>>,
) -> Result<v1::WriteResponse> {
    call.node.confirm_if_witnessed().await?;
    let changed = change.await;
    if changed.as_ref().is_err_and(depends_on_contents) {
        call.node.confirm_if_witnessed().await?;
    }
    let sequence = changed?;
    call.node.confirm_if_witnessed().await.map_err(|cause| {
        let cause = cause.message();
        let message = format!("the change is not stable, and may or may not last: {cause}");
        Reason::OutcomeUnknown.status(message)
    })?;
    let heartbeat = call.heartbeat_after_write(call.node.db.is_witnessed())?;
    Ok(v1::WriteResponse { sequence, repeat: false, heartbeat })
}

pub(super) async fn list_keyspaces(
    call: Call,
    request: v1::ListKeyspacesRequest,
) -> Result<v1::ListKeyspacesResponse> {
    let list = |view: &View, call: &Call| {
        let names = view.keyspaces()?;
        call.share.reserve_reply(names.iter().map(String::len).sum())?;
        Ok(names)
    };
    let (names, heartbeat) = call.read(request.freshness, request.expect, list).await?;
    Ok(v1::ListKeyspacesResponse { names, heartbeat })
}

pub(super) async fn heartbeat(
    call: Call,
    request: v1::GetHeartbeatRequest,
) -> Result<v1::GetHeartbeatResponse> {
    let is_fresh = call.node.is_fresh(request.freshness)?;
    if let Some(routed) = &call.routed {
        call.check_expected(&request.expect).await?;
        // Whatever the level, it must cover the writes that other members have acknowledged.
        call.node.report(routed.cover_all().await).await?;
    } else {
        call.run_blocking(Lane::Write, request.expect, |_, call| Ok(call.node.db.sync()?)).await?;
    }
    if is_fresh {
        call.node.confirm().await?;
    }
    Ok(v1::GetHeartbeatResponse { heartbeat: call.heartbeat(is_fresh)? })
}

pub(super) async fn status(
    call: Call,
    request: v1::GetStatusRequest,
) -> Result<v1::GetStatusResponse> {
    let inspect = |_: &View, call: &Call| {
        let engines = call.node.engines();
        let stats = total_stats(&call.node.db, engines.get(1..).unwrap_or_default());
        Ok((stats, engines.iter().find_map(|db| db.health().err())))
    };
    let (stats, fault) = call.run_blocking(Lane::Read, request.expect, inspect).await?;
    Ok(v1::GetStatusResponse {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        stats: Some(wire_stats(stats)),
        fault: fault.map(|fault| fault.to_string()),
        heartbeat: call.usual_heartbeat()?,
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
        separate_values: stats.separate_values,
        value_files: stats.value_files,
        value_bytes_live: stats.value_bytes_live,
        value_bytes_dead: stats.value_bytes_dead,
    }
}
