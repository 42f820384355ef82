//! When the silent slots are called. Each has its own pace, so one that hangs delays no other.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::time::Duration;

use backend::Member;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

const INTERVAL: Duration = Duration::from_millis(500);
/// A quote costs its platform some work, so a refusal is not repeated at once.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(3);
/// The first group's leader goes first, so that a newcomer is not called by all at once.
const HEAD_START: Duration = Duration::from_secs(5);
/// A platform's first quote may have to wait for its certificate from a PCCS.
const VISIT_TIMEOUT: Duration = Duration::from_secs(60);

/// While the member has a `mandate`, has `visit` call each of its absentees, and lets its status show
/// the refusals.
pub(super) async fn run<M: Clone, F: Future<Output = Result<(), Status>>>(
    member: &Member,
    mandate: impl Fn() -> Option<M>,
    visit: impl Fn(M, String) -> F,
) -> Infallible {
    let (mut visits, mut visited) = (FuturesUnordered::new(), HashSet::new());
    let mut absent_since = HashMap::<String, Instant>::new();
    let mut refusals = HashMap::<String, (Instant, String)>::new();
    loop {
        let mandate = mandate();
        let absentees = if mandate.is_some() { member.shards().absentees() } else { Vec::new() };
        absent_since.retain(|address, _| absentees.contains(address));
        refusals.retain(|address, _| absentees.contains(address));
        let causes = refusals
            .iter()
            .map(|(address, (_, cause))| (address.clone(), format!("not admitted: {cause}")));
        member.roster().set_refusals(mandate.is_some().then(|| causes.collect()));
        let leads = member.group().inspect(shards::State::leads);
        for (address, mandate) in absentees.into_iter().zip(mandate.iter().cycle()) {
            let since = absent_since.entry(address.clone()).or_insert_with(Instant::now);
            let is_due = (leads || since.elapsed() >= HEAD_START)
                && refusals.get(&address).is_none_or(|(at, _)| at.elapsed() >= PAUSE_AFTER_REFUSAL);
            if is_due && visited.insert(address.clone()) {
                let visit = timeout(VISIT_TIMEOUT, visit(mandate.clone(), address.clone()));
                visits.push(async move { (address, visit.await) });
            }
        }
        let mut pause = std::pin::pin!(sleep(INTERVAL));
        loop {
            let (address, outcome) = tokio::select! {
                () = &mut pause => break,
                Some(ended) = visits.next() => ended,
            };
            visited.remove(&address);
            let last = refusals.remove(&address);
            let Err(refusal) =
                outcome.unwrap_or_else(|_| Err(Status::unavailable("it does not answer")))
            else {
                continue;
            };
            let cause = refusal.message();
            if last.is_none_or(|(_, last)| last != cause) {
                tracing::warn!(?address, cause, "a sealed process is not admitted");
            }
            refusals.insert(address, (Instant::now(), cause.into()));
        }
    }
}
