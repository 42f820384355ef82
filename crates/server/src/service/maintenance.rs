//! Long work that streams its progress.

use lsm::Db;
use sealstone_proto::v1::{self, Heartbeat};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::codegen::BoxStream;

use super::Reply;
use crate::{call::Call, engine::Lane};

pub(super) async fn compact(
    call: Call,
    request: v1::CompactRequest,
) -> Reply<BoxStream<v1::CompactResponse>> {
    with_progress(
        call,
        request.expect,
        if request.rekey {
            |db, report| db.rekey(report)
        } else {
            |db, report| db.compact_with(report)
        },
        |progress| v1::CompactResponse { progress: Some(progress), heartbeat: None },
        |(), heartbeat| v1::CompactResponse { progress: None, heartbeat },
    )
}

pub(super) async fn verify(
    call: Call,
    request: v1::VerifyRequest,
) -> Reply<BoxStream<v1::VerifyResponse>> {
    with_progress(
        call,
        request.expect,
        |db, report| db.verify_with(report),
        |progress| v1::VerifyResponse { progress: Some(progress), ..Default::default() },
        |lsm::Verified { files, bytes, entries, .. }, heartbeat| {
            let verified = Some(v1::Verified { files, bytes, entries });
            v1::VerifyResponse { progress: None, verified, heartbeat }
        },
    )
}

type Report<'a> = &'a (dyn Fn(lsm::Progress) + Sync);

fn with_progress<T: Send + 'static, Message: Send + 'static>(
    call: Call,
    expected: Vec<String>,
    work: fn(&Db, Report) -> lsm::Result<T>,
    under_way: fn(v1::Progress) -> Message,
    finished: fn(T, Option<Heartbeat>) -> Message,
) -> Reply<BoxStream<Message>> {
    let (replies, receiver) = mpsc::channel(1);
    let reports = replies.clone();
    let report = move |lsm::Progress { done, total, .. }| {
        // A slow client misses reports; it never holds the work up.
        let _ = reports.try_send(Ok(under_way(v1::Progress { done, total })));
    };
    tokio::spawn(async move {
        tokio::select! {
            // Work that has begun goes on. Work still waiting for its turn is dropped.
            () = replies.closed() => {}
            outcome = call.run(Lane::Maintenance, expected, move |db, _| Ok(work(db, &report)?)) => {
                let last = outcome.map(|(output, heartbeat)| finished(output, heartbeat));
                let _ = replies.send(last).await;
            }
        }
    });
    Ok(Box::pin(ReceiverStream::new(receiver)))
}
