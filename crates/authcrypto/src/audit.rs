//! Test hooks, inert until a thread calls [`start`]: seeded randomness, so that a simulated run
//! replays exactly, and a record of every (key, nonce) pair that the thread seals under.

use std::cell::RefCell;
use std::collections::HashSet;

use crate::Secret;
use crate::gcm::Nonce;

/// What a thread sealed between [`start`] and [`finish`].
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Report {
    /// Messages sealed.
    pub seals: u64,
    /// Messages sealed under a (key, nonce) pair that had been used before.
    pub reuses: u64,
}

struct Audit {
    rng: fastrand::Rng,
    used: HashSet<([u8; 32], Nonce)>,
    report: Report,
}

thread_local! {
    static AUDIT: RefCell<Option<Audit>> = const { RefCell::new(None) };
}

/// Makes this thread's keys **predictable** from `seed`, and starts to record its nonces.
pub fn start(seed: u64) {
    let rng = fastrand::Rng::with_seed(seed);
    AUDIT.set(Some(Audit { rng, used: HashSet::new(), report: Report::default() }));
}

/// Returns this thread to real randomness, and reports what it has sealed since [`start`].
pub fn finish() -> Report {
    AUDIT.take().map(|audit| audit.report).unwrap_or_default()
}

pub(crate) fn fill_if_seeded(bytes: &mut [u8]) -> bool {
    AUDIT.with_borrow_mut(|audit| audit.as_mut().map(|audit| audit.rng.fill(bytes)).is_some())
}

pub(crate) fn record(key: &Secret, nonce: Nonce) {
    AUDIT.with_borrow_mut(|audit| {
        if let Some(audit) = audit {
            audit.report.seals += 1;
            audit.report.reuses += u64::from(!audit.used.insert((*key.expose(), nonce)));
        }
    });
}
