//! `cluster`: makes a cluster, looks at it, changes its members and its shards, and recovers it.
//!
//! These commands address each endpoint by itself, and every call has a time limit.

mod change;
mod init;
mod members;
mod policy;
mod recover;
mod report;
mod rotation;
mod shards;
mod sighting;
mod status;
mod watch;

use lsm::KeyFile;

use self::members::{Deadline, Members};
use super::heartbeats::Heartbeats;
use crate::args::{ClusterCommand, StoreArgs, argument_bytes};
use crate::failure::{Failure, Result};

pub fn run(store: &StoreArgs, command: ClusterCommand) -> Result<()> {
    let Some(list) = &store.endpoint else {
        return Err(Failure::usage("name the cluster's members with --endpoint URL,URL,..."));
    };
    let names_files = store.dir.is_some() || store.key_file.is_some() || store.sets_memory();
    let takes_keys = match &command {
        ClusterCommand::Init(args) => !args.split_at.is_empty(),
        other => matches!(other, ClusterCommand::Split { .. }),
    };
    let names_data = (store.keyspace.is_some() && !takes_keys)
        || store.durability.is_some()
        || store.freshness.is_some();
    if names_files || names_data || store.witness_timeout.is_some() {
        return Err(Failure::usage(
            "`cluster` takes --endpoint, --expect and the TLS options, and no other of the store's",
        ));
    }
    let keyspace = store.keyspace.as_deref().unwrap_or_default();
    with_members(list, store, async |members| dispatch(members, keyspace, command).await)
}

/// Rotates the key if the endpoints in `list` are a cluster's members, and says whether they are.
pub fn rotate_key(
    list: &str,
    store: &StoreArgs,
    new_key: impl FnOnce() -> Result<KeyFile>,
) -> Result<bool> {
    with_members(list, store, async |members| match members.are_one_server().await {
        true => Ok(false),
        false => rotation::rotate(members, new_key).await.map(|()| true),
    })
}

fn with_members<T>(
    list: &str,
    store: &StoreArgs,
    work: impl AsyncFnOnce(&Members) -> Result<T>,
) -> Result<T> {
    let options = store.tls.for_client(&store.endpoints())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime
        .map_err(Failure::other_error)?
        .block_on(async { work(&Members::new(list, options, store.expect.clone())?).await })
}

async fn dispatch(members: &Members, keyspace: &str, command: ClusterCommand) -> Result<()> {
    match command {
        ClusterCommand::Init(args) => init::init(members, keyspace, args).await,
        ClusterCommand::Wait(it) => {
            members.wait_until_ready(Deadline::after(it.timeout)).await?;
            members.check_expected().await
        }
        ClusterCommand::Status => status::status(members).await,
        ClusterCommand::Add { member, patience } => {
            change::add(members, &member, Deadline::after(patience.timeout)).await
        }
        ClusterCommand::Remove { member, patience } => {
            change::remove(members, &member, Deadline::after(patience.timeout)).await
        }
        ClusterCommand::Split { key, patience } => {
            let key = argument_bytes(key.key, key.hex)?;
            shards::split(members, keyspace, &key, Deadline::after(patience.timeout)).await
        }
        ClusterCommand::Configure(args) => shards::configure(members, &args).await,
        ClusterCommand::Policy(command) => policy::run(members, command).await,
        ClusterCommand::Recover(args) => {
            let held = Heartbeats::new(members.expected.clone(), args.heartbeat_file.clone());
            if args.watch {
                watch::watch(members, held, &args).await
            } else {
                recover::recover(members, held, &args).await
            }
        }
    }
}
