//! `cluster init`: founds a cluster on one member, adds the others, and makes the shards.
//!
//! It changes nothing until it has seen every member. It keeps no state of its own: a later run
//! finds the cluster, and adds what is missing.

use std::collections::BTreeSet;

use sealstone_client::Reason;
use sealstone_client::cluster::{Contents, Link};

use super::change::add_slot;
use super::members::{Deadline, Members, best_informed};
use super::shards::{check_room, lay_out};
use super::sighting::{Sighting, at};
use crate::args::{InitArgs, argument_bytes};
use crate::failure::{Failure, Result, Status};
use crate::output::{self, Escaped};

pub async fn init(members: &Members, keyspace: &str, args: InitArgs) -> Result<()> {
    let InitArgs { split_at, hex, shards, patience } = args;
    let keys = split_at.into_iter().map(|key| argument_bytes(key, hex));
    let keys = Vec::from_iter(keys.collect::<Result<BTreeSet<_>>>()?);
    let deadline = Deadline::after(patience.timeout);
    let seen = members.wait_until_known(deadline).await.map_err(unchanged)?;
    check_room(&keys, seen.len(), &shards).map_err(unchanged)?;
    check(&seen).map_err(unchanged)?;
    let founder = if seen.iter().any(Sighting::has_clusters_data) {
        find_cluster(members, &seen).await.map_err(unchanged)?
    } else {
        found(members, &seen).await?
    };
    let finish = async {
        for member in seen.iter().filter(|it| it.url() != founder.url()) {
            add_slot(&founder, &member.peer_address()?, deadline).await?;
        }
        members.wait_until_ready(deadline).await?;
        lay_out(&founder, (keyspace, &keys), &shards, deadline).await?;
        members.wait_until_ready(deadline.renewed()).await
    };
    let advice = "The cluster exists. Run the same command again to finish it.";
    finish.await.map_err(|failure| failure.with_note(advice))?;
    output::note(match seen.len() {
        1 => "The member is ready. Alone, it needs `cluster recover` after each restart.".into(),
        2 => "Both members are ready. A restart of either needs `cluster recover`.".into(),
        count => format!("All {count} members are ready."),
    });
    Ok(())
}

fn unchanged(failure: Failure) -> Failure {
    failure.with_note("Nothing was changed.")
}

fn check(seen: &[Sighting]) -> Result<()> {
    for (count, member) in seen.iter().enumerate() {
        member.check_usable()?;
        seen.iter().take(count).try_for_each(|earlier| check_pair(earlier, member))?;
    }
    Ok(())
}

fn check_pair(one: &Sighting, other: &Sighting) -> Result<()> {
    let both = format!("{} and {}", one.url(), other.url());
    if one.member()?.process == other.member()?.process {
        return Err(Failure::usage(format_args!("{both} are the same member")));
    }
    let address = one.peer_address()?;
    if address == other.peer_address()? {
        return Err(Failure::usage(format_args!(
            "{both} have the same peer address, {}",
            Escaped(address.as_bytes())
        )));
    }
    if one.replica().zip(other.replica()).is_some_and(|(a, b)| a.cluster != b.cluster) {
        return Err(Failure::other(format_args!("{both} are members of different clusters")));
    }
    let has_data = |it: &Sighting| it.holds(Contents::Store) || it.has_clusters_data();
    if [one, other].iter().any(|it| it.holds(Contents::Store)) && has_data(one) && has_data(other) {
        return Err(Failure::other(format_args!(
            "{both} each hold a store, and a cluster keeps only one; start all but one member on \
             an empty directory"
        )));
    }
    Ok(())
}

/// Makes a cluster of the member that holds a store, or else of the first.
async fn found(members: &Members, seen: &[Sighting]) -> Result<Link> {
    let holder = seen.iter().find(|it| it.holds(Contents::Store));
    if members.expected.as_ref().is_some_and(|it| holder.is_none() || it.is_clusters()) {
        let message = "no member holds the store that the heartbeat is from; was it wiped?";
        return Err(unchanged(Failure::new(Status::NotFresh, message)));
    }
    let founder = holder.or(seen.first()).ok_or_else(|| Failure::usage("no member was named"))?;
    let budgets = seen.iter().flat_map(Sighting::member).map(|it| it.most_operations);
    let link = &founder.link;
    let founded = link.found(&founder.peer_address()?, budgets.min().unwrap_or(0)).await;
    founded.map_err(|error| at(link, error))?;
    members.only([founder]).check_expected().await.map_err(|failure| {
        failure.with_note("That member is now a cluster of one, and no other was added to it.")
    })?;
    let store = if holder.is_some() { "its store" } else { "an empty store" };
    output::note(format_args!("Founded a cluster on {}, with {store}.", founder.url()));
    Ok(link.clone())
}

/// Finds a member of the cluster that an earlier run has founded, if that is still running.
async fn find_cluster(members: &Members, seen: &[Sighting]) -> Result<Link> {
    let stopped = || {
        Failure::other(
            "these members hold a cluster that has stopped; `cluster recover` starts it again",
        )
    };
    let holders = members.only(seen.iter().filter(|it| it.has_clusters_data()));
    match holders.check_quorum().await {
        Err(failure) if failure.reason() == Some(Reason::NoQuorum) => return Err(stopped()),
        outcome => outcome?,
    };
    // Some of them may have rejoined meanwhile.
    let holders = holders.look().await?;
    check(&holders)?;
    let member = best_informed(&holders).ok_or_else(stopped)?;
    match holders.iter().find(|it| !it.is_among(member.slots())) {
        None => Ok(member.link.clone()),
        Some(stranger) => Err(Failure::other(format_args!(
            "{} holds a cluster's data, but is not in the cluster of {}; they may be different \
             clusters. If it was removed from this one, `cluster add` takes it back",
            stranger.url(),
            member.url()
        ))),
    }
}
