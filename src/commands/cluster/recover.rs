//! `cluster recover`: has one member begin a new generation, and waits for the others to follow.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sealstone_client::Reason;
use sealstone_client::cluster::{RecoverRequest, RecoverResponse};
use serde_json::json;

use super::members::{Deadline, Members, best_informed, complaint};
use super::policy;
use super::sighting::{Sighting, at, may_pass};
use crate::args::{AnyHeartbeat, RecoverArgs};
use crate::commands::heartbeats::Heartbeats;
use crate::failure::{Failure, Result};
use crate::output;

/// The least time that the members get to become ready in the new generation.
const READY_WITHIN: Duration = Duration::from_secs(60);
/// After a loss, positions go on from the nanoseconds since the start of 2020, as a single store's
/// do after a restore.
const CLOCK_ORIGIN: Duration = Duration::from_secs(1_577_836_800);
/// This is in the year 2093.
const MAX_CLOCK: u64 = 1 << 61;

pub async fn recover(members: &Members, mut held: Heartbeats, args: &RecoverArgs) -> Result<()> {
    let generation = begin_generation(members, &mut held, args.accept_loss, args.timeout).await?;
    let deadline = Deadline::after(args.timeout.max(READY_WITHIN));
    let finish = async {
        let heartbeat = loop {
            match held.renew(async |expected| members.heartbeat(expected).await).await {
                Err(failure) if is_unavailable(&failure) && deadline.allows_another_try().await => {
                }
                renewed => break renewed?,
            }
        };
        let json = json!({ "generation": generation, "heartbeat": heartbeat.to_string() });
        output::report(heartbeat, json)?;
        wait_for_those_present(members, deadline).await
    };
    let advice = format!("Generation {generation} has begun all the same.");
    finish.await.map_err(|failure| failure.with_note(advice))
}

/// Begins a generation that satisfies the heartbeats in `held`, and returns its number. If a loss is
/// accepted instead, they are given up.
pub async fn begin_generation(
    members: &Members,
    held: &mut Heartbeats,
    accept_loss: bool,
    timeout: Duration,
) -> Result<u64> {
    let accept_loss = accept_loss.then(clock).transpose()?;
    // A mistake in the file is reported before any waiting.
    held.expected()?;
    let is_enough = |seen: &[Sighting]| {
        seen.iter().all(Sighting::is_known) || seen.iter().any(Sighting::knows_leader)
    };
    let seen = members.look_until(Deadline::after(timeout), is_enough).await?;
    let coordinator = coordinator(&seen)?;
    let expected = held.expected()?;
    let others = seen.iter().filter(|it| it.url() != coordinator.url());
    let request = RecoverRequest {
        peer_address: coordinator.peer_address()?,
        peers: others.flat_map(Sighting::peer_address).collect(),
        accept_loss,
        timeout_ms: timeout.as_millis().try_into().unwrap_or(u32::MAX),
        expect: expected.iter().map(ToString::to_string).collect(),
    };
    let link = &coordinator.link;
    let RecoverResponse { generation, lost } =
        link.recover(request).await.map_err(|error| explain(at(link, error), &seen))?;
    output::note(format_args!("Began generation {generation}."));
    if lost {
        held.give_up_before(generation);
        output::note("A loss was accepted: acknowledged writes may be gone. Restart the clients.");
    } else if !expected.iter().any(AnyHeartbeat::is_clusters) {
        output::note("No heartbeat of the cluster was given: old disks would have been accepted.");
    }
    Ok(generation)
}

/// Whether the cluster has given no answer, as opposed to a refusal.
pub fn is_unavailable(failure: &Failure) -> bool {
    failure.client_error().is_some_and(may_pass)
}

/// Any member can run a recovery, but one that has data is sure to be in the cluster.
fn coordinator(seen: &[Sighting]) -> Result<&Sighting> {
    let holder = seen.iter().find(|it| it.has_clusters_data());
    let any = holder.or_else(|| seen.iter().find(|it| it.is_known()));
    any.ok_or_else(|| complaint(seen, &[], "no member has answered"))
}

/// Adds what the owner can do about a refusal.
fn explain(failure: Failure, seen: &[Sighting]) -> Failure {
    use Reason::{Forked, NoQuorum, Restored, RolledBack};
    if !matches!(failure.reason(), Some(RolledBack | Forked | Restored | NoQuorum)) {
        return failure;
    }
    let absent = seen.iter().filter(|it| !it.is_known() || it.obstacle().is_some());
    absent.fold(failure, |failure, it| failure.with_note(it.why_not_ready(&[]))).with_note(
        "Start every member on its newest disk, and try again. Only if that cannot be done, add \
         --accept-loss.",
    )
}

/// Waits for the members that can join the new generation now, and names the others.
async fn wait_for_those_present(members: &Members, deadline: Deadline) -> Result<()> {
    let seen = members.look().await?;
    let slots = best_informed(&seen).map_or(&[][..], Sighting::slots);
    let can_join = |it: &&Sighting| it.is_among(slots) && it.obstacle().is_none();
    let (present, absent): (Vec<_>, Vec<_>) = seen.iter().partition(can_join);
    for member in absent.iter().filter(|it| !it.is_ready()) {
        output::note(format_args!("Not waiting for {}", member.why_not_ready(slots)));
    }
    if let Some(member) = best_informed(&seen) {
        policy::note_lapse(member).await;
    }
    members.only(present).wait_until_ready_in(slots, deadline).await
}

/// A number that is higher for each loss, even if the disks show nothing of an earlier one.
fn clock() -> Result<u64> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH + CLOCK_ORIGIN).ok();
    let now = now.and_then(|now| u64::try_from(now.as_nanos()).ok());
    now.filter(|&now| now < MAX_CLOCK).ok_or_else(|| {
        Failure::other("this machine's clock is wrong, and positions go on from it after a loss")
    })
}
