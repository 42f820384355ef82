//! What one member's disk can offer a recovery.

use crate::disk::Disk;
use crate::heartbeat;
use crate::log::Outline;
use crate::message::{History, Superseded};
use crate::state::{Change, Mismatch, ReplicaId};
use crate::store::Prefix;

/// The most complete history on `disk`, held to the owner's `heartbeats`, and the log that has
/// its end.
pub(crate) fn best_history<'a>(
    disk: &'a Disk,
    heartbeats: &[String],
) -> Option<(History, Option<&'a Outline>)> {
    let prefix = disk.prefix()?;
    let logs = disk.logs().filter(|log| continues(log, prefix));
    let log = logs.max_by_key(|log| log.at(log.last).unwrap_or_default().rank());
    // A part of an entry is no history that others could follow.
    if log.is_none() && prefix.applied < prefix.begun {
        return None;
    }
    let mut history = History {
        state: (*prefix.state).clone(),
        last: log.map_or(prefix.begun, |log| log.last),
        stored: prefix.point(),
        position: prefix.position,
        next: prefix.next,
        earlier: Vec::new(),
        mismatch: None,
        expected_generation: 0,
    };
    for (point, change) in log.into_iter().flat_map(|log| log.events_after(prefix.begun)) {
        if let Some(change) = change {
            // A leader proposes a change only once all before it are committed. A recovery does
            // not know that much when it begins a generation.
            if !matches!(change, Change::Begin(_)) {
                history.earlier.clear();
            }
            let membership = history.state.membership.clone();
            history.earlier.push(Superseded { membership, until: point.index });
        }
        if let Some(state) = history.state.after(point, change, prefix.rules) {
            history.state = state;
        }
    }
    let (own, earlier): (Vec<_>, Vec<_>) =
        heartbeats.iter().partition(|token| heartbeat::is_cluster_heartbeat(token));
    let group = prefix.state.charter.group;
    let open = |token: &String| prefix.open(token).map(|mut points| points.remove(&group));
    let points: Result<Vec<_>, _> =
        own.into_iter().map(open).filter_map(Result::transpose).collect();
    let numbers = points.iter().flatten().map(|point| point.generation.number);
    history.expected_generation = numbers.max().unwrap_or(0);
    let check = |point| heartbeat::check(point, &history.state, history.last, prefix.rules);
    let verdict = points.and_then(|points| points.into_iter().try_for_each(check));
    let mismatches = earlier.iter().map(|token| prefix.check_earlier(token)).chain([verdict]);
    // One that is no heartbeat of this cluster comes first, as no accepted loss passes over that.
    let is_authentic = |it: &Mismatch| !matches!(it, Mismatch::Invalid | Mismatch::Foreign);
    history.mismatch = mismatches.filter_map(Result::err).min_by_key(is_authentic).map(i32::from);
    Some((history, log))
}

/// The replicas for which `disk` can vouch: whatever one of them has acknowledged, and was
/// committed, is in the disk's best history, if it `has_history` at all.
pub(crate) fn vouched_for(disk: &Disk, has_history: bool) -> Vec<ReplicaId> {
    let stored = disk.prefix().map(|prefix| (prefix.applied, prefix.state.generation().number));
    let is_accounted_for = |log: &Outline| match stored {
        _ if log.is_damaged => false,
        Some((applied, generation)) => {
            log.base <= applied || log.owner.generation.number < generation
        }
        None => false,
    };
    // A replica may have acknowledged a snapshot and no entry, so a disk without a store vouches
    // for none, unless it has never had one.
    match (has_history && disk.logs().all(is_accounted_for)) || disk.is_unborn() {
        true => disk.logs().map(|log| log.owner.replica).collect(),
        false => Vec::new(),
    }
}

/// Whether `log` has the store's last entry, and all that the store lacks of it.
fn continues(log: &Outline, prefix: &Prefix) -> bool {
    !log.is_damaged && log.base <= prefix.applied && log.at(prefix.begun) == Some(prefix.point())
}
