//! Locks on keys and ranges. A key belongs to one shard, and a range or a set is locked in all of
//! them.
//!
//! Requests that conflict are served in the order in which they came.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::ops::Bound::{Excluded, Included};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use smallvec::SmallVec;

use super::deadlock::{Owner, WaitsFor};
use super::gate::Gate;
use super::key_set::KeySet;
use crate::key::{KeyRange, successor};
use crate::{Error, ErrorKind, Result};

pub(super) const SHARDS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Shared,
    Exclusive,
    /// The mode of a write that has read nothing under a lock. Such writes do not block each other,
    /// because the commit path orders them.
    Blind,
}

/// What a lock is on. A range is never empty.
#[derive(Clone)]
pub(crate) enum Span {
    Key(Arc<[u8]>),
    Range(Arc<KeyRange>),
    /// The keys of a large batch. A set is only ever locked [`Blind`](Mode::Blind).
    Set(Arc<KeySet>),
}

impl Span {
    /// The span of `range`, which is not empty.
    pub(crate) fn of(range: KeyRange) -> Self {
        match range.end.strip_suffix(&[0]) {
            Some(key) if key == range.start => Self::Key(key.into()),
            _ => Self::Range(range.into()),
        }
    }

    /// The least range that holds all of this.
    pub(crate) fn hull(&self) -> KeyRange {
        match self {
            Self::Key(key) => KeyRange { start: key.to_vec(), end: successor(key) },
            Self::Range(range) => KeyRange::clone(range),
            Self::Set(set) => KeyRange::new(set.hull().0, set.hull().1),
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Key(a), Self::Key(b)) => a == b,
            (Self::Range(a), Self::Range(b)) => a.overlaps(b),
            (Self::Key(key), Self::Range(range)) | (Self::Range(range), Self::Key(key)) => {
                range.contains(key)
            }
            (Self::Key(key), Self::Set(set)) | (Self::Set(set), Self::Key(key)) => {
                set.contains(key)
            }
            (Self::Range(range), Self::Set(set)) | (Self::Set(set), Self::Range(range)) => {
                set.overlaps(range)
            }
            // Blind locks never block each other, so there is no need to look.
            (Self::Set(_), Self::Set(_)) => true,
        }
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Range(a), Self::Range(b)) => a.covers(b),
            (_, Self::Key(_)) => self.overlaps(other),
            _ => false,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Hold {
    pub(super) owner: Owner,
    pub(super) mode: Mode,
}

impl Hold {
    fn blocks(self, other: Self) -> bool {
        self.owner != other.owner && (self.mode != other.mode || self.mode == Mode::Exclusive)
    }

    fn implies(self, other: Self) -> bool {
        self.owner == other.owner && (self.mode == other.mode || self.mode == Mode::Exclusive)
    }
}

#[derive(Default)]
pub(super) struct LockTable {
    pub(super) gate: Gate,
    shards: [Shard; SHARDS],
    /// Without this all keys are in one shard, so that a simulated run depends on its seed alone.
    hasher: Option<RandomState>,
    waits_for: WaitsFor,
    owners: AtomicU64,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard {
    holds: Mutex<Holds>,
    changed: Condvar,
}

#[derive(Default)]
struct Holds {
    keys: BTreeMap<Arc<[u8]>, SmallVec<[Hold; 1]>>,
    ranges: Vec<(Span, Hold)>,
    waiting: Vec<(Span, Hold)>,
    /// These stand for the waiters that have no thread.
    wakers: Vec<Waker>,
}

impl Shard {
    fn wake(&self, holds: &mut Holds) {
        self.changed.notify_all();
        holds.wakers.drain(..).for_each(Waker::wake);
    }
}

impl LockTable {
    pub(super) fn new(is_simulated: bool) -> Self {
        Self { hasher: (!is_simulated).then(RandomState::new), ..Self::default() }
    }

    pub(super) fn new_owner(&self) -> Owner {
        self.owners.fetch_add(1, Relaxed)
    }

    /// Takes a lock, and says whether it is a new one. After an error, a range may be left locked
    /// in some shards.
    pub(super) fn acquire(&self, span: &Span, hold: Hold, timeout: Duration) -> Result<bool> {
        let mut is_new = false;
        let mut waiting_since = None;
        for shard in self.shards_of(span) {
            let mut holds = shard.holds.lock();
            if holds.implies(span, hold) {
                continue;
            }
            let mut blockers = holds.blockers(span, hold);
            let mut outcome = Ok(());
            if !blockers.is_empty() {
                let start = *waiting_since.get_or_insert_with(Instant::now);
                holds.waiting.push((span.clone(), hold));
                while !blockers.is_empty() && outcome.is_ok() {
                    let left = timeout.saturating_sub(start.elapsed());
                    if left.is_zero() {
                        outcome = Err(timed_out());
                    } else if self.waits_for.try_wait(hold.owner, blockers) {
                        shard.changed.wait_for(&mut holds, left);
                    } else {
                        outcome = Err(deadlocked());
                    }
                    blockers = holds.blockers(span, hold);
                }
                self.waits_for.stop_waiting(hold.owner);
                holds.waiting.retain(|(_, waiter)| *waiter != hold);
            }
            if outcome.is_ok() {
                holds.insert(span, hold);
                is_new = true;
            }
            // The other waiters are woken, because those that block them may have changed.
            shard.wake(&mut holds);
            outcome?;
        }
        Ok(is_new)
    }

