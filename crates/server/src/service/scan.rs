//! Streamed scans. A page is read only once the one before has been taken, and between pages a
//! scan holds an idle iterator but no thread.

use std::{sync::Arc, time::Duration};

use lsm::Db;
use sealstone_proto::v1::{
    KeyRange, Reason, Right, ScanRequest, ScanResponse, scan_request::Selection,
};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::codegen::BoxStream;

use super::Reply;
use super::cursor::{Cursor, Query};
use crate::{call::Call, engine::Lane};

pub(super) const MAX_SCANS: usize = 128;
/// A scan's snapshot keeps old tables on disk, so an abandoned one must end.
const PATIENCE: Duration = Duration::from_secs(300);

pub(super) async fn start(
    call: Call,
    request: ScanRequest,
    slots: &Arc<Semaphore>,
) -> Reply<BoxStream<ScanResponse>> {
    let ScanRequest { keyspace, selection, reverse, limit, freshness, expect } = request;
    let range = match selection {
        Some(Selection::Range(range)) => range,
        Some(Selection::Prefix(prefix)) => KeyRange::prefix(prefix),
        None => KeyRange::default(),
    };
    let slots = slots.clone();
    let open = move |db: &Db, call: &Call| {
        let entries = call
            .rights()
            .range(db, &keyspace, Right::Read, &range)?
            .range(range.clone().into_bounds());
        let (page, rest) =
            Cursor::new(Query { keyspace, range, reverse, limit }, entries).read_page(call)?;
        // A scan of one page needs no slot, and so gets past long ones that are stalled.
        let busy =
            |_| Reason::Busy.status(format!("{MAX_SCANS} scans are open already; try again later"));
        let rest =
            rest.map(|rest| slots.try_acquire_owned().map(|slot| (rest, slot)).map_err(busy));
        Ok((page, rest.transpose()?))
    };
    let ((entries, rest), heartbeat) = call.read(freshness, expect, open).await?;
    let first = tokio_stream::once(Ok(ScanResponse { entries, last: rest.is_none(), heartbeat }));
    let Some((cursor, slot)) = rest else { return Ok(Box::pin(first)) };

    let (pages, receiver) = mpsc::channel(1);
    // Apart from the pages, so that a stalled scan can leave its error and go.
    let (failure, failed) = mpsc::channel(1);
    tokio::spawn(async move {
        let _slot = slot;
        if let Err(status) = send_pages(&call, cursor, pages).await {
            let _ = failure.try_send(Err(status));
        }
    });
    let stream = first.chain(ReceiverStream::new(receiver).map(Ok));
    Ok(Box::pin(stream.chain(ReceiverStream::new(failed))))
}

async fn send_pages(call: &Call, cursor: Cursor, pages: mpsc::Sender<ScanResponse>) -> Reply<()> {
    let mut next = Some(cursor);
    while let Some(cursor) = next {
        let room = tokio::time::timeout(PATIENCE, pages.reserve()).await.map_err(|_| {
            Reason::ScanStalled.status("the scan went unread for five minutes; start another")
        })?;
        let Ok(room) = room else { break };
        let ((entries, rest), heartbeat) =
            call.run(Lane::Read, Vec::new(), |_, call| cursor.read_page(call)).await?;
        room.send(ScanResponse { entries, last: rest.is_none(), heartbeat });
        next = rest;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admission::{Budget, Share};
    use crate::{engine::Engine, health::Health};

    #[tokio::test(start_paused = true)]
    async fn an_abandoned_scan_frees_its_slot_and_ends_in_an_error() {
        let dir = tempfile::tempdir().unwrap();
        let key = lsm::RootKey::from_bytes([7; 32]);
        let db = lsm::Db::create(dir.path().join("db"), &key, lsm::Options::default()).unwrap();
        for key in 0..10 {
            db.put([key], vec![0; 64 << 10]).unwrap();
        }
        let (db, budget) = (Arc::new(db), Budget::shared());
        let engine = Arc::new(Engine::new(db.clone(), Health::new(db).await, None).unwrap());
        let call = Call::new(engine, None, Arc::new(Share::new(&budget, &budget).unwrap()));
        let slots = Arc::new(Semaphore::new(1));

        let scan = start(call.clone(), ScanRequest::default(), &slots).await.unwrap();
        let refusal = start(call, ScanRequest::default(), &slots).await.err().unwrap();
        assert_eq!(Reason::of(&refusal), Some(Reason::Busy));

        let _freed = slots.acquire().await.unwrap();
        let mut pages: Vec<_> = scan.collect().await;
        assert_eq!(Reason::of(&pages.pop().unwrap().unwrap_err()), Some(Reason::ScanStalled));
        assert_eq!(pages.len(), 2, "it read no more than one page ahead");
    }
}
