//! Rotating a running cluster's key. Each member gets the new key over its own client port, since
//! whoever has the old one can be a peer.

use std::collections::BTreeSet;
use std::time::Duration;

use lsm::KeyFile;
use sealstone_client::Reason;
use sealstone_client::cluster::{KeyStep, Replica};

use super::members::{Deadline, Members, complaint};
use super::sighting::{Sighting, at, may_pass};
use crate::failure::{Failure, Result};

/// How long the members may take to be ready, and how long a step is tried again.
const PATIENCE: Duration = Duration::from_secs(10);
const HAS_LEFT: &str = "--endpoint names a member that has left the cluster";

/// Moves all members to the key that `new_key` gives, which is called only once they are ready.
pub async fn rotate(members: &Members, new_key: impl FnOnce() -> Result<KeyFile>) -> Result<()> {
    let seen = whole_cluster(members).await?;
    let key = new_key()?.to_text();
    let steps = async {
        take_step(&seen, KeyStep::Accept, &key).await?;
        take_step(&seen, KeyStep::Use, &key).await?;
        // A member that has been added meanwhile would be cut off.
        take_step(&whole_cluster(members).await?, KeyStep::Forget, &key).await
    };
    steps.await.map_err(|failure| match failure.reason() {
        // No member takes a step for anyone but the owner.
        Some(Reason::PermissionDenied) => failure,
        _ => failure.with_note(
            "Keep both key files, and run the same command again. Until it has succeeded, start a \
             member with the new one as --key-file and the old one as --previous-key-file.",
        ),
    })
}

/// Fails unless the members are ready, and fill every slot of one cluster.
async fn whole_cluster(members: &Members) -> Result<Vec<Sighting>> {
    let is_ready = |seen: &[Sighting]| seen.iter().all(Sighting::is_ready);
    let seen = members.look_until(Deadline::after(PATIENCE), is_ready).await?;
    if !is_ready(&seen) {
        let late = seen.iter().filter(|it| !it.is_ready());
        let slots = seen.iter().map(Sighting::slots).max_by_key(|slots| slots.len());
        return Err(complaint(late, slots.unwrap_or(&[]), "a rotation needs every member ready"));
    }
    // A member that has missed its own removal still says that it is ready. It has no quorum for a
    // fresh read, and after one, each of the others knows all slots.
    for member in &seen {
        members.only([member]).check_quorum().await?;
    }
    let seen = members.look().await?;
    let replicas: Option<Vec<_>> = seen.iter().map(Sighting::replica).collect();
    check_slots(&replicas.ok_or_else(|| Failure::usage(HAS_LEFT))?)?;
    Ok(seen)
}

/// Fails unless there is one replica for each slot. That also refuses a removed member that lies,
/// provided that all true members are named too.
fn check_slots(replicas: &[&Replica]) -> Result<()> {
    if replicas.iter().map(|it| it.cluster).collect::<BTreeSet<_>>().len() > 1 {
        return Err(Failure::usage("--endpoint names members of different clusters"));
    }
    let generations: BTreeSet<_> = replicas.iter().map(|it| it.generation).collect();
    let taken: BTreeSet<_> = replicas.iter().map(|it| it.slot).collect();
    let lists_all = |it: &&Replica| taken.is_subset(&it.slots.iter().map(|it| it.number).collect());
    if generations.len() > 1 || !replicas.iter().all(lists_all) {
        return Err(Failure::usage(HAS_LEFT));
    }
    if taken.len() < replicas.len() {
        return Err(Failure::usage(
            "two endpoints claim one slot; name each member once, and none that has been removed",
        ));
    }
    match replicas.iter().flat_map(|it| &it.slots).find(|slot| !taken.contains(&slot.number)) {
        Some(slot) => Err(Failure::usage(format_args!(
            "a rotation needs every member; add the one in slot {} to --endpoint, or remove it \
             from the cluster",
            slot.number
        ))),
        None => Ok(()),
    }
}

/// One member at a time takes the step, so that a majority is never held up by a flush.
async fn take_step(members: &[Sighting], step: KeyStep, key: &str) -> Result<()> {
    for Sighting { link, .. } in members {
        let deadline = Deadline::after(PATIENCE);
        while let Err(error) = link.step_key(step, key).await {
            if !may_pass(&error) || !deadline.allows_another_try().await {
                return Err(at(link, error));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use sealstone_client::cluster::Slot;

    use super::*;

    fn replica(slot: u64, slots: &[u64]) -> Replica {
        let slots = slots.iter().map(|&number| Slot { number, ..Slot::default() }).collect();
        Replica { slot, slots, ..Replica::default() }
    }

    #[test]
    fn a_removed_member_is_refused_beside_the_true_ones_whatever_it_says() {
        let [a, b] = [1, 2].map(|slot| replica(slot, &[1, 2]));
        assert!(check_slots(&[&a, &b]).is_ok());
        for (removed, words) in [
            (replica(3, &[1, 2, 3]), "has left"),
            (replica(3, &[1, 2]), "has left"),
            (replica(1, &[1, 2]), "claim one slot"),
            (Replica { generation: 7, ..a.clone() }, "has left"),
            (Replica { cluster: 7, ..a.clone() }, "different clusters"),
        ] {
            assert!(check_slots(&[&a, &b, &removed]).unwrap_err().message.contains(words));
        }
        assert!(check_slots(&[&a]).unwrap_err().message.contains("slot 2"));
    }
}
