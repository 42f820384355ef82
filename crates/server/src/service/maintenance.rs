//! Compacting and verifying this server's own files. Both take long, and stream their progress.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lsm::Db;
use machine::View;
use rpc::{Exchange, Replies, Result};
use sealstone_proto::v1::{self, Heartbeat};
use tokio::sync::mpsc;

use crate::call::{Call, Lane};

pub(super) async fn compact(call: Call, exchange: Exchange) -> Result<()> {
    let (request, replies) = exchange.only_request::<v1::CompactRequest>().await?;
    with_progress(
        call,
        replies,
        request.expect,
        if request.rekey {
            |db, report| db.rekey(report)
        } else {
            |db, report| db.compact_with(report)
        },
        |progress| v1::CompactResponse { progress: Some(progress), heartbeat: None },
        |_, heartbeat| v1::CompactResponse { progress: None, heartbeat },
    )
    .await
}

pub(super) async fn verify(call: Call, exchange: Exchange) -> Result<()> {
    let (request, replies) = exchange.only_request::<v1::VerifyRequest>().await?;
    with_progress(
        call,
        replies,
        request.expect,
        |db, report| db.verify_with(report),
        |progress| v1::VerifyResponse { progress: Some(progress), ..Default::default() },
        |found, heartbeat| {
            let sum = |part: fn(&lsm::Verified) -> u64| found.iter().map(part).sum();
            let verified = Some(v1::Verified {
                files: sum(|it| it.files),
                bytes: sum(|it| it.bytes),
                entries: sum(|it| it.entries),
            });
            v1::VerifyResponse { progress: None, verified, heartbeat }
        },
    )
    .await
}

type Report<'a> = &'a (dyn Fn(lsm::Progress) + Sync);

/// Runs `work` on each store, and sends a message `under_way` for its reports and a `finished` one at
/// its end.
///
/// If the client leaves, work that has begun goes on, and work that waits for its turn is dropped.
async fn with_progress<T: Send + 'static, Message: prost::Message>(
    call: Call,
    mut replies: Replies,
    expected: Vec<String>,
    work: fn(&Db, Report) -> lsm::Result<T>,
    under_way: fn(v1::Progress) -> Message,
    finished: fn(Vec<T>, Option<Heartbeat>) -> Message,
) -> Result<()> {
    let (reports, mut reported) = mpsc::channel(1);
    replies.begin()?;
    let work = move |_: &View, call: &Call| {
        let reached = AtomicU64::new(0);
        let run = |db: &Arc<Db>| {
            let before = reached.load(Relaxed);
            work(db, &|lsm::Progress { done, total, .. }| {
                reached.store(before + total, Relaxed);
                // A slow client misses reports; it never holds the work up.
                let _ =
                    reports.try_send(v1::Progress { done: before + done, total: before + total });
            })
        };
        Ok(call.node.engines().iter().map(run).collect::<lsm::Result<_>>()?)
    };
    let mut work = pin!(call.run_blocking(Lane::Maintenance, expected, work));
    let output = loop {
        tokio::select! {
            biased;
            Some(progress) = reported.recv() => replies.send(under_way(progress)).await?,
            outcome = &mut work => break outcome?,
        }
    };
    replies.send(finished(output, call.usual_heartbeat()?)).await
}
