//! `cluster recover --watch`: holds the newest heartbeat, and recovers whenever the cluster stops.
//!
//! A loss is accepted only before the watching begins, and in one try. Otherwise the hosts could
//! hide the reply to a recovery, let clients write, and have those writes given up too.

use std::time::Duration;

use sealstone_client::Reason;
use tokio::time::sleep;

use super::members::Members;
use super::recover::{begin_generation, is_unavailable};
use crate::args::RecoverArgs;
use crate::commands::heartbeats::Heartbeats;
use crate::commands::watcher::Metrics;
use crate::failure::{Failure, Result};
use crate::output;

const POLL_EVERY: Duration = Duration::from_secs(1);

pub async fn watch(members: &Members, mut held: Heartbeats, args: &RecoverArgs) -> Result<()> {
    let metrics = Metrics::default();
    metrics.serve(args.metrics_listen).await?;
    // These find a bad file, a missing right and a server that is no member, while someone looks on.
    held.expected()?;
    members.look().await?;
    if args.accept_loss {
        match begin_generation(members, &mut held, true, args.timeout).await {
            Err(failure) if is_running(&failure) => {
                output::note("The cluster is running, so no loss is accepted, now or later.");
            }
            begun => begun.map(|_| metrics.recovered())?,
        }
    }
    let mut last_reported = String::new();
    loop {
        let tended = tend(members, &mut held, &metrics, args.timeout).await;
        let report = match tended.inspect_err(|failure| metrics.failed(failure)) {
            Ok(true) => "Holding a heartbeat of the running cluster.".into(),
            Ok(false) => "The cluster gives no heartbeat yet.".into(),
            Err(failure) => format!("sealstone: {failure}"),
        };
        if report != last_reported {
            output::note(&report);
            last_reported = report;
        }
        sleep(POLL_EVERY).await;
    }
}

/// Renews the heartbeat and returns true, or else has the cluster recovered if it has stopped.
async fn tend(
    members: &Members,
    held: &mut Heartbeats,
    metrics: &Metrics,
    timeout: Duration,
) -> Result<bool> {
    let renewed = held.renew(async |expected| members.heartbeat(expected).await).await;
    metrics.tried(renewed.is_ok());
    match renewed {
        Err(failure) if is_unavailable(&failure) => {}
        renewed => return renewed.map(|_| true),
    }
    // Only a recovery can tell a stopped cluster from a slow one, and it changes nothing in that.
    match begin_generation(members, held, false, timeout).await {
        Ok(_) => metrics.recovered(),
        Err(failure) if is_running(&failure) => {}
        Err(failure) => return Err(failure),
    }
    Ok(false)
}

fn is_running(refusal: &Failure) -> bool {
    refusal.reason() == Some(Reason::AlreadyExists)
}
