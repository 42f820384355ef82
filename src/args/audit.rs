//! The arguments of `audit`.

use std::ffi::OsString;
use std::time::{SystemTime, UNIX_EPOCH};

use clap::{ArgGroup, Args, Subcommand, ValueEnum};

use super::help::{Help, Shared::*};

#[derive(Subcommand)]
pub enum AuditCommand {
    /// Print the entries, oldest first: time, who, action, keyspace, keys, result and detail
    #[command(uses = [Store, Keyspace, Json], example = "audit list --client billing --since 2h --follow")]
    #[command(brief = [
        "follow", "client", "action", "prefix", "result", "since", "until", "keyspace", "json",
        "endpoint", "identity",
    ])]
    List(AuditListArgs),
    /// Record the writes to --keyspace, or else to every keyspace
    #[command(uses = [Store, Keyspace], example = "audit enable --keyspace secrets --prefix prod/ --reads")]
    #[command(brief = ["reads", "prefix", "keyspace", "endpoint", "identity", "dir", "key-file"])]
    Enable {
        /// Record their reads too
        #[arg(long)]
        reads: bool,
        /// Only those of keys that start with this
        #[arg(long)]
        prefix: Option<OsString>,
    },
    /// Undo the `enable` that had this --keyspace and --prefix; only the owner may
    #[command(uses = [Store, Keyspace], example = "audit disable --keyspace secrets --prefix prod/")]
    #[command(brief = ["prefix", "keyspace", "endpoint", "identity", "dir", "key-file"])]
    Disable {
        /// The prefix that was enabled
        #[arg(long)]
        prefix: Option<OsString>,
    },
    /// Print what is enabled: writes or reads too, keyspace and prefix
    #[command(uses = [Store, Json], example = "audit status --endpoint https://db:7700 --identity ca/owner")]
    #[command(brief = ["json", "endpoint", "identity", "dir", "key-file"])]
    Status,
    /// Delete the oldest entries; only the owner may, and that is recorded
    #[command(uses = [Store], example = "audit trim --before 90d")]
    #[command(brief = ["before", "before-id", "endpoint", "identity", "dir", "key-file"])]
    #[command(group(ArgGroup::new("end").required(true)))]
    Trim {
        /// Those from before this time in UTC, such as 2027-01-31, or 90d ago
        #[arg(long, value_name = "TIME", value_parser = parse_past_time, group = "end")]
        before: Option<u64>,
        /// Those whose ids, which --json lists, are below this
        #[arg(long, value_name = "ID", group = "end")]
        before_id: Option<u64>,
    },
}

#[derive(Args)]
pub struct AuditListArgs {
    /// Keep running, and print new entries as they come
    #[arg(long)]
    pub follow: bool,
    /// Only those of this client, by its name or id, or of this user of etcd
    #[arg(long, value_name = "NAME")]
    pub client: Option<String>,
    /// Only those of this action, such as put or grant-access
    #[arg(long)]
    pub action: Option<String>,
    /// Only those about a key that starts with this
    #[arg(long)]
    pub prefix: Option<OsString>,
    /// Only with this result
    #[arg(long)]
    pub result: Option<AuditResult>,
    /// Only from this time in UTC on, such as 2027-01-31T08:00:00Z, or 2h ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub since: Option<u64>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "follow")]
    pub until: Option<u64>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum AuditResult {
    Done,
    Begun,
    Failed,
    Refused,
}

/// The microseconds since 1970 of a day, a moment, or a time ago.
fn parse_time(text: &str) -> Result<u64, &'static str> {
    let text = text.trim();
    let ago = humantime::parse_duration(text.trim_end_matches(" ago")).ok();
    let time = humantime::parse_rfc3339_weak(text)
        .or_else(|_| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")))
        .ok()
        .or(ago.map(|ago| SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH)));
    let expected =
        "expected a time in UTC such as 2027-01-31 or 2027-01-31T08:00:00Z, or an age such as 2h";
    Ok(micros(time.ok_or(expected)?))
}

fn parse_past_time(text: &str) -> Result<u64, &'static str> {
    let time = parse_time(text)?;
    (time <= micros(SystemTime::now())).then_some(time).ok_or("this is in the future")
}

fn micros(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros().try_into().unwrap_or(u64::MAX)
}
