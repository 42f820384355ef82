//! The options of etcd's API, for `serve` and for `unseal`.

use std::time::Duration;

use clap::Args;
use enclave::parse;
use server::EtcdSettings;

#[derive(Args)]
#[command(next_help_heading = "etcd")]
pub struct EtcdArgs {
    /// Also speak etcd's v3 API, on the same port
    #[arg(long)]
    etcd_api: bool,
    /// Compact all but about this many revisions [default: only clients compact]
    #[arg(long, value_name = "N", requires = "etcd_api")]
    etcd_keep_revisions: Option<u64>,
    /// How often an idle watch that asked for it is told of progress [default: 600]
    #[arg(long, value_name = "SECONDS", value_parser = parse::seconds, requires = "etcd_api")]
    etcd_progress_interval: Option<Duration>,
}

impl EtcdArgs {
    pub fn settings(&self) -> Option<EtcdSettings> {
        let mut settings = EtcdSettings::default();
        settings.keep_revisions = self.etcd_keep_revisions;
        settings.progress_interval =
            self.etcd_progress_interval.unwrap_or(settings.progress_interval);
        self.etcd_api.then_some(settings)
    }
}
