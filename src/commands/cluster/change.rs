//! `cluster add` and `cluster remove`.

use sealstone_client::cluster::{Contents, Link, Slot};

use super::members::{Deadline, Members, insider};
use super::shards::wait_until_drained;
use super::sighting::{Sighting, at, may_pass};
use crate::args::MemberName;
use crate::failure::{Failure, Result};
use crate::output::{self, Escaped};

pub async fn add(members: &Members, name: &MemberName, deadline: Deadline) -> Result<()> {
    match name {
        MemberName::Url(url) => {
            add_and_wait(members, &members.other(url)?, deadline).await?;
            output::note(format_args!("Added {url}, which is ready."));
        }
        MemberName::PeerAddress(address) => {
            let seen = members.find_cluster(deadline).await?;
            add_slot(&insider(&seen)?.link, address, deadline).await?;
            output::note(format_args!("Added {address}, which votes once it has caught up."));
        }
        MemberName::Slot(_) => {
            return Err(Failure::usage("name a new member by its client URL or its peer address"));
        }
    }
    Ok(())
}

async fn add_and_wait(members: &Members, newcomers: &Members, deadline: Deadline) -> Result<()> {
    let seen = members.find_cluster(deadline).await?;
    let insider = insider(&seen)?;
    let mut slots = Vec::new();
    for newcomer in newcomers.wait_until_known(deadline).await? {
        check_newcomer(&newcomer, insider)?;
        let peer_address = newcomer.peer_address()?;
        add_slot(&insider.link, &peer_address, deadline).await?;
        slots.push(Slot { peer_address, ..Slot::default() });
    }
    let advice = "It has a slot, and votes once it is ready. `cluster remove` takes the slot away.";
    newcomers.wait_until_ready_in(&slots, deadline).await.map_err(|it| it.with_note(advice))
}

/// Has the member at `link` add a slot. Asking twice does no harm.
pub async fn add_slot(link: &Link, address: &str, deadline: Deadline) -> Result<()> {
    deadline.insist(link, async || link.add(address).await).await
}

pub async fn remove(members: &Members, name: &MemberName, deadline: Deadline) -> Result<()> {
    let seen = members.find_cluster(deadline).await?;
    let insider = insider(&seen)?;
    let slot = find_slot(members, insider, name).await?;
    // A member that is removed stops, so another is better placed to tell how that has ended.
    let stays = |it: &&Sighting| it.knows_leader() && !it.is_among(std::slice::from_ref(slot));
    let asked = seen.iter().find(stays).unwrap_or(insider);
    remove_slot(&asked.link, slot, deadline).await?;
    wait_until_drained(&asked.link, &slot.peer_address, deadline).await?;
    output::note(format_args!(
        "Removed slot {}, at {}. That member still has the key; to shut it out, rotate the key.",
        slot.number,
        Escaped(slot.peer_address.as_bytes())
    ));
    Ok(())
}

async fn remove_slot(link: &Link, slot: &Slot, deadline: Deadline) -> Result<()> {
    loop {
        let Err(error) = link.remove(&slot.peer_address).await else { return Ok(()) };
        // A try that has failed may still have taken effect.
        let now = Sighting::of(link.clone()).await;
        if now.replica().is_some() && now.slots().iter().all(|it| it.number != slot.number) {
            return Ok(());
        }
        if !may_pass(&error) {
            return Err(at(link, error));
        }
        if !deadline.allows_another_try().await {
            let advice = "The member may still be removed; `cluster status` shows whether it is.";
            return Err(at(link, error).with_note(advice));
        }
    }
}

fn check_newcomer(newcomer: &Sighting, insider: &Sighting) -> Result<()> {
    newcomer.check_usable()?;
    check_same_cluster(newcomer, insider)?;
    if newcomer.holds(Contents::Store) {
        return Err(Failure::other(format_args!(
            "{} holds a store of its own; start it on an empty directory",
            newcomer.url()
        )));
    }
    Ok(())
}

fn check_same_cluster(named: &Sighting, insider: &Sighting) -> Result<()> {
    if named.replica().zip(insider.replica()).is_some_and(|(a, b)| a.cluster != b.cluster) {
        return Err(Failure::other(format_args!("{} is in another cluster", named.url())));
    }
    Ok(())
}

async fn find_slot<'a>(
    members: &Members,
    insider: &'a Sighting,
    name: &MemberName,
) -> Result<&'a Slot> {
    let mut slots = insider.slots().iter();
    let slot = match name {
        MemberName::Slot(number) => slots.find(|slot| slot.number == *number),
        MemberName::PeerAddress(address) => slots.find(|slot| slot.peer_address == *address),
        MemberName::Url(url) => {
            let seen = members.other(url)?.look().await?;
            let named = seen.first().ok_or_else(|| Failure::usage("no member was named"))?;
            check_same_cluster(named, insider)?;
            let address = named.peer_address().map_err(|failure| {
                failure.with_note("Name it by its slot or its peer address, from `cluster status`.")
            })?;
            slots.find(|slot| slot.peer_address == address)
        }
    };
    slot.ok_or_else(|| {
        Failure::usage(format_args!("{name} is not in the cluster; `cluster status` lists who is"))
    })
}
