//! `cluster split` and `cluster configure`, and waiting for shards to move.

use std::time::Duration;

use sealstone_client::Reason;
use sealstone_client::cluster::{ConfigureRequest, Link, ListMembersResponse, Placement};

use super::members::{Deadline, Members, insider};
use crate::args::ShardArgs;
use crate::failure::{Failure, Result};
use crate::output::{self, Escaped};

const MAX_SHARDS: usize = 64;
const MAX_SHARDS_PER_MEMBER: usize = 16;
const MAX_KEY_LEN: usize = 1024;
const DEFAULT_COPIES: u32 = 3;
/// How long a change of settings is tried.
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn split(
    members: &Members,
    keyspace: &str,
    key: &[u8],
    deadline: Deadline,
) -> Result<()> {
    let seen = members.find_cluster(deadline).await?;
    let link = &insider(&seen)?.link;
    deadline.insist(link, async || link.split(keyspace, key).await).await?;
    output::note(format_args!("A shard starts at {}.", Escaped(key)));
    Ok(())
}

pub async fn configure(members: &Members, args: &ShardArgs) -> Result<()> {
    if args.copies.is_none() && args.split_size.is_none() {
        return Err(Failure::usage("name a setting to change: --copies or --split-size"));
    }
    let deadline = Deadline::after(PATIENCE);
    set(&insider(&members.find_cluster(deadline).await?)?.link, args, deadline).await?;
    output::note("The settings are changed. `cluster status` shows the shards as they follow.");
    Ok(())
}

async fn set(link: &Link, args: &ShardArgs, deadline: Deadline) -> Result<()> {
    let request = ConfigureRequest { copies: args.copies, split_bytes: args.split_size };
    deadline.insist(link, async || link.configure(request).await).await
}

/// Refuses first `keys` of shards that so many `members` could not hold.
pub fn check_room(keys: &[Vec<u8>], members: usize, args: &ShardArgs) -> Result<()> {
    let (shards, copies) =
        (keys.len() + 1, members.min(args.copies.unwrap_or(DEFAULT_COPIES) as usize));
    if shards > MAX_SHARDS || shards * copies > members * MAX_SHARDS_PER_MEMBER {
        return Err(Failure::usage(format_args!(
            "{shards} shards are too many; a cluster has up to {MAX_SHARDS}, and each member holds a \
             copy of up to {MAX_SHARDS_PER_MEMBER}"
        )));
    }
    if keys.iter().any(|key| key.len() > MAX_KEY_LEN) {
        return Err(Failure::usage(format_args!(
            "a shard's first key has up to {MAX_KEY_LEN} bytes"
        )));
    }
    Ok(())
}

/// Gives a new cluster its settings and its shards, and waits until each has its number of copies.
pub async fn lay_out(
    link: &Link,
    (keyspace, keys): (&str, &[Vec<u8>]),
    args: &ShardArgs,
    deadline: Deadline,
) -> Result<()> {
    if args.copies.is_some() || args.split_size.is_some() {
        set(link, args, deadline).await?;
    }
    for key in keys {
        let deadline = deadline.renewed();
        // A new shard is on its parent's members, which may be full until others have taken some.
        while let Err(failure) =
            deadline.insist(link, async || link.split(keyspace, key).await).await
        {
            if failure.reason() != Some(Reason::LimitExceeded)
                || !deadline.allows_another_try().await
            {
                return Err(failure);
            }
        }
    }
    let unplaced = |list: &ListMembersResponse| {
        let copies = list.entries.len().min(list.copies as usize);
        let is_placed = |shard: &&Placement| {
            shard.slots.len() == copies && shard.slots.iter().all(|it| it.votes && !it.joining)
        };
        list.shards.len() - list.shards.iter().filter(is_placed).count()
    };
    wait_for_moves(link, deadline, unplaced).await
}

/// Waits until no shard has a slot at `address`.
pub async fn wait_until_drained(link: &Link, address: &str, deadline: Deadline) -> Result<()> {
    let held = |list: &ListMembersResponse| {
        let is_held = |shard: &&Placement| {
            shard.slots.is_empty() || shard.slots.iter().any(|it| it.peer_address == address)
        };
        list.shards.iter().filter(is_held).count()
    };
    let advice =
        "The member is removed. Keep it running until `cluster status` shows it in no shard.";
    wait_for_moves(link, deadline, held).await.map_err(|failure| failure.with_note(advice))
}

/// Waits until no shard is `left` to move. The time runs anew whenever one has moved.
async fn wait_for_moves(
    link: &Link,
    deadline: Deadline,
    left: impl Fn(&ListMembersResponse) -> usize,
) -> Result<()> {
    let (mut fewest, mut deadline) = (usize::MAX, deadline);
    loop {
        let count = left(&deadline.insist(link, async || link.members().await).await?);
        if count == 0 {
            return Ok(());
        } else if count < fewest {
            (fewest, deadline) = (count, deadline.renewed());
        }
        if !deadline.allows_another_try().await {
            return Err(Failure::other(format_args!("{count} of the shards have yet to move")));
        }
    }
}
