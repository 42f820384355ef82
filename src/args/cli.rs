//! The list of commands.

use std::env;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand};
use lsm::Heartbeat;

use super::backup::{BackupArgs, BackupChoice, RestoreArgs, SalvageArgs};
use super::clients::{AccessCommand, CaCommand};
use super::cluster::ClusterCommand;
use super::heartbeat::{AnyHeartbeat, parse_heartbeat};
use super::policy::CollateralArgs;
use super::records::{KeyArgs, PutArgs, ScanArgs};
use super::serve::ServeArgs;
use super::store::{CreationArgs, StoreArgs};
use super::unseal::UnsealArgs;
use super::witnesses::{WitnessArgs, WitnessCommand};

const EXIT_STATUS: &str = "Exit status: 0 done, 1 key not found, 2 bad usage or input, \
    3 tampered,\n4 rolled back, forked or fenced, 5 wrong key, 6 anything else.";

/// A key-value store for data on a machine that its owner does not trust.
///
/// With no command, it runs a development server on loopback.
#[derive(Parser)]
#[command(version, after_help = EXIT_STATUS)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub store: StoreArgs,
}

impl Cli {
    /// Parses the process's arguments, or exits.
    pub fn read() -> Self {
        let cli = Self::parse();
        // An option after the command's name silently replaces the same one before it.
        if given_heartbeats().iter().any(|it| Some(it) != cli.store.expect.as_ref()) {
            let message = "--expect is given twice, with different heartbeats; give the newer";
            Self::command().error(ErrorKind::ArgumentConflict, message).exit();
        }
        cli
    }
}

/// Every heartbeat that follows an `--expect`, read from the raw arguments as `clap` keeps only one.
fn given_heartbeats() -> Vec<AnyHeartbeat> {
    let words = env::args_os().take_while(|word| word != "--");
    let words: Vec<_> = words.map(|word| word.to_string_lossy().into_owned()).collect();
    let values = words.iter().zip(words.iter().skip(1)).filter_map(|(before, word)| {
        if before == "--expect" { Some(word.as_str()) } else { word.strip_prefix("--expect=") }
    });
    values.filter_map(|value| AnyHeartbeat::parse(value).ok()).collect()
}

#[derive(Subcommand)]
pub enum Command {
    /// Make a new key file
    Keygen {
        /// Where to write it; never overwritten
        file: PathBuf,
        #[command(flatten)]
        witnesses: WitnessArgs,
    },
    /// Create an empty store
    Init(CreationArgs),
    /// Store a value under a key
    Put(PutArgs),
    /// Print a key's value
    Get {
        #[command(flatten)]
        key: KeyArgs,
        /// Print exactly the value's bytes, with no newline added
        #[arg(long)]
        raw: bool,
    },
    /// Remove a key, if it is there
    Delete(KeyArgs),
    /// List keys and values in key order
    Scan(ScanArgs),
    /// Load JSON Lines, or the output of RocksDB's `ldb dump --hex`, or a snapshot of etcd
    Import {
        /// The file to read, or - for standard input
        #[arg(required_unless_present = "etcd_snapshot")]
        file: Option<PathBuf>,
        /// Load what `etcdctl snapshot save` wrote from etcd, for etcd's API
        #[arg(long, value_name = "FILE", conflicts_with = "file")]
        etcd_snapshot: Option<PathBuf>,
    },
    /// Print every record as JSON Lines, in key order
    Export,
    /// Print a token with which --expect refuses any older state of the store
    Heartbeat,
    /// Read and authenticate every byte of the store
    Verify,
    /// Merge all tables, freeing the space of deleted and overwritten values
    Compact {
        /// Rewrite every table, so that none is left whose key an earlier root key can reveal
        #[arg(long)]
        rekey: bool,
    },
    /// Change the root key; this takes a moment however large the store is
    RotateKey {
        /// The new key file; made if it does not exist
        #[arg(long, value_name = "FILE")]
        new_key_file: PathBuf,
    },
    /// Add a backup, copying only what is not there yet, or prune old ones
    Backup(BackupArgs),
    /// Check a backup, and print the heartbeat that covers it
    VerifyBackup(BackupChoice),
    /// Make the store from a backup
    Restore(Box<RestoreArgs>),
    /// Copy what still authenticates of a damaged store into a new one
    Salvage(SalvageArgs),
    /// Print sizes and counters
    Stats,
    /// Create, drop or list named keyspaces
    #[command(subcommand)]
    Keyspace(KeyspaceCommand),
    /// Look at a store's witnesses, or give it new ones
    #[command(subcommand)]
    Witness(WitnessCommand),
    /// Go on with a store that has lost data, which its witnesses would refuse
    AcceptLoss {
        /// The heartbeat to give up, as `witness status` prints it
        #[arg(value_parser = parse_heartbeat)]
        heartbeat: Heartbeat,
    },
    /// Serve a store over gRPC
    Serve(Box<ServeArgs>),
    /// Make a cluster of servers, look at it, change its members, or recover it
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// Attest a sealed server, and send it the key
    Unseal(Box<UnsealArgs>),
    /// On its host, fetch Intel's collateral for the sealed member at --endpoint
    Collateral(CollateralArgs),
    /// Make the owner's CAs, and certificates for clients
    #[command(subcommand)]
    Ca(CaCommand),
    /// Print the measurement of a signed build
    Measurement {
        /// The build's sealstone.sig
        file: PathBuf,
    },
    /// Grant, revoke or list the rights of a server's clients
    #[command(subcommand)]
    Access(AccessCommand),
    /// Measure this machine or enclave, with a throw-away store inside --dir
    Bench(BenchArgs),
}

#[derive(Args)]
pub struct BenchArgs {
    /// Records to load
    #[arg(long, default_value_t = 1_000_000)]
    pub records: u64,
    /// Bytes in a value
    #[arg(long, default_value_t = 1024)]
    pub value_size: usize,
    /// Seconds for each workload
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..))]
    pub seconds: u64,
    /// What to run after the load, such as r100,r80w20,ycsb-a [default: a standard set]
    #[arg(long, value_delimiter = ',')]
    pub workloads: Vec<workload::Workload>,
    #[command(flatten)]
    pub creation: CreationArgs,
}

#[derive(Subcommand)]
pub enum KeyspaceCommand {
    /// Add a keyspace, unless it exists
    Create {
        /// Its name
        name: String,
    },
    /// Remove a keyspace and every key in it
    Drop {
        /// Its name
        name: String,
    },
    /// Print the name of every keyspace
    List,
}
