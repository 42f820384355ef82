//! A limit that cached things share, kept by the clock algorithm. A hit takes no lock.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

use crate::Result;

/// Counts bytes, or open files.
pub(crate) struct Pool {
    limit: usize,
    used: AtomicUsize,
    /// The part of `used` that was granted by `try_charge`.
    granted: AtomicUsize,
    clock: Mutex<Clock>,
}

#[derive(Default)]
struct Clock {
    ring: VecDeque<Weak<dyn Evict>>,
    /// At this length, the ring is cleared of slots that no longer exist.
    purge_at: usize,
}

impl Pool {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        let (used, granted, clock) = Default::default();
        Arc::new(Self { limit, used, granted, clock })
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Takes room for something that the engine cannot do without, and evicts to make up for it.
    pub(crate) fn charge(self: &Arc<Self>, amount: usize) -> Charge {
        if self.used.fetch_add(amount, Relaxed) + amount > self.limit {
            self.evict();
        }
        Charge { pool: Arc::clone(self), amount, granted: false }
    }

    /// Takes room on a caller's behalf. Callers together get no more than `percent` of the pool.
    pub(crate) fn try_charge(self: &Arc<Self>, amount: usize, percent: usize) -> Option<Charge> {
        let share = self.limit / 100 * percent;
        let within = |granted: usize| Some(granted + amount).filter(|&sum| sum <= share);
        self.granted.fetch_update(Relaxed, Relaxed, within).ok()?;
        let mut charge = self.charge(amount);
        charge.granted = true;
        Some(charge)
    }

    fn evict(&self) {
        // Two turns of the clock reach everything.
        let mut turns = 2 * self.clock.lock().ring.len();
        while self.used() > self.limit && turns > 0 {
            turns -= 1;
            let Some(slot) = self.clock.lock().ring.pop_front() else { return };
            if slot.upgrade().is_some_and(|slot| !slot.evict_unless_used()) {
                self.clock.lock().ring.push_back(slot);
            }
        }
    }

    fn track(&self, slot: Weak<dyn Evict>) {
        let mut clock = self.clock.lock();
        if clock.ring.len() >= clock.purge_at {
            clock.ring.retain(|slot| slot.strong_count() > 0);
            clock.purge_at = 2 * clock.ring.len() + 64;
        }
        clock.ring.push_back(slot);
    }
}

/// Room in a pool, given back when dropped.
pub(crate) struct Charge {
    pool: Arc<Pool>,
    amount: usize,
    granted: bool,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.pool.used.fetch_sub(self.amount, Relaxed);
        if self.granted {
            self.pool.granted.fetch_sub(self.amount, Relaxed);
        }
    }
}

/// A place for something that is loaded on demand and may be evicted. It holds its own [`Charge`].
pub(crate) struct Slot<T>(Arc<Cell<T>>);

struct Cell<T> {
    value: ArcSwapOption<T>,
    used: AtomicBool,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(Arc::new(Cell { value: ArcSwapOption::empty(), used: AtomicBool::new(false) }))
    }
}

impl<T: Send + Sync + 'static> Slot<T> {
    /// Calls `read` with the value, which is loaded first if need be.
    #[inline]
    pub(crate) fn with<R>(
        &self,
        pool: &Pool,
        load: impl FnOnce() -> Result<T>,
        read: impl FnOnce(&Arc<T>) -> Result<R>,
    ) -> Result<R> {
        let loaded;
        let guard = self.0.value.load();
        let value = if let Some(value) = &*guard {
            // Looking first keeps the cache line shared between cores.
            if !self.0.used.load(Relaxed) {
                self.0.used.store(true, Relaxed);
            }
            value
        } else {
            loaded = self.fill(pool, load)?;
            &loaded
        };
        read(value)
    }

    /// The value, if it is loaded.
    pub(crate) fn peek(&self) -> Option<Arc<T>> {
        self.0.value.load_full()
    }

    #[cold]
    fn fill(&self, pool: &Pool, load: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let value = Arc::new(load()?);
        if self.0.value.swap(Some(Arc::clone(&value))).is_none() {
            pool.track(Arc::downgrade(&self.0) as Weak<dyn Evict>);
        }
        Ok(value)
    }
}

trait Evict: Send + Sync {
    fn evict_unless_used(&self) -> bool;
}

impl<T: Send + Sync> Evict for Cell<T> {
    fn evict_unless_used(&self) -> bool {
        let evict = !self.used.swap(false, Relaxed);
        if evict {
            self.value.store(None);
        }
        evict
    }
}
