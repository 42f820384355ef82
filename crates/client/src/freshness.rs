//! The heartbeats that the store must still satisfy.
//!
//! A heartbeat is forgotten only when another is known to cover it. That is so if the other came in
//! the reply to a request that expected the first, or is a later one from the same run of the
//! server. A higher sequence number alone is not enough. If calls overlap a restart, one reply may
//! come from the store and the next from a fork that has grown past it; both are then kept, and no
//! store satisfies both.

use parking_lot::Mutex;
use sealstone_proto::v1::Heartbeat;

/// The heartbeats that the next request must expect. There is at most one, except just after calls
/// that overlapped a restart of the server.
pub(crate) struct Heartbeats(Mutex<Vec<Heartbeat>>);

impl Heartbeats {
    pub fn new(expected: Option<String>) -> Self {
        // Every request carries this token, so the first reply replaces it whatever its run.
        let expected = expected.map(|token| Heartbeat { token, ..Heartbeat::default() });
        Self(Mutex::new(expected.into_iter().collect()))
    }

    /// The tokens for the next request, in the order in which they arrived.
    pub fn expected(&self) -> Vec<String> {
        self.0.lock().iter().map(|heartbeat| heartbeat.token.clone()).collect()
    }

    /// Records the heartbeat of a reply to a request that expected the tokens `checked`.
    pub fn observe(&self, checked: &[String], reply: &Heartbeat) {
        let mut known = self.0.lock();
        if known.iter().any(|old| old.run == reply.run && old.sequence > reply.sequence) {
            return;
        }
        known.retain(|old| old.run != reply.run && !checked.contains(&old.token));
        known.push(reply.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heartbeat(run: u64, sequence: u64) -> Heartbeat {
        Heartbeat { token: format!("{run}/{sequence}"), sequence, run }
    }

    #[test]
    fn a_late_reply_does_not_replace_a_newer_one() {
        let freshness = Heartbeats::new(Some("given".into()));
        let sent = freshness.expected();
        for sequence in [7, 9, 8] {
            freshness.observe(&sent, &heartbeat(1, sequence));
        }
        assert_eq!(freshness.expected(), ["1/9"]);
    }

    #[test]
    fn overlapping_replies_from_two_runs_are_kept_until_one_store_satisfies_both() {
        let freshness = Heartbeats::new(None);
        freshness.observe(&[], &heartbeat(1, 5));
        freshness.observe(&[], &heartbeat(2, 9));
        let sent = freshness.expected();
        assert_eq!(sent, ["1/5", "2/9"]);
        freshness.observe(&sent, &heartbeat(2, 9));
        assert_eq!(freshness.expected(), ["2/9"]);
    }
}
