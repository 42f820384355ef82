//! What can be typed. The comments on the items here are the text of `--help`.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use lsm::{Compression, Heartbeat, Suite};

use crate::commands::{
    AccessCommand, BackupArgs, BackupChoice, CaCommand, RestoreArgs, SalvageArgs, ServeArgs,
    UnsealArgs,
};
use crate::size;
use crate::tls::TlsArgs;
use crate::witnesses::WitnessArgs;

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

fn given_heartbeats() -> Vec<Heartbeat> {
    let words = env::args_os().take_while(|word| word != "--");
    let words: Vec<_> = words.map(|word| word.to_string_lossy().into_owned()).collect();
    let values = words.iter().zip(words.iter().skip(1)).filter_map(|(before, word)| {
        if before == "--expect" { Some(word.as_str()) } else { word.strip_prefix("--expect=") }
    });
    values.filter_map(|value| parse_heartbeat(value).ok()).collect()
}

// Which store a command works on, and how. These go before or after the command's name.
#[derive(Args, Clone)]
#[command(next_help_heading = "Store")]
pub struct StoreArgs {
    /// The store's directory, or s3://BUCKET/PREFIX
    #[arg(long, global = true)]
    pub dir: Option<PathBuf>,
    /// The store's key, made by `keygen`
    #[arg(long, global = true, value_name = "FILE")]
    pub key_file: Option<PathBuf>,
    /// A server to use in place of a directory: https://HOST:PORT, or http:// without TLS
    #[arg(long, global = true, value_name = "URL")]
    pub endpoint: Option<String>,
    /// Refuse the store unless its history includes this heartbeat
    #[arg(long, global = true, value_name = "HEARTBEAT", value_parser = parse_heartbeat)]
    pub expect: Option<Heartbeat>,
    /// The keyspace to read or write [default: default]
    #[arg(long, global = true, value_name = "NAME")]
    pub keyspace: Option<String>,
    /// When a write counts as done [default: stable with witnesses, or else synced]
    #[arg(long, global = true, value_name = "LEVEL")]
    pub durability: Option<Durability>,
    /// What a read is checked against [default: fresh with witnesses, or else local]
    #[arg(long, global = true, value_name = "LEVEL")]
    pub freshness: Option<Freshness>,
    /// How long to try to reach the witnesses [default: 5]
    #[arg(long, global = true, value_name = "SECONDS", value_parser = parse_seconds)]
    pub witness_timeout: Option<Duration>,
    /// Trusted memory for the engine [default: 256MiB]
    #[arg(long, global = true, value_name = "SIZE", value_parser = size::parse)]
    pub memory_budget: Option<usize>,
    /// A scratch file to map for sealed data that need not be in trusted memory
    #[arg(long, global = true, value_name = "FILE")]
    pub host_memory: Option<PathBuf>,
    /// The size of that file [default: 1GiB]
    #[arg(long, global = true, value_name = "SIZE", value_parser = size::parse)]
    pub host_memory_size: Option<usize>,
    /// Where to cache what is read from S3 [default: the temporary directory]
    #[arg(long, global = true, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// The size of that cache [default: 1GiB]
    #[arg(long, global = true, value_name = "SIZE", value_parser = size::parse)]
    pub cache_size: Option<usize>,
    #[command(flatten)]
    pub tls: TlsArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Durability {
    /// Once it is on the disk
    Synced,
    /// Once the witnesses cover it
    Stable,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Freshness {
    /// Nothing but the server's own state
    Local,
    /// The witnesses
    Fresh,
}

impl StoreArgs {
    pub fn sets_memory(&self) -> bool {
        self.memory_budget.or(self.host_memory_size).is_some() || self.host_memory.is_some()
    }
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
    /// Load JSON Lines, or the output of RocksDB's `ldb dump --hex`
    Import {
        /// The file to read, or - for standard input
        file: PathBuf,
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
    Serve(ServeArgs),
    /// Attest a sealed server, and send it the key
    Unseal(Box<UnsealArgs>),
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

#[derive(Args)]
pub struct CreationArgs {
    /// fast, or tweezer to add an HMAC to every record; fixed at creation [default: fast]
    #[arg(long)]
    pub suite: Option<Suite>,
    /// none or lz4; with lz4, file sizes reveal how well the data compresses [default: none]
    #[arg(long)]
    pub compression: Option<Compression>,
}

#[derive(Args)]
pub struct KeyArgs {
    /// The key; put -- before one that starts with a dash
    #[arg(allow_negative_numbers = true)]
    pub key: OsString,
    /// Keys and values are given and printed in hexadecimal
    #[arg(long)]
    pub hex: bool,
}

#[derive(Args)]
pub struct PutArgs {
    #[command(flatten)]
    pub key: KeyArgs,
    /// The value
    #[arg(allow_negative_numbers = true, required_unless_present = "value_file")]
    pub value: Option<OsString>,
    /// Take the value's bytes from a file, or from standard input with -
    #[arg(long, value_name = "FILE", conflicts_with = "value")]
    pub value_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct ScanArgs {
    /// Only keys that start with this
    #[arg(long)]
    pub prefix: Option<OsString>,
    /// From the last key to the first
    #[arg(long)]
    pub reverse: bool,
    /// At most this many records
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// The prefix is given, and keys and values are printed, in hexadecimal
    #[arg(long)]
    pub hex: bool,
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

#[derive(Subcommand)]
pub enum WitnessCommand {
    /// Print what each witness of --key-file holds
    Status,
    /// Enroll a store with witnesses, or replace its witnesses; writes a new key file
    Set {
        /// Where to write the key file that opens the store from now on
        #[arg(long, value_name = "FILE")]
        new_key_file: PathBuf,
        /// Do not ask the old witnesses, as most are lost for good; a rollback then goes unseen
        #[arg(long)]
        abandon_old: bool,
        #[command(flatten)]
        witnesses: WitnessArgs,
    },
}

pub fn parse_heartbeat(text: &str) -> Result<Heartbeat, lsm::Error> {
    text.trim().parse()
}

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds")
}
