//! When each lease runs out, by the host's clock. After a restart each has its whole time again.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::history::{LeaseEvent, Reader};

const MAX_LEASES: usize = 200_000;

pub(crate) struct Leases {
    start: Instant,
    /// The time to live, and the end as a time since `start`.
    by_id: HashMap<i64, (i64, Duration)>,
    by_end: BTreeSet<(Duration, i64)>,
}

impl Leases {
    pub(super) fn load(reader: Reader<'_>) -> Result<Self> {
        let (mut leases, mut last) =
            (Self { start: Instant::now(), by_id: HashMap::new(), by_end: BTreeSet::new() }, 0);
        while let Some((id, ttl)) = reader.lease_after(last)? {
            leases.restart(id, ttl);
            last = id;
        }
        Ok(leases)
    }

    pub(super) fn apply(&mut self, events: impl Iterator<Item = LeaseEvent>) {
        for event in events {
            match event {
                LeaseEvent::Granted { id, ttl } => self.restart(id, ttl),
                LeaseEvent::Revoked(id) => self.remove(id),
            }
        }
    }

    pub(super) fn expired(&self, most: usize) -> Vec<i64> {
        self.by_end
            .range(..=(self.start.elapsed(), i64::MAX))
            .take(most)
            .map(|(_, id)| *id)
            .collect()
    }

    pub fn is_full(&self) -> bool {
        self.by_id.len() >= MAX_LEASES
    }

    /// In the order of their ends.
    pub fn ids(&self) -> Vec<i64> {
        self.by_end.iter().map(|(_, id)| *id).collect()
    }

    /// The time to live, and the whole seconds that are left.
    pub fn time(&self, id: i64) -> Option<(i64, i64)> {
        let (ttl, end) = self.by_id.get(&id)?;
        Some((*ttl, end.saturating_sub(self.start.elapsed()).as_secs().cast_signed()))
    }

    /// Returns the time to live. A lease that has run out cannot be renewed, even before it is revoked.
    pub fn renew(&mut self, id: i64) -> Option<i64> {
        let (ttl, _) = *self.by_id.get(&id).filter(|(_, end)| *end > self.start.elapsed())?;
        self.restart(id, ttl);
        Some(ttl)
    }

    fn restart(&mut self, id: i64, ttl: i64) {
        self.remove(id);
        let end = self.start.elapsed().saturating_add(Duration::from_secs(ttl.unsigned_abs()));
        self.by_id.insert(id, (ttl, end));
        self.by_end.insert((end, id));
    }

    fn remove(&mut self, id: i64) {
        if let Some((_, end)) = self.by_id.remove(&id) {
            self.by_end.remove(&(end, id));
        }
    }
}
