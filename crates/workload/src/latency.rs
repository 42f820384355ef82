//! Latency percentiles in bounded memory.

use std::time::Duration;

use hdrhistogram::Histogram;

const PERCENTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999), ("p99.99", 0.9999), ("max", 1.0)];

/// How long operations took, to within 1%, in some tens of KiB however many there were.
#[derive(Debug)]
pub struct Latencies(Histogram<u64>);

impl Latencies {
    #[expect(clippy::expect_used, reason = "the bounds are constants")]
    pub(crate) fn new() -> Self {
        const HOUR_IN_NANOS: u64 = 3_600_000_000_000;
        Self(Histogram::new_with_max(HOUR_IN_NANOS, 2).expect("the bounds are valid"))
    }

    pub(crate) fn record(&mut self, latency: Duration) {
        self.0.saturating_record(latency.as_nanos().try_into().unwrap_or(u64::MAX));
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for bucket in other.0.iter_recorded() {
            self.0.saturating_record_n(bucket.value_iterated_to(), bucket.count_at_value());
        }
    }

    /// p50, p99, p99.9, p99.99 and the maximum, by name, in microseconds.
    pub fn percentiles(&self) -> [(&'static str, f64); 5] {
        PERCENTILES.map(|(name, share)| (name, self.0.value_at_quantile(share) as f64 / 1e3))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_cover_all_merged_threads() {
        let mut fast = Latencies::new();
        let mut slow = Latencies::new();
        for micros in 1..=5000 {
            fast.record(Duration::from_micros(micros));
            slow.record(Duration::from_micros(5000 + micros));
        }
        fast.merge(&slow);
        let expected = [5000.0, 9900.0, 9990.0, 9999.0, 10_000.0];
        for ((name, micros), expected) in fast.percentiles().into_iter().zip(expected) {
            assert!((micros / expected - 1.0).abs() < 0.01, "{name} is {micros}");
        }
    }
}
