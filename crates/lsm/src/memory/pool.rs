//! A limit that cached items share. The CLOCK algorithm evicts items to stay within it, so a hit
//! takes no lock.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::Result;

/// A limit on bytes, or on open files, and how much of it is in use.
pub(crate) struct Pool {
    limit: usize,
    used: AtomicUsize,
    /// The part of `used` that was granted by `try_charge`.
    granted: AtomicUsize,
    clock: Mutex<Clock>,
}

#[derive(Default)]
struct Clock {
    ring: VecDeque<(Weak<dyn Evict>, usize)>,
    /// At this length, the ring is cleared of slots that no longer exist.
    purge_at: usize,
}

impl Pool {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        let used = AtomicUsize::new(0);
        let granted = AtomicUsize::new(0);
        let clock = Mutex::default();
        Arc::new(Self { limit, used, granted, clock })
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Takes room for something that the engine cannot do without. It never fails, and evicts
    /// cached items to make up for it.
    pub(crate) fn charge(self: &Arc<Self>, amount: usize) -> Charge {
        self.add(amount);
        Charge { pool: Arc::clone(self), amount, granted: false }
    }

    /// Takes room for a scan or a transaction, unless all such charges together would exceed
    /// `percent` of the pool.
    pub(crate) fn try_charge(self: &Arc<Self>, amount: usize, percent: usize) -> Option<Charge> {
        let mut charge = Charge { pool: Arc::clone(self), amount: 0, granted: true };
        charge.try_resize(amount, percent).then_some(charge)
    }

    /// The size of `percent` of the pool.
    pub(crate) fn share(&self, percent: usize) -> usize {
        self.limit / 100 * percent
    }

    fn add(&self, amount: usize) {
        if self.used.fetch_add(amount, Relaxed) + amount > self.limit {
            self.evict();
        }
    }

    fn evict(&self) {
        // Two turns of the clock reach everything.
        let mut turns = 2 * self.clock.lock().ring.len();
        while self.used() > self.limit && turns > 0 {
            turns -= 1;
            let Some((cells, i)) = self.clock.lock().ring.pop_front() else { return };
            if cells.upgrade().is_some_and(|cells| cells.evict_unless_used(i)) {
                self.clock.lock().ring.push_back((cells, i));
            }
        }
    }

    fn track(&self, cells: Weak<dyn Evict>, i: usize) {
        let mut clock = self.clock.lock();
        if clock.ring.len() >= clock.purge_at {
            clock.ring.retain(|(cells, _)| cells.strong_count() > 0);
            clock.purge_at = 2 * clock.ring.len() + 64;
        }
        clock.ring.push_back((cells, i));
    }
}

/// Room in a pool, given back when dropped.
pub(crate) struct Charge {
    pool: Arc<Pool>,
    amount: usize,
    granted: bool,
}

impl Charge {
    pub(crate) fn amount(&self) -> usize {
        self.amount
    }

    /// Resizes a charge from [`Pool::try_charge`] to `total`, under the same limit, and says
    /// whether it could.
    pub(crate) fn try_resize(&mut self, total: usize, percent: usize) -> bool {
        if total > self.amount {
            let more = total - self.amount;
            let share = self.pool.share(percent);
            let within = |granted: usize| Some(granted + more).filter(|&sum| sum <= share);
            if self.pool.granted.fetch_update(Relaxed, Relaxed, within).is_err() {
                return false;
            }
            self.pool.add(more);
        } else if total < self.amount {
            self.pool.used.fetch_sub(self.amount - total, Relaxed);
            self.pool.granted.fetch_sub(self.amount - total, Relaxed);
        }
        self.amount = total;
        true
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.pool.used.fetch_sub(self.amount, Relaxed);
        if self.granted {
            self.pool.granted.fetch_sub(self.amount, Relaxed);
        }
    }
}

/// Places for things that are loaded on demand and may be evicted. Each holds its own [`Charge`].
pub(crate) struct Slots<T>(Arc<Cells<T>>);

/// The cells are stored side by side, so that the few bytes which every lookup touches stay in the
/// processor's cache.
type Cells<T> = SmallVec<[Cell<T>; 1]>;

struct Cell<T> {
    value: ArcSwapOption<T>,
    used: AtomicBool,
}

impl<T: Send + Sync + 'static> Slots<T> {
    pub(crate) fn new(count: usize) -> Self {
        let empty = |_| Cell { value: ArcSwapOption::empty(), used: AtomicBool::new(false) };
        Self(Arc::new((0..count).map(empty).collect()))
    }

    /// Calls `read` with the value of slot `i`, which is loaded first if need be.
    #[inline]
    pub(crate) fn with<R>(
        &self,
        i: usize,
        pool: &Pool,
        load: impl FnOnce() -> Result<T>,
        read: impl FnOnce(&Arc<T>) -> Result<R>,
    ) -> Result<R> {
        let loaded;
        let held = self.0.get(i).map(|cell| (cell, cell.value.load()));
        let value = if let Some((cell, guard)) = &held
            && let Some(value) = &**guard
        {
            // The flag is written only if it is not set yet, so that cores can keep sharing its
            // cache line.
            if !cell.used.load(Relaxed) {
                cell.used.store(true, Relaxed);
            }
            value
        } else {
            loaded = self.fill(i, pool, load)?;
            &loaded
        };
        read(value)
    }

    /// The value of slot `i`, if it is loaded.
    pub(crate) fn peek(&self, i: usize) -> Option<Arc<T>> {
        self.0.get(i)?.value.load_full()
    }

    #[cold]
    fn fill(&self, i: usize, pool: &Pool, load: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let value = Arc::new(load()?);
        if self.0.get(i).is_some_and(|cell| cell.value.swap(Some(Arc::clone(&value))).is_none()) {
            pool.track(Arc::downgrade(&self.0) as Weak<dyn Evict>, i);
        }
        Ok(value)
    }
}

trait Evict: Send + Sync {
    /// Evicts slot `i` unless it was used since the last call, and says whether it stays.
    fn evict_unless_used(&self, i: usize) -> bool;
}

impl<T: Send + Sync> Evict for Cells<T> {
    fn evict_unless_used(&self, i: usize) -> bool {
        let Some(cell) = self.get(i) else { return false };
        let stays = cell.used.swap(false, Relaxed);
        if !stays {
            cell.value.store(None);
        }
        stays
    }
}
