//! What an operator can set.

use std::time::Duration;

/// The settings of etcd's API. The store remembers each that is given, and the default changes none.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Settings {
    /// Compacts all but about this many of the newest revisions. At first only clients compact, as
    /// with `u64::MAX`.
    pub keep_revisions: Option<u64>,
    /// How often an idle watch that asked for it is told of progress. Zero leaves that as it is, at
    /// first ten minutes.
    pub progress_interval: Duration,
    /// The size of the largest request that writes. At first 1.5 MiB.
    pub max_request_bytes: Option<u64>,
    /// The most operations in a transaction. At first 128.
    pub max_txn_ops: Option<u64>,
    /// The size of the store at which the alarm `NOSPACE` is raised. At first there is none, as with 0.
    pub quota_bytes: Option<u64>,
    /// Stops serving the API. The keys stay.
    pub off: bool,
}

impl From<&Settings> for machine::etcd::Settings {
    fn from(given: &Settings) -> Self {
        let milliseconds =
            given.progress_interval.as_millis().max(1).try_into().unwrap_or(u64::MAX);
        Self {
            is_served: Some(!given.off),
            keep_revisions: given.keep_revisions,
            progress_interval_ms: (!given.progress_interval.is_zero()).then_some(milliseconds),
            max_request_bytes: given.max_request_bytes,
            max_txn_ops: given.max_txn_ops,
            quota_bytes: given.quota_bytes,
        }
    }
}
