//! Where sequence numbers go on after a restore, an accepted loss or a salvage.
//!
//! Two histories that go on from one state must not share numbers, since etcd's revisions follow
//! them. Two restores may know nothing of each other, so only the clock can order them: the store
//! goes on from the time in nanoseconds, which its commits never overtake.
//!
//! The host controls the clock. Whatever the clock says, the jump passes all that was lost and uses
//! up at most half of the numbers.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use authcrypto::random_bytes;

use crate::key::{MAX_SEQUENCE, Sequence};
use crate::{Error, ErrorKind, Result};

/// A jump is at least this long, since what was lost may reach beyond the last heartbeat that
/// anyone has.
const MIN_JUMP: u64 = 1 << 32;
/// The clock counts from the start of 2020.
const ORIGIN: Duration = Duration::from_secs(1_577_836_800);
/// A clock beyond this, in the year 2093, is ignored.
const MAX_CLOCK: u64 = 1 << 61;
/// A clock that is further behind the store's sequence number than this, about an hour, is ignored.
const MAX_LAG: u64 = 1 << 42;
/// Up to this much, about a millisecond, is added at random, because the clock may be coarse.
const JITTER: u64 = 1 << 20;
/// Without a usable clock, a random offset of up to this much keeps two histories apart.
const SCATTER: u64 = 1 << 44;

/// The number to go on from, where `last` is the highest that is known to have been used.
pub(super) fn resume_after(last: Sequence) -> Result<Sequence> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH + ORIGIN).ok();
    let now = now.and_then(|now| u64::try_from(now.as_nanos()).ok());
    choose(last, now, u64::from_le_bytes(random_bytes()?)).ok_or_else(|| {
        let message = format!("no sequence numbers are left to jump to from {last}");
        Error::new(ErrorKind::LimitExceeded, message)
    })
}

fn choose(last: Sequence, now: Option<u64>, chance: u64) -> Option<Sequence> {
    let least = last.checked_add(MIN_JUMP)?;
    let now = now.filter(|&now| now < MAX_CLOCK).map(|now| now + chance % JITTER);
    let resumed = match now.filter(|&now| now + MAX_LAG >= last) {
        // Just after another jump, `least` is ahead of the clock. Adding the time in microseconds
        // still makes a later jump land higher.
        Some(now) => now.max(least + (now + MAX_LAG - last) / 1000),
        None => least.checked_add(chance % SCATTER)?,
    };
    (resumed < MAX_SEQUENCE / 2).then_some(resumed)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 1 << 58;
    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn a_later_jump_from_one_state_lands_higher() {
        for last in [0, NOW - 60 * SECOND, NOW, NOW + 60 * SECOND] {
            let after =
                |seconds, chance| choose(last, Some(NOW + seconds * SECOND), chance).unwrap();
            assert!((0..200).all(|at| after(at + 1, 0) > after(at, u64::MAX) + 900_000));
        }
    }

    #[test]
    fn no_clock_shortens_a_jump_or_makes_two_alike() {
        for now in [None, Some(0), Some(NOW), Some(NOW + 1), Some(MAX_CLOCK), Some(u64::MAX)] {
            for last in [0, NOW, MAX_CLOCK] {
                let [one, other] = [0, 1 << 19].map(|chance| choose(last, now, chance).unwrap());
                assert!(one >= last + MIN_JUMP && other > one);
            }
        }
    }

    #[test]
    fn jumps_stay_in_range() {
        let jump = |last, _| choose(last, Some(MAX_CLOCK - 1), u64::MAX);
        assert!((0..100_000).try_fold(0, jump).is_some());
        for last in [MAX_SEQUENCE / 2 - MIN_JUMP, u64::MAX - MIN_JUMP, u64::MAX] {
            assert_eq!(choose(last, Some(NOW), u64::MAX), None);
        }
    }
}
