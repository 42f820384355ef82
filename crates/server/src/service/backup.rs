//! Handing a backup's sealed bytes to a client, which asks for those that it lacks.

use std::time::Duration;

use lsm::backup::Export;
use machine::View;
use machine::audit::event;
use machine::command::Note;
use rpc::{Exchange, Pool, Result};
use sealstone_proto::v1::{BackupRequest, BackupResponse, Reason, Right};
use tokio::time::timeout;

use crate::call::{Call, Lane, begun};

/// A backup keeps old tables on disk, so an abandoned one must end.
const PATIENCE: Duration = Duration::from_secs(300);

pub(super) enum Source {
    /// This server's one store.
    Own(Export),
    Shards(shards::Backup),
}

pub(super) async fn serve(call: Call, exchange: Exchange, slots: Pool) -> Result<()> {
    let _slot = slots.take(call.share.party(), 1)?;
    let (mut requests, mut replies) = exchange.streams()?;
    replies.when_stalled(|why| Reason::ScanStalled.status(why));
    let stalled = |_| Reason::ScanStalled.status("the backup was left alone for five minutes");
    let mut source = None;
    while let Some(request) = timeout(PATIENCE, requests.next()).await.map_err(stalled)?? {
        let BackupRequest { file, offset, expect } = request;
        let (data, rest) = match source.take() {
            None => begin(&call, expect).await?,
            Some(source) => read(&call, source, file, offset, expect).await?,
        };
        source = Some(rest);
        call.share.reserve_reply(data.len())?;
        replies.send(BackupResponse { data, heartbeat: call.usual_heartbeat()? }).await?;
    }
    Ok(())
}

/// Returns the catalog.
pub(super) async fn begin(call: &Call, expected: Vec<String>) -> Result<(Vec<u8>, Source)> {
    call.node.read_barrier().await?;
    call.check_expected(&expected).await?;
    // The entry comes first, so that the backup has it. A store that cannot be written is backed up all
    // the same, as that may be the way to save it.
    let event = begun(&event("backup", ""));
    if call.node.db.stats().out_of_space || call.note(Note::of(event.clone())).await.is_err() {
        call.node.backlog.note_backup(call.actor(), event);
    }
    if !call.node.is_split()? {
        let export = |view: &View, call: &Call| {
            view.rights().require_on_store(Right::Backup)?;
            Ok(call.node.db.export()?)
        };
        // This flushes the store.
        let export = call.run_blocking(Lane::Write, Vec::new(), export).await?;
        // A stale instance's backup would lack writes that others have seen. A member's heartbeat
        // must cover all that the backup holds.
        if call.node.db.is_witnessed() || call.node.is_replicated() {
            call.node.confirm().await?;
        }
        // A split may have taken the keys away just before the export.
        if !call.node.is_split()? {
            return Ok((export.catalog().to_vec(), Source::Own(export)));
        }
    }
    let routed =
        call.routed.as_ref().ok_or_else(|| Reason::Closed.status("this server has no shards"))?;
    let mut backup = call.node.report(Box::pin(routed.back_up()).await).await?;
    Ok((std::mem::take(&mut backup.catalog), Source::Shards(backup)))
}

pub(super) async fn read(
    call: &Call,
    source: Source,
    file: String,
    offset: u64,
    expected: Vec<String>,
) -> Result<(Vec<u8>, Source)> {
    match source {
        Source::Own(export) => {
            let read = move |view: &View, _: &Call| {
                view.rights().require_on_store(Right::Backup)?;
                Ok((export.read(&file, offset)?, Source::Own(export)))
            };
            call.run_blocking(Lane::Read, expected, read).await
        }
        Source::Shards(mut backup) => {
            call.check_expected(&expected).await?;
            Ok((Box::pin(backup.read(file, offset)).await?, Source::Shards(backup)))
        }
    }
}
