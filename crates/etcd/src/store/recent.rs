//! The keys that changed last. Most watches learn here that a write is not for them, and read nothing.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use crate::history::Changes;

const MAX_BYTES: usize = 512 << 10;
const ENTRY_BYTES: usize = 64;

pub(crate) struct Recent {
    changes: VecDeque<(i64, Vec<u8>)>,
    bytes: usize,
    /// Every change after this revision is here.
    after: i64,
}

impl Recent {
    pub(super) fn after(revision: i64) -> Self {
        Self { changes: VecDeque::new(), bytes: 0, after: revision }
    }

    pub(super) fn add(&mut self, revision: i64, changes: Changes) {
        let Some(keys) = changes.into_keys() else {
            *self = Self::after(revision);
            return;
        };
        for key in keys {
            self.bytes += ENTRY_BYTES + key.len();
            self.changes.push_back((revision, key));
            while self.bytes > MAX_BYTES
                && let Some((revision, key)) = self.changes.pop_front()
            {
                (self.bytes, self.after) = (self.bytes - ENTRY_BYTES - key.len(), revision);
            }
        }
    }

    /// False only if these revisions are known to have changed no key that `matters`.
    pub fn may_have_changed(
        &self,
        revisions: RangeInclusive<i64>,
        matters: impl Fn(&[u8]) -> bool,
    ) -> bool {
        let since =
            self.changes.iter().rev().take_while(|(revision, _)| revision >= revisions.start());
        *revisions.start() <= self.after
            || since
                .filter(|(revision, _)| revisions.contains(revision))
                .any(|(_, key)| matters(key))
    }
}
