//! The keys that changed last. A watch that is a little behind learns here whether it has missed anything.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use machine::etcd::Span;

const MAX_BYTES: usize = 512 << 10;
const ENTRY_BYTES: usize = 64;
/// The search runs where the connections do. A longer one is left to a thread that reads the log.
const MAX_COMPARISONS: usize = 20_000;

/// The keys of the last changes, within a bounded memory.
pub struct Recent {
    changes: VecDeque<(i64, Vec<u8>)>,
    bytes: usize,
    /// Every change after this revision is here.
    after: i64,
}

impl Recent {
    pub(super) fn after(revision: i64) -> Self {
        Self { changes: VecDeque::new(), bytes: 0, after: revision }
    }

    pub(super) fn add(&mut self, revision: i64, keys: Option<Vec<Vec<u8>>>) {
        let Some(keys) = keys else {
            *self = Self::after(revision);
            return;
        };
        for key in keys {
            self.bytes += ENTRY_BYTES + key.len();
            self.changes.push_back((revision, key));
            while self.bytes > MAX_BYTES
                && let Some((revision, key)) = self.changes.pop_front()
            {
                self.bytes -= ENTRY_BYTES + key.len();
                self.after = revision;
            }
        }
    }

    /// Returns false only if these revisions are known to have changed no key in any of `spans`.
    pub fn may_have_changed<'a>(
        &self,
        revisions: RangeInclusive<i64>,
        spans: impl ExactSizeIterator<Item = &'a Span> + Clone,
    ) -> bool {
        let since =
            self.changes.iter().rev().take_while(|(revision, _)| revision >= revisions.start());
        let most_keys = MAX_COMPARISONS / spans.len().max(1);
        let matters = |key: &[u8]| spans.clone().any(|span| span.contains(key));
        *revisions.start() <= self.after
            || since.enumerate().any(|(count, (revision, key))| {
                count >= most_keys || (revisions.contains(revision) && matters(key))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_takes_a_bounded_number_of_comparisons() {
        let mut recent = Recent::after(1);
        recent.changes.extend((0..1000).map(|_| (2, b"changed".to_vec())));
        let watched = vec![Span::key(b"watched"); 1000];
        assert!(!recent.may_have_changed(2..=2, watched[..10].iter()));
        assert!(recent.may_have_changed(2..=2, watched.iter()));
    }
}
