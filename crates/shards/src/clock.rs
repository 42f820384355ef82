//! Time, in ticks. It decides when to try again and when to give up, and never what is true.

use tokio::sync::watch;

/// Once the member has stopped, every deadline has passed.
const STOPPED: u64 = u64::MAX;

#[derive(Default)]
pub(crate) struct Clock(watch::Sender<u64>);

impl Clock {
    pub fn now(&self) -> u64 {
        *self.0.borrow()
    }

    /// The tick that comes so many `ticks` from now.
    pub fn after(&self, ticks: u64) -> u64 {
        self.now().saturating_add(ticks)
    }

    pub fn tick(&self) {
        self.0.send_modify(|now| *now = now.saturating_add(1));
    }

    pub fn stop(&self) {
        self.0.send_replace(STOPPED);
    }

    pub async fn until(&self, deadline: u64) {
        drop(self.0.subscribe().wait_for(|now| *now >= deadline).await);
    }

    /// Waits for so many `ticks`, and says whether the member is still running.
    pub async fn sleep(&self, ticks: u64) -> bool {
        self.until(self.after(ticks)).await;
        self.now() != STOPPED
    }

    /// Runs `work`, unless the `deadline` comes first.
    pub async fn before<T>(&self, deadline: u64, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = work => Some(output),
            () = self.until(deadline) => None,
        }
    }
}
