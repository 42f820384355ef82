//! The options of etcd's API, for `serve` and for `unseal`.

use std::time::Duration;

use clap::Args;
use enclave::parse;
use machine::etcd::Settings;
use server::EtcdSettings;

/// The store remembers each of these, so one that is left out stays as it was.
#[derive(Args)]
#[command(next_help_heading = "etcd (the store remembers these)")]
pub struct EtcdArgs {
    /// Also speak etcd's v3 API, on the same port
    #[arg(long)]
    etcd_api: bool,
    /// Stop speaking it; its keys stay
    #[arg(long, conflicts_with = "etcd_api")]
    no_etcd_api: bool,
    /// Compact all but about this many revisions [at first: all]
    #[arg(long, value_name = "N|all", value_parser = revisions, requires = "etcd_api")]
    etcd_keep_revisions: Option<u64>,
    /// How often an idle watch that asked for it is told of progress [at first: 600]
    #[arg(long, value_name = "SECONDS", value_parser = parse::seconds, requires = "etcd_api")]
    etcd_progress_interval: Option<Duration>,
    /// The largest request that writes, from 1KiB to 10MiB [at first: 1536KiB]
    #[arg(long, value_name = "SIZE", value_parser = request_size, requires = "etcd_api")]
    etcd_max_request_bytes: Option<u64>,
    /// The most operations in a transaction, up to 10000 [at first: 128]
    #[arg(long, value_name = "N", requires = "etcd_api")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=Settings::MOST_TXN_OPS as u64))]
    etcd_max_txn_ops: Option<u64>,
    /// Raise the alarm NOSPACE once the store has this size; 0 means never [at first: 0]
    #[arg(long, value_name = "SIZE", value_parser = parse::size, requires = "etcd_api")]
    etcd_quota_bytes: Option<usize>,
}

impl EtcdArgs {
    pub fn settings(&self) -> Option<EtcdSettings> {
        let mut settings = EtcdSettings::default();
        settings.keep_revisions = self.etcd_keep_revisions;
        // To the server, zero means that none was given.
        let shortest = Duration::from_millis(1);
        settings.progress_interval =
            self.etcd_progress_interval.map_or(Duration::ZERO, |it| it.max(shortest));
        settings.max_request_bytes = self.etcd_max_request_bytes;
        settings.max_txn_ops = self.etcd_max_txn_ops;
        settings.quota_bytes = self.etcd_quota_bytes.map(|bytes| bytes as u64);
        settings.off = self.no_etcd_api;
        (self.etcd_api || self.no_etcd_api).then_some(settings)
    }
}

fn revisions(text: &str) -> Result<u64, &'static str> {
    if text == "all" { Ok(u64::MAX) } else { text.parse().map_err(|_| "expected a number, or all") }
}

fn request_size(text: &str) -> Result<u64, &'static str> {
    let size = parse::size(text)?;
    let is_allowed = (1 << 10..=Settings::MOST_REQUEST_BYTES).contains(&size);
    if is_allowed { Ok(size as u64) } else { Err("expected a size from 1KiB to 10MiB") }
}
