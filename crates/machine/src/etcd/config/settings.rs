//! The settings that a store remembers.

use std::time::Duration;

use prost::Message;

/// Each is absent until it is first given. Applying a command reads none of them.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Settings {
    /// Whether servers speak the API.
    #[prost(bool, optional, tag = 1)]
    pub is_served: Option<bool>,
    /// All but about this many of the newest revisions are compacted.
    #[prost(uint64, optional, tag = 2)]
    pub keep_revisions: Option<u64>,
    /// How often an idle watch that asked for it is told of progress.
    #[prost(uint64, optional, tag = 3)]
    pub progress_interval_ms: Option<u64>,
    /// The largest request that writes.
    #[prost(uint64, optional, tag = 4)]
    pub max_request_bytes: Option<u64>,
    /// The most operations in a transaction.
    #[prost(uint64, optional, tag = 5)]
    pub max_txn_ops: Option<u64>,
    /// The size of the store at which the alarm `NOSPACE` is raised. 0 means none.
    #[prost(uint64, optional, tag = 6)]
    pub quota_bytes: Option<u64>,
}

/// The defaults are etcd's.
impl Settings {
    /// The highest limit on a request. It is also the highest that etcd recommends.
    pub const MOST_REQUEST_BYTES: usize = 10 << 20;
    /// The highest limit on a transaction's operations.
    pub const MOST_TXN_OPS: usize = 10_000;

    /// These settings, after those that are `given`.
    #[must_use]
    pub fn with(self, given: Self) -> Self {
        Self {
            is_served: given.is_served.or(self.is_served),
            keep_revisions: given.keep_revisions.or(self.keep_revisions),
            progress_interval_ms: given.progress_interval_ms.or(self.progress_interval_ms),
            max_request_bytes: given.max_request_bytes.or(self.max_request_bytes),
            max_txn_ops: given.max_txn_ops.or(self.max_txn_ops),
            quota_bytes: given.quota_bytes.or(self.quota_bytes),
        }
    }

    /// The interval of progress notices, held between a tenth of a second and a day.
    pub fn progress_interval(&self) -> Duration {
        Duration::from_millis(self.progress_interval_ms.unwrap_or(600_000).clamp(100, 86_400_000))
    }

    /// The size of the largest request that writes.
    pub fn request_limit(&self) -> usize {
        self.max_request_bytes.map_or(1536 << 10, |it| it as usize).min(Self::MOST_REQUEST_BYTES)
    }

    /// The most operations in a transaction.
    pub fn txn_limit(&self) -> usize {
        self.max_txn_ops.map_or(128, |it| it as usize).min(Self::MOST_TXN_OPS)
    }

    /// The quota in bytes, if there is one.
    pub fn quota(&self) -> Option<u64> {
        self.quota_bytes.filter(|&bytes| bytes > 0)
    }
}
