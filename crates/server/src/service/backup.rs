//! Handing a backup's sealed bytes to a client, which asks for those that it lacks.

use std::time::Duration;

use machine::View;
use rpc::{Exchange, Pool, Result};
use sealstone_proto::v1::{BackupRequest, BackupResponse, Reason};
use tokio::time::timeout;

use crate::call::{Call, Lane};
use crate::error::Failure;

/// A backup keeps old tables on disk, so an abandoned one must end.
const PATIENCE: Duration = Duration::from_secs(300);

pub(super) async fn serve(call: Call, exchange: Exchange, slots: Pool) -> Result<()> {
    let _slot = slots.take(call.share.party(), 1)?;
    let (mut requests, mut replies) = exchange.streams()?;
    replies.when_stalled(|why| Reason::ScanStalled.status(why));
    let stalled = |_| Reason::ScanStalled.status("the backup was left alone for five minutes");
    let mut export: Option<lsm::backup::Export> = None;
    while let Some(BackupRequest { file, offset, expect }) =
        timeout(PATIENCE, requests.next()).await.map_err(stalled)??
    {
        let is_first = export.is_none();
        let read = move |view: &View, call: &Call| {
            view.rights().require_store_admin()?;
            let (data, export) = match export {
                Some(export) => (export.read(&file, offset)?, export),
                None => call.node.db.export().map(|export| (export.catalog().to_vec(), export))?,
            };
            // This follows the export, so that it also meets a split that has come just before that.
            if is_first && call.node.is_split() {
                return Err(Failure::new(
                    Reason::InvalidInput,
                    "a cluster that has several shards cannot be backed up",
                ));
            }
            call.share.reserve_reply(data.len())?;
            Ok((data, Some(export)))
        };
        // Beginning a backup flushes the store.
        let lane = if is_first { Lane::Write } else { Lane::Read };
        if is_first {
            call.node.read_barrier().await?;
        }
        let data;
        (data, export) = call.run_blocking(lane, expect, read).await?;
        // A stale instance's backup would lack writes that others have seen. A member's heartbeat
        // must cover all that the backup holds.
        if is_first && (call.node.db.is_witnessed() || call.node.is_replicated()) {
            call.node.confirm().await?;
        }
        replies.send(BackupResponse { data, heartbeat: call.usual_heartbeat()? }).await?;
    }
    Ok(())
}
