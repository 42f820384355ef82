//! A counter that readers on different cores can raise without sharing a cache line.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

const STRIPES: usize = 16;

#[derive(Default)]
pub(crate) struct Counter([Stripe; STRIPES]);

#[derive(Default)]
#[repr(align(64))]
struct Stripe(AtomicU64);

impl Counter {
    /// Adds to this thread's part of the count, and returns that part as it was.
    #[inline]
    pub(crate) fn add(&self, amount: u64) -> u64 {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed) % STRIPES);
        let stripe = self.0.get(STRIPE.with(|stripe| *stripe));
        stripe.map_or(0, |stripe| stripe.0.fetch_add(amount, Relaxed))
    }

    pub(crate) fn reset(&self) {
        self.0.iter().for_each(|stripe| stripe.0.store(0, Relaxed));
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.iter().map(|stripe| stripe.0.load(Relaxed)).sum()
    }
}
