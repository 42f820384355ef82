//! The arguments of the commands that back up, restore and salvage.

use std::num::NonZero;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use lsm::Heartbeat;

use super::heartbeat::parse_heartbeat;
use super::help::Help;
use super::help::Shared::*;

#[derive(Args)]
#[command(subcommand_negates_reqs = true)]
pub struct BackupArgs {
    #[command(subcommand)]
    pub command: Option<BackupCommand>,
    /// The directory, or s3://BUCKET/PREFIX, that holds this store's backups
    #[arg(long, value_name = "DIR", required = true)]
    pub to: Option<PathBuf>,
    /// Verify all of the new backup, and then remove all but this many
    #[arg(long, value_name = "N")]
    pub keep: Option<NonZero<usize>>,
}

#[derive(Subcommand)]
pub enum BackupCommand {
    /// Print each backup's number, state and size, and with --key-file its heartbeat
    #[command(uses = [Key, Cache, Json], example = "backup list --to backups --key-file key")]
    List(ListArgs),
    /// Remove old backups, and what unfinished ones have left; this needs no free space
    #[command(uses = [Key, Cache, Json])]
    #[command(example = "backup prune --to backups --keep 3 --key-file key")]
    Prune(PruneArgs),
}

#[derive(Args)]
pub struct BackupChoice {
    /// Where the backups are
    ///
    /// This is a directory, s3://BUCKET/PREFIX, or a file of `etcdctl snapshot save`.
    #[arg(long, value_name = "DIR|FILE")]
    pub from: PathBuf,
    /// Which backup [default: the newest that has finished]
    #[arg(long, value_name = "N")]
    pub number: Option<u64>,
}

#[derive(Args)]
pub struct RestoreArgs {
    #[command(flatten)]
    pub backup: BackupChoice,
    /// Replace a store that has witnesses, naming the heartbeat they hold
    #[arg(long, value_name = "HEARTBEAT", value_parser = parse_heartbeat)]
    pub accept_loss: Option<Heartbeat>,
    #[command(flatten)]
    pub manner: RestoreManner,
}

/// The options that `restore` and `unseal --restore` share.
#[derive(Args)]
pub struct RestoreManner {
    /// The store's key at the time of the backup [default: --key-file]
    #[arg(long, value_name = "FILE")]
    pub backup_key_file: Option<PathBuf>,
    /// Replace the store that is there, and lose what it holds
    #[arg(long)]
    pub replace: bool,
    /// Make another store, and leave the first one's witnesses alone
    #[arg(long, conflicts_with = "accept_loss")]
    pub as_new: bool,
    /// Where to join a cluster's shards, which takes twice their size [default: the temporary directory]
    #[arg(long, hide_short_help = true, value_name = "DIR")]
    pub scratch: Option<PathBuf>,
}

#[derive(Args)]
pub struct ListArgs {
    /// The directory, or s3://BUCKET/PREFIX, that holds the backups
    #[arg(long, visible_alias = "from", value_name = "DIR")]
    pub to: PathBuf,
}

#[derive(Args)]
pub struct PruneArgs {
    /// The directory, or s3://BUCKET/PREFIX, that holds the backups
    #[arg(long, visible_alias = "from", value_name = "DIR")]
    pub to: PathBuf,
    /// Remove all but this many [default: keep all]
    ///
    /// With --key-file, none is removed until one of those that stay is verified.
    #[arg(long, value_name = "N")]
    pub keep: Option<NonZero<usize>>,
}

#[derive(Args)]
pub struct SalvageArgs {
    /// Where to make the new store
    #[arg(long, value_name = "DIR")]
    pub to: PathBuf,
    /// Its key; needed if the store has witnesses [default: --key-file]
    #[arg(long, value_name = "FILE")]
    pub new_key_file: Option<PathBuf>,
}
