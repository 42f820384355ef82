//! The sleep with which back-pressure slows writers down.

use std::time::{Duration, Instant};

const MAX_SLEEP: Duration = Duration::from_secs(1);

/// The delay that the writers of one log owe. It is kept with the log, whose lock protects it.
#[derive(Default)]
pub(crate) struct Delay {
    /// Back-pressure has imposed this much, and no writer has served it yet.
    owed: Duration,
    /// The last sleep overshot by this much, which counts toward the next. So writers sleep as
    /// briefly as the system lets them, and only as often as they must.
    overslept: Duration,
}

impl Delay {
    /// Adds `more` to what is owed, and sleeps if that is not served yet. Returns how long it slept.
    pub(crate) fn serve(&mut self, more: Duration) -> Option<Duration> {
        self.owed += more;
        if self.owed <= self.overslept {
            return None;
        }
        let delay = (std::mem::take(&mut self.owed) - self.overslept).min(MAX_SLEEP);
        let start = Instant::now();
        std::thread::sleep(delay);
        let slept = start.elapsed();
        self.overslept = slept.saturating_sub(delay).min(MAX_SLEEP);
        Some(slept)
    }
}
