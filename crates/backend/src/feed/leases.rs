//! When each lease runs out, by the host's clock. After a restart each has its whole time again.
//!
//! In a cluster only the leader's timers count, and they too begin again with each new leader.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use machine::etcd::{ExpireLease, Lease, LeaseEvent, Reader};
use replication::Tenure;
use rpc::{Charge, Party, Pool};

/// A timer for each lease. A timer deletes nothing: only the command that it leads to does.
pub struct Leases {
    start: Instant,
    by_id: HashMap<i64, Timer>,
    by_due: BTreeSet<(Duration, i64)>,
    slots: Pool,
    /// The last tenure for which the timers were started.
    tenure: Option<Tenure>,
}

/// Its times count from [`Leases::start`].
struct Timer {
    lease: Lease,
    end: Duration,
    /// When to delete the lease. That is at its end, or later if a try has left some of it.
    due: Duration,
    slot: Charge,
}

impl Leases {
    pub(super) fn load(reader: Reader<'_>, slots: Pool) -> machine::Result<Self> {
        let (by_id, by_due) = Default::default();
        let mut leases = Self { start: Instant::now(), by_id, by_due, slots, tenure: None };
        let mut last = 0;
        while let Some((id, lease)) = reader.lease_after(last)? {
            leases.insert(id, lease, None);
            last = id;
        }
        Ok(leases)
    }

    /// Takes the stored leases in place of those that are known. Each has its whole time again.
    pub(super) fn reload(&mut self, reader: Reader<'_>) -> machine::Result<()> {
        *self = Self { tenure: self.tenure, ..Self::load(reader, self.slots.clone())? };
        Ok(())
    }

    /// Gives each lease its whole time again, unless that was done in this `tenure`. Another leader
    /// may have renewed it a moment before the tenure began.
    pub fn lead(&mut self, tenure: Tenure) {
        if self.tenure.replace(tenure) != Some(tenure) {
            let now = self.start.elapsed();
            let restart = |(id, timer): (&i64, &mut Timer)| {
                timer.end = now.saturating_add(Duration::from_secs(timer.lease.ttl.unsigned_abs()));
                timer.due = timer.end;
                (timer.due, *id)
            };
            self.by_due = self.by_id.iter_mut().map(restart).collect();
        }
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

    /// Has a lease count against `slot`, and no longer as the server's.
    pub(crate) fn charge_to(&mut self, id: i64, slot: Charge) {
        self.by_id.entry(id).and_modify(|timer| timer.slot = slot);
    }

    /// The leases that have been due for longest, up to `most` of them.
    pub(crate) fn due(&self, most: usize) -> Vec<ExpireLease> {
        let due = self.by_due.range(..=(self.start.elapsed(), i64::MAX)).take(most);
        let expiry = |&(_, id): &(Duration, i64)| {
            Some(ExpireLease { id, granted_at: self.by_id.get(&id)?.lease.granted_at })
        };
        due.filter_map(expiry).collect()
    }

    /// Makes a lease that was due so again after `time`, so that the others that are due go first.
    /// If it has been granted again or given its whole time since, it is left alone.
    pub(crate) fn postpone(&mut self, id: i64, time: Duration) {
        if self.by_id.get(&id).is_some_and(|timer| timer.end <= self.start.elapsed()) {
            self.set_due(id, time);
        }
    }

    fn set_due(&mut self, id: i64, time: Duration) {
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
        let timer = Timer { lease, end: Duration::ZERO, due: Duration::ZERO, slot };
        self.by_id.insert(id, timer);
        self.restart(id);
    }

    fn restart(&mut self, id: i64) -> Option<i64> {
        let ttl = self.by_id.get(&id)?.lease.ttl;
        self.set_due(id, Duration::from_secs(ttl.unsigned_abs()));
        self.by_id.entry(id).and_modify(|timer| timer.end = timer.due);
        Some(ttl)
    }

    fn remove(&mut self, id: i64) {
        if let Some(timer) = self.by_id.remove(&id) {
            self.by_due.remove(&(timer.due, id));
        }
    }
}
