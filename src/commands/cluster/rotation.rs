//! Rotating a running cluster's key. Each member gets the new key over its own client port, since
//! whoever has the old one can be a peer.

use std::collections::BTreeSet;
use std::time::Duration;

use lsm::KeyFile;
use sealstone_client::cluster::KeyStep;

use super::members::{Deadline, Members, complaint};
use super::sighting::{Sighting, at, may_pass};
use crate::failure::{Failure, Result};

/// How long the members may take to be ready, and how long a step is tried again.
const PATIENCE: Duration = Duration::from_secs(10);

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
    steps.await.map_err(|failure| {
        failure.with_note(
            "Keep both key files, and run the same command again. Until it has succeeded, start a \
             member with the new one as --key-file and the old one as --previous-key-file.",
        )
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
    let replicas = || seen.iter().filter_map(Sighting::replica);
    if replicas().map(|it| it.cluster).collect::<BTreeSet<_>>().len() > 1 {
        return Err(Failure::usage("--endpoint names members of different clusters"));
    }
    let is_in_all = |number| replicas().all(|it| it.slots.iter().any(|slot| slot.number == number));
    if replicas().count() < seen.len() || !replicas().all(|it| is_in_all(it.slot)) {
        return Err(Failure::usage("--endpoint names a member that has left the cluster"));
    }
    let mut slots = replicas().flat_map(|it| &it.slots);
    if let Some(slot) = slots.find(|slot| replicas().all(|it| it.slot != slot.number)) {
        return Err(Failure::usage(format_args!(
            "a rotation needs every member; add the one in slot {} to --endpoint, or remove it \
             from the cluster",
            slot.number
        )));
    }
    Ok(seen)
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
