//! Streamed scans. A page is read only once the one before has been taken, and between pages a
//! scan holds an idle iterator but no thread.

use std::{sync::Arc, time::Duration};

use sealstone_proto::v1::{Reason, ScanRequest, ScanResponse, scan_request::Selection};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Response, Status, codegen::BoxStream};

use super::Reply;
use super::cursor::Cursor;
use crate::engine::{Engine, Lane, keyspace};

pub(super) const MAX_SCANS: usize = 128;
/// A scan's snapshot keeps old tables on disk, so an abandoned one must end.
const PATIENCE: Duration = Duration::from_secs(300);

pub(super) async fn start(
    engine: &Arc<Engine>,
    slots: &Arc<Semaphore>,
    request: ScanRequest,
) -> Reply<BoxStream<ScanResponse>> {
    let slot = slots.clone().try_acquire_owned().map_err(|_| {
        Reason::Busy.status(format!("{MAX_SCANS} scans are open already; try again later"))
    })?;
    let open = move |db: &_| {
        let keyspace = keyspace(db, &request.keyspace)?;
        let entries = match request.selection {
            Some(Selection::Range(range)) => keyspace.range(range.into_bounds()),
            Some(Selection::Prefix(prefix)) => keyspace.prefix(prefix),
            None => keyspace.iter(),
        };
        Ok(Cursor::new(entries, request.reverse, request.limit).read_page()?)
    };
    let ((entries, rest), heartbeat) = engine.read(request.freshness, request.expect, open).await?;
    let first = tokio_stream::once(Ok(ScanResponse { entries, last: rest.is_none(), heartbeat }));
    let Some(cursor) = rest else { return Ok(Response::new(Box::pin(first))) };

    let (pages, receiver) = mpsc::channel(1);
    // Apart from the pages, so that a stalled scan can leave its error and go.
    let (failure, failed) = mpsc::channel(1);
    let engine = engine.clone();
    tokio::spawn(async move {
        let _slot = slot;
        if let Err(status) = send_pages(&engine, cursor, pages).await {
            let _ = failure.try_send(Err(status));
        }
    });
    let stream = first.chain(ReceiverStream::new(receiver).map(Ok));
    Ok(Response::new(Box::pin(stream.chain(ReceiverStream::new(failed)))))
}

async fn send_pages(
    engine: &Engine,
    cursor: Cursor,
    pages: mpsc::Sender<ScanResponse>,
) -> Result<(), Status> {
    let mut next = Some(cursor);
    while let Some(cursor) = next {
        let room = tokio::time::timeout(PATIENCE, pages.reserve()).await.map_err(|_| {
            Reason::ScanStalled.status("the scan went unread for five minutes; start another")
        })?;
        let Ok(room) = room else { break };
        let read = move |_: &_| Ok(cursor.read_page()?);
        let ((entries, rest), heartbeat) = engine.run(Lane::Read, Vec::new(), read).await?;
        room.send(ScanResponse { entries, last: rest.is_none(), heartbeat });
        next = rest;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::Health;
    use crate::service::cursor::PAGE_SIZE;

    #[tokio::test(start_paused = true)]
    async fn an_abandoned_scan_frees_its_slot_and_ends_in_an_error() {
        let dir = tempfile::tempdir().unwrap();
        let key = lsm::RootKey::from_bytes([7; 32]);
        let db = lsm::Db::create(dir.path().join("db"), &key, lsm::Options::default()).unwrap();
        for key in 0..10 {
            db.put([key], vec![0; PAGE_SIZE]).unwrap();
        }
        let db = Arc::new(db);
        let engine = Arc::new(Engine::new(db.clone(), Health::new(db).await).unwrap());
        let slots = Arc::new(Semaphore::new(1));

        let scan = start(&engine, &slots, ScanRequest::default()).await.unwrap();
        let refusal = start(&engine, &slots, ScanRequest::default()).await.err().unwrap();
        assert_eq!(Reason::of(&refusal), Some(Reason::Busy));

        let _freed = slots.acquire().await.unwrap();
        let mut pages: Vec<_> = scan.into_inner().collect().await;
        assert_eq!(Reason::of(&pages.pop().unwrap().unwrap_err()), Some(Reason::ScanStalled));
        assert_eq!(pages.len(), 2, "it read no more than one page ahead");
    }
}
