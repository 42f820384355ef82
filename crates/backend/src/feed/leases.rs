//! When each lease runs out, by the host's clock. After a restart each has its whole time again.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use machine::etcd::{ExpireLease, Lease, LeaseEvent, Reader};
use rpc::{Charge, Party, Pool};

/// A timer for each lease. A timer deletes nothing: only the command that it leads to does.
pub struct Leases {
    start: Instant,
    by_id: HashMap<i64, Timer>,
    by_due: BTreeSet<(Duration, i64)>,
    slots: Pool,
}

/// Its times count from [`Leases::start`].
struct Timer {
    lease: Lease,
    end: Duration,
    /// When to delete the lease. That is at its end, or later if a try has left some of it.
    due: Duration,
    _slot: Charge,
}

impl Leases {
    pub(super) fn load(reader: Reader<'_>, slots: Pool) -> machine::Result<Self> {
        let mut leases =
            Self { start: Instant::now(), by_id: HashMap::new(), by_due: BTreeSet::new(), slots };
        let mut last = 0;
        while let Some((id, lease)) = reader.lease_after(last)? {
            leases.insert(id, lease, None);
            last = id;
        }
        Ok(leases)
    }

    /// Takes one of the leases that `party` may have, for a proposal to grant it.
    ///
    /// # Errors
    ///
    /// `RESOURCE_EXHAUSTED` if its share is taken.
    pub fn take_slot(&self, party: Party) -> rpc::Result<Charge> {
        self.slots.take(party, 1)
    }

    /// How many leases there are.
    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    /// The ids of all leases, in the order in which they run out.
    pub fn ids(&self) -> Vec<i64> {
        self.by_due.iter().map(|(_, id)| *id).collect()
    }

    /// A lease's time to live, and the whole seconds that are left of it.
    pub fn time(&self, id: i64) -> Option<(i64, i64)> {
        let Timer { lease, end, .. } = self.by_id.get(&id)?;
        Some((lease.ttl, end.saturating_sub(self.start.elapsed()).as_secs().cast_signed()))
    }

    /// Gives a lease its whole time to live again, and returns that. A lease that has run out
    /// cannot be renewed, even before it is deleted.
    pub fn renew(&mut self, id: i64) -> Option<i64> {
        self.by_id.get(&id).filter(|timer| timer.end > self.start.elapsed())?;
        self.restart(id)
    }

    pub(super) fn update(&mut self, event: LeaseEvent, slot: Option<Charge>) {
        match event {
            LeaseEvent::Granted(id, lease) => self.insert(id, lease, slot),
            LeaseEvent::Revoked(id) => self.remove(id),
        }
    }

    /// The lease that has been due for longest.
    pub(crate) fn first_due(&self) -> Option<ExpireLease> {
        let &(_, id) = self.by_due.first().filter(|(due, _)| *due <= self.start.elapsed())?;
        Some(ExpireLease { id, granted_at: self.by_id.get(&id)?.lease.granted_at })
    }

    /// Makes a lease due after `time`, so that the others that are due go first.
    pub(crate) fn postpone(&mut self, id: i64, time: Duration) {
        if let Some(timer) = self.by_id.get_mut(&id) {
            self.by_due.remove(&(timer.due, id));
            timer.due = self.start.elapsed().saturating_add(time);
            self.by_due.insert((timer.due, id));
        }
    }

    /// Who granted a lease is not stored, so one that comes without a slot counts as the server's.
    fn insert(&mut self, id: i64, lease: Lease, slot: Option<Charge>) {
        let slot = slot.unwrap_or_else(|| {
            let mut slot = self.slots.charge(Party::Server);
            slot.set(1);
            slot
        });
        self.remove(id);
        let timer = Timer { lease, end: Duration::ZERO, due: Duration::ZERO, _slot: slot };
        self.by_id.insert(id, timer);
        self.restart(id);
    }

    fn restart(&mut self, id: i64) -> Option<i64> {
        let ttl = self.by_id.get(&id)?.lease.ttl;
        self.postpone(id, Duration::from_secs(ttl.unsigned_abs()));
        self.by_id.entry(id).and_modify(|timer| timer.end = timer.due);
        Some(ttl)
    }

    fn remove(&mut self, id: i64) {
        if let Some(timer) = self.by_id.remove(&id) {
            self.by_due.remove(&(timer.due, id));
        }
    }
}
