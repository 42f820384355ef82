//! Pauses between tries, for a limited time.

use std::time::Duration;

use tokio::time::{Instant, sleep};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Backoff {
    start: Instant,
    limit: Duration,
    longest_pause: Duration,
}

impl Backoff {
    pub fn new(limit: Duration) -> Self {
        Self { start: Instant::now(), limit, longest_pause: FIRST_PAUSE }
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn time_left(&self) -> Duration {
        self.limit.saturating_sub(self.elapsed())
    }

    /// Backs off, and says whether there is time for another try.
    pub async fn pause(&mut self) -> bool {
        if self.time_left().is_zero() {
            return false;
        }
        sleep(self.longest_pause.mul_f32(fastrand::f32())).await;
        self.longest_pause = MAX_PAUSE.min(2 * self.longest_pause);
        true
    }
}
