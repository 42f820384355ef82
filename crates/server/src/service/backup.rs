//! Handing a backup's sealed bytes to a client, which asks for those that it lacks.

use std::{sync::Arc, time::Duration};

use lsm::Db;
use sealstone_proto::v1::{BackupRequest, BackupResponse, Reason};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Streaming, codegen::BoxStream};

use super::Reply;
use crate::{call::Call, engine::Lane};

pub(super) const MAX_BACKUPS: usize = 4;
/// A backup keeps old tables on disk, so an abandoned one must end.
const PATIENCE: Duration = Duration::from_secs(300);

pub(super) async fn start(
    call: Call,
    requests: Streaming<BackupRequest>,
    slots: &Arc<Semaphore>,
) -> Reply<BoxStream<BackupResponse>> {
    let busy = |_| Reason::Busy.status(format!("{MAX_BACKUPS} backups are under way already"));
    let slot = slots.clone().try_acquire_owned().map_err(busy)?;
    let ((replies, replied), (failure, failed)) = (mpsc::channel(1), mpsc::channel(1));
    tokio::spawn(async move {
        let _slot = slot;
        if let Err(status) = serve(&call, requests, replies).await {
            let _ = failure.try_send(Err(status));
        }
    });
    Ok(Box::pin(ReceiverStream::new(replied).map(Ok).chain(ReceiverStream::new(failed))))
}

async fn serve(
    call: &Call,
    mut requests: Streaming<BackupRequest>,
    replies: mpsc::Sender<BackupResponse>,
) -> Reply<()> {
    let stalled = |_| Reason::ScanStalled.status("the backup was left alone for five minutes");
    let mut export: Option<lsm::backup::Export> = None;
    while let Some(BackupRequest { file, offset, expect }) =
        timeout(PATIENCE, requests.message()).await.map_err(stalled)??
    {
        let is_first = export.is_none();
        let read = move |db: &Db, call: &Call| {
            call.rights().require_store_admin()?;
            let (data, export) = match export {
                Some(export) => (export.read(&file, offset)?, export),
                None => db.export().map(|export| (export.catalog().to_vec(), export))?,
            };
            call.share.reserve_reply(2 * data.len())?;
            Ok((data, Some(export)))
        };
        let data;
        (data, export) =
            call.execute(if is_first { Lane::Write } else { Lane::Read }, expect, read).await?;
        // A stale instance's backup would lack writes that others have seen.
        if is_first && call.db.is_witnessed() {
            call.confirm().await?;
        }
        let reply = BackupResponse { data, heartbeat: call.usual_heartbeat()? };
        if timeout(PATIENCE, replies.send(reply)).await.map_err(stalled)?.is_err() {
            break;
        }
    }
    Ok(())
}
