//! Threads of which one runs at a time, in an order that follows from a seed.

use std::sync::Arc;
use std::thread;

use fastrand::Rng;
use parking_lot::{Condvar, Mutex, MutexGuard};

/// Interleaves processes at their calls to disks and witnesses. Clones share it.
#[derive(Clone)]
pub struct Scheduler(Arc<(Mutex<Turns>, Condvar)>);

struct Turns {
    rng: Rng,
    running: usize,
    unfinished: Vec<usize>,
    /// How many more calls the running thread makes before the next switch.
    slice: u32,
}

/// Passes the turn on when its thread ends, by a panic too.
struct Finish<'a>(&'a Scheduler, usize);

impl Scheduler {
    /// A scheduler with no threads yet.
    pub fn new(seed: u64) -> Self {
        let turns =
            Turns { rng: Rng::with_seed(seed), running: 0, unfinished: Vec::new(), slice: 0 };
        Self(Arc::new((Mutex::new(turns), Condvar::new())))
    }

    /// Runs `work` on `count` threads, and returns when all have ended.
    pub fn run(&self, count: usize, work: impl Fn(usize) + Sync) {
        let mut turns = self.0.0.lock();
        turns.running = 0;
        turns.unfinished = (0..count).collect();
        drop(turns);
        thread::scope(|scope| {
            for id in 0..count {
                let work = &work;
                scope.spawn(move || {
                    self.0.1.wait_while(&mut self.0.0.lock(), |turns| turns.running != id);
                    let _finish = Finish(self, id);
                    work(id);
                });
            }
        });
    }

    /// May let other threads run first.
    pub(crate) fn pause(&self) {
        let mut turns = self.0.0.lock();
        if turns.slice > 0 || turns.unfinished.is_empty() {
            turns.slice = turns.slice.saturating_sub(1);
            return;
        }
        let own = turns.running;
        self.pass_on(&mut turns);
        self.0.1.wait_while(&mut turns, |turns| turns.running != own);
    }

    /// Gives the turn to a random thread. The slices vary widely in length, so that both close
    /// races and long stalls happen.
    fn pass_on(&self, turns: &mut MutexGuard<'_, Turns>) {
        let Turns { rng, running, unfinished, slice } = &mut **turns;
        *running = rng.choice(&*unfinished).copied().unwrap_or(*running);
        let longest = 2 << rng.u32(..8);
        *slice = rng.u32(..longest);
        self.0.1.notify_all();
    }
}

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        let mut turns = self.0.0.0.lock();
        turns.unfinished.retain(|&id| id != self.1);
        self.0.pass_on(&mut turns);
    }
}
