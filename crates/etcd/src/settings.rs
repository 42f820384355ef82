//! What an operator can set.

use std::time::Duration;

/// The settings of etcd's API.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Compacts all but about this many of the newest revisions. Default: only clients compact.
    pub keep_revisions: Option<u64>,
    /// How often an idle watch that asked for it is told of progress. Default: ten minutes.
    pub progress_interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { keep_revisions: None, progress_interval: Duration::from_secs(600) }
    }
}
