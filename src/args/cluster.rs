//! The arguments of `cluster`.

use std::ffi::OsString;
use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use enclave::parse;

use super::help::Help;
use super::help::Shared::*;
use super::policy::PolicyCommand;
use super::records::KeyArgs;

/// This is the most that a member grants to a step of a recovery.
const LONGEST_STEP: Duration = Duration::from_secs(600);

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Make a cluster of the members at --endpoint; at most one holds a store, which is kept
    #[command(uses = [Server, Expect, Keyspace])]
    #[command(example = "cluster init --endpoint http://a:7700,http://b:7700,http://c:7700")]
    Init(InitArgs),
    /// Wait until each member at --endpoint is ready
    #[command(uses = [Server, Expect])]
    #[command(example = "cluster wait --endpoint http://a:7700,http://b:7700")]
    Wait(Patience),
    /// Show each shard, and its members' roles and health; this needs no quorum
    #[command(uses = [Server, Expect, Json])]
    #[command(example = "cluster status --endpoint http://a:7700,http://b:7700")]
    Status,
    /// Add a member
    #[command(uses = [Server, Expect])]
    #[command(example = "cluster add http://d:7700 --endpoint http://a:7700,http://b:7700")]
    Add {
        /// Its client URL, or its peer address HOST:PORT
        #[arg(value_parser = parse_member)]
        member: MemberName,
        #[command(flatten)]
        patience: Patience,
    },
    /// Remove a member, and wait until its shards have moved
    #[command(uses = [Server, Expect])]
    #[command(example = "cluster remove http://c:7700 --endpoint http://a:7700,http://b:7700")]
    Remove {
        /// Its client URL, its peer address HOST:PORT, or the number of its slot
        #[arg(value_parser = parse_member)]
        member: MemberName,
        #[command(flatten)]
        patience: Patience,
    },
    /// Have a shard start at this key, in the keyspace that --keyspace names
    #[command(uses = [Server, Expect, Keyspace])]
    #[command(example = "cluster split user/m --endpoint http://a:7700,http://b:7700")]
    Split {
        #[command(flatten)]
        key: KeyArgs,
        #[command(flatten)]
        patience: Patience,
    },
    /// Change how many copies each shard has, or the size at which one splits
    #[command(arg_required_else_help = true)]
    #[command(uses = [Server, Expect])]
    #[command(example = "cluster configure --copies 5 --endpoint http://a:7700,http://b:7700")]
    Configure(ShardArgs),
    /// Say which enclaves the members admit by themselves, after a restart
    #[command(subcommand, uses = [])]
    #[command(example = "cluster policy show --endpoint https://db:7700 --identity ca/owner")]
    Policy(PolicyCommand),
    /// Start a cluster again, after a majority of its members have stopped
    #[command(uses = [Server, Expect, Json])]
    #[command(
        example = "cluster recover --heartbeat-file seen --endpoint http://a:7700,http://b:7700"
    )]
    Recover(RecoverArgs),
}

#[derive(Args)]
pub struct InitArgs {
    /// Have a shard start at this key of --keyspace; may be repeated
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    pub split_at: Vec<OsString>,
    /// Those keys are given in hexadecimal
    #[arg(long, requires = "split_at")]
    pub hex: bool,
    #[command(flatten)]
    pub shards: ShardArgs,
    #[command(flatten)]
    pub patience: Patience,
}

#[derive(Args)]
pub struct ShardArgs {
    /// On how many members each shard is kept [at first: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=9))]
    pub copies: Option<u32>,
    /// A shard splits by itself at this size [at first: 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_split_size)]
    pub split_size: Option<u64>,
}

#[derive(Args)]
pub struct Patience {
    /// How long to wait for the members
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse::seconds)]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct RecoverArgs {
    /// Go on even if writes may be lost, or a heartbeat fails
    ///
    /// With --watch, this holds only at the start.
    #[arg(long)]
    pub accept_loss: bool,
    /// Keep running, and recover whenever the cluster has stopped
    ///
    /// The watcher takes a heartbeat each second, and recovers against the last.
    #[arg(long)]
    pub watch: bool,
    /// Serve the watcher's /metrics here, in plain HTTP
    #[arg(long, value_name = "ADDR", value_parser = parse::address, requires = "watch")]
    pub metrics_listen: Option<SocketAddr>,
    /// Also expect the heartbeat in this file, and keep the newest there
    #[arg(long, value_name = "FILE")]
    pub heartbeat_file: Option<PathBuf>,
    /// How long each step waits for silent members
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_step)]
    pub timeout: Duration,
}

/// The ways to name a member.
#[derive(Clone)]
pub enum MemberName {
    Url(String),
    PeerAddress(String),
    Slot(u64),
}

impl Display for MemberName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(text) | Self::PeerAddress(text) => f.write_str(text),
            Self::Slot(number) => write!(f, "slot {number}"),
        }
    }
}

fn parse_member(text: &str) -> Result<MemberName, &'static str> {
    let text = text.trim();
    if text.contains(|it: char| it == ',' || it.is_whitespace()) {
        Err("expected one member")
    } else if text.contains("://") {
        Ok(MemberName::Url(text.into()))
    } else if let Ok(number) = text.parse() {
        Ok(MemberName::Slot(number))
    } else if let Ok(address) = parse::peer_address(text) {
        Ok(MemberName::PeerAddress(address))
    } else {
        Err("expected a client URL such as https://HOST:PORT, or a peer address HOST:PORT")
    }
}

fn parse_step(text: &str) -> Result<Duration, &'static str> {
    let step = parse::seconds(text)?;
    (Duration::from_secs(1)..=LONGEST_STEP)
        .contains(&step)
        .then_some(step)
        .ok_or("expected 1 to 600 seconds")
}

fn parse_split_size(text: &str) -> Result<u64, &'static str> {
    Some(parse::size(text)? as u64)
        .filter(|bytes| *bytes >= 1 << 20)
        .ok_or("expected at least 1MiB")
}
