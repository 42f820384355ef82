//! What is counted and timed for the metrics that have etcd's names.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

/// The counters of one process. They outlive a member's stores.
pub struct Meters {
    /// The seconds that each sync of a log has taken.
    pub log_syncs: Histogram,
    /// The seconds that applying each group of commands has taken.
    pub applies: Histogram,
    /// How often the member has learned of a new leader.
    pub leader_changes: Counter,
    /// The writes of etcd's API that wait for their answer.
    pub pending_proposals: Gauge,
    /// Those that have found no quorum, or whose outcome is unknown.
    pub failed_proposals: Counter,
    /// The open streams of watches.
    pub watch_streams: Gauge,
    /// The watches on those.
    pub watches: Gauge,
}

impl Default for Meters {
    fn default() -> Self {
        // These are etcd's buckets.
        let seconds = || Histogram::new(exponential_buckets(0.001, 2.0, 14));
        Self {
            log_syncs: seconds(),
            applies: seconds(),
            leader_changes: Counter::default(),
            pending_proposals: Gauge::default(),
            failed_proposals: Counter::default(),
            watch_streams: Gauge::default(),
            watches: Gauge::default(),
        }
    }
}

/// Counts as one in a gauge, until it is dropped.
pub struct Counted(Gauge);

impl Counted {
    /// Raises `gauge` by one.
    pub fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
