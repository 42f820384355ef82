//! When each lease runs out, by the host's clock. After a restart each has its whole time again.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use rpc::{Charge, Party, Pool};

use crate::error::Result;
use crate::history::{LeaseEvent, Reader};

pub(crate) struct Leases {
    start: Instant,
    by_id: HashMap<i64, Lease>,
    by_due: BTreeSet<(Duration, i64)>,
}

/// Its times count from the start of the leases.
struct Lease {
    ttl: i64,
    end: Duration,
    /// When to delete it: at its end, or later if a try has left some of it.
    due: Duration,
    _slot: Charge,
}

impl Leases {
    /// Who granted a lease is not stored, so those from before a restart count as the server's.
    pub(super) fn load(reader: Reader<'_>, slots: &Pool) -> Result<Self> {
        let mut leases =
            Self { start: Instant::now(), by_id: HashMap::new(), by_due: BTreeSet::new() };
        let mut last = 0;
        while let Some((id, ttl)) = reader.lease_after(last)? {
            let mut slot = slots.charge(Party::Server);
            slot.set(1);
            leases.insert(id, ttl, slot);
            last = id;
        }
        Ok(leases)
    }

    pub(super) fn apply(&mut self, events: impl Iterator<Item = LeaseEvent>) {
        for event in events {
            match event {
                LeaseEvent::Granted { id, ttl, slot } => self.insert(id, ttl, slot),
                LeaseEvent::Revoked(id) => self.remove(id),
            }
        }
    }

    /// The lease that has been due for longest.
    pub(super) fn first_due(&self) -> Option<i64> {
        self.by_due.first().filter(|(due, _)| *due <= self.start.elapsed()).map(|(_, id)| *id)
    }

    /// Lets the other leases go first, for `time`.
    pub(super) fn postpone(&mut self, id: i64, time: Duration) {
        if let Some(lease) = self.by_id.get_mut(&id) {
            self.by_due.remove(&(lease.due, id));
            lease.due = self.start.elapsed().saturating_add(time);
            self.by_due.insert((lease.due, id));
        }
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    /// In the order of their ends.
    pub fn ids(&self) -> Vec<i64> {
        self.by_due.iter().map(|(_, id)| *id).collect()
    }

    /// The time to live, and the whole seconds that are left.
    pub fn time(&self, id: i64) -> Option<(i64, i64)> {
        let Lease { ttl, end, .. } = self.by_id.get(&id)?;
        Some((*ttl, end.saturating_sub(self.start.elapsed()).as_secs().cast_signed()))
    }

    /// Returns the time to live. A lease that has run out cannot be renewed, even before it is revoked.
    pub fn renew(&mut self, id: i64) -> Option<i64> {
        self.by_id.get(&id).filter(|lease| lease.end > self.start.elapsed())?;
        self.restart(id)
    }

    fn insert(&mut self, id: i64, ttl: i64, slot: Charge) {
        self.remove(id);
        self.by_id.insert(id, Lease { ttl, end: Duration::ZERO, due: Duration::ZERO, _slot: slot });
        self.restart(id);
    }

    fn restart(&mut self, id: i64) -> Option<i64> {
        let ttl = self.by_id.get(&id)?.ttl;
        self.postpone(id, Duration::from_secs(ttl.unsigned_abs()));
        self.by_id.entry(id).and_modify(|lease| lease.end = lease.due);
        Some(ttl)
    }

    fn remove(&mut self, id: i64) {
        if let Some(lease) = self.by_id.remove(&id) {
            self.by_due.remove(&(lease.due, id));
        }
    }
}