    /// Like [`acquire`](Self::acquire), but returns `None` where that would wait. The request then
    /// keeps its place in the queue, until it is made again or [withdrawn](Self::withdraw), and
    /// `waker` is woken when it may succeed.
    pub(super) fn try_acquire(
        &self,
        span: &Span,
        hold: Hold,
        waker: &Waker,
    ) -> Result<Option<bool>> {
        let mut is_new = false;
        for shard in self.shards_of(span) {
            let mut holds = shard.holds.lock();
            if holds.implies(span, hold) {
                continue;
            }
            let blockers = holds.blockers(span, hold);
            let was_waiting = holds.waiting.iter().any(|(_, waiter)| *waiter == hold);
            if !blockers.is_empty() {
                holds.waiting.extend((!was_waiting).then(|| (span.clone(), hold)));
                holds.wakers.push(waker.clone());
                let may_wait = self.waits_for.try_wait(hold.owner, blockers);
                return if may_wait { Ok(None) } else { Err(deadlocked()) };
            }
            if was_waiting {
                self.waits_for.stop_waiting(hold.owner);
                holds.waiting.retain(|(_, waiter)| *waiter != hold);
            }
            holds.insert(span, hold);
            is_new = true;
            shard.wake(&mut holds);
        }
        Ok(Some(is_new))
    }

    /// Takes the request of `owner` for `span` out of the queue.
    pub(super) fn withdraw(&self, span: &Span, owner: Owner) {
        self.waits_for.stop_waiting(owner);
        for shard in self.shards_of(span) {
            let mut holds = shard.holds.lock();
            holds.waiting.retain(|(_, waiter)| waiter.owner != owner);
            shard.wake(&mut holds);
        }
    }

    /// Takes a lock beside any that conflict with it, and says whether it is a new one. This is for
    /// the locks of a prepared transaction that a replicated log or the store has recorded, which
    /// nothing may refuse. The transaction that proposed it may still hold the same locks.
    pub(super) fn impose(&self, span: &Span, hold: Hold) -> bool {
        let mut is_new = false;
        for shard in self.shards_of(span) {
            let mut holds = shard.holds.lock();
            if !holds.implies(span, hold) {
                holds.insert(span, hold);
                is_new = true;
            }
        }
        is_new
    }

    pub(super) fn release_key(&self, span: &Span, owner: Owner) {
        let Span::Key(key) = span else { return };
        for shard in self.shards_of(span) {
            let mut holds = shard.holds.lock();
            if let Entry::Occupied(mut entry) = holds.keys.entry(Arc::clone(key)) {
                entry.get_mut().retain(|hold| hold.owner != owner);
                if entry.get().is_empty() {
                    entry.remove();
                }
            }
            shard.wake(&mut holds);
        }
    }

    pub(super) fn release_ranges(&self, owner: Owner) {
        for shard in &self.shards {
            let mut holds = shard.holds.lock();
            holds.ranges.retain(|(_, hold)| hold.owner != owner);
            shard.wake(&mut holds);
        }
    }

    fn shards_of(&self, span: &Span) -> &[Shard] {
        let Span::Key(key) = span else { return &self.shards };
        let number = self.hasher.as_ref().map_or(0, |it| it.hash_one(key) as usize % SHARDS);
        self.shards.get(number..=number).unwrap_or(&self.shards)
    }
}

impl Holds {
    fn implies(&self, span: &Span, wanted: Hold) -> bool {
        let on_key = match span {
            Span::Key(key) => self.keys.get(key),
            Span::Range(_) | Span::Set(_) => None,
        };
        on_key.into_iter().flatten().any(|hold| hold.implies(wanted))
            || self.ranges.iter().any(|(range, hold)| hold.implies(wanted) && range.covers(span))
    }

    /// The owners that `wanted` must wait for: those that hold a conflicting lock, and those that
    /// asked for one earlier.
    fn blockers(&self, span: &Span, wanted: Hold) -> Vec<Owner> {
        let keys = match span {
            Span::Key(key) => (Included(&**key), Included(&**key)),
            Span::Range(range) => (Included(&*range.start), Excluded(&*range.end)),
            Span::Set(set) => (Included(set.hull().0), Excluded(set.hull().1)),
        };
        let overlapping = |(other, hold): &(Span, Hold)| other.overlaps(span).then_some(*hold);
        let is_wanted = |key: &[u8]| !matches!(span, Span::Set(set) if !set.contains(key));
        let on_keys = self.keys.range::<[u8], _>(keys).filter(|(key, _)| is_wanted(key));
        let on_keys = on_keys.flat_map(|(_, holds)| holds).copied();
        let mut blockers = Vec::new();
        let mut is_upgrade = false;
        for hold in on_keys.chain(self.ranges.iter().filter_map(overlapping)) {
            is_upgrade |= hold.owner == wanted.owner;
            blockers.extend(hold.blocks(wanted).then_some(hold.owner));
        }
        // An upgrade skips the queue, as the earlier waiters may be waiting for its owner.
        if !is_upgrade {
            let earlier = self.waiting.iter().take_while(|(_, hold)| *hold != wanted);
            let earlier = earlier.filter_map(overlapping).filter(|hold| hold.blocks(wanted));
            blockers.extend(earlier.map(|hold| hold.owner));
        }
        blockers.dedup();
        blockers
    }

    fn insert(&mut self, span: &Span, hold: Hold) {
        match span {
            Span::Key(key) => self.keys.entry(Arc::clone(key)).or_default().push(hold),
            Span::Range(_) | Span::Set(_) => self.ranges.push((span.clone(), hold)),
        }
    }
}

pub(super) fn timed_out() -> Error {
    let message = "timed out waiting for a lock that an open or prepared transaction holds; \
                   nothing was written";
    Error::new(ErrorKind::LockTimeout, message)
}

fn deadlocked() -> Error {
    let message = "the transaction was rolled back to break a deadlock; run it again";
    Error::new(ErrorKind::Conflict, message)
}
