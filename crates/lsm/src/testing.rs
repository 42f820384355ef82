//! Hooks for the simulator. No part of the stable API.

pub use crate::engine::Task;
use crate::{Db, Options, Result, TransactionOptions};

impl Options {
    /// Starts no threads. Background work is done by [`Db::step`], and by calls that wait for it.
    pub fn manual_background(mut self) -> Self {
        self.manual = true;
        self
    }
}

impl Db {
    /// Does one piece of background work, and says whether there was any.
    pub fn step(&self, task: Task) -> Result<bool> {
        self.engine().step(task)
    }
}

impl TransactionOptions {
    /// Commits without checking the reads, which shows that a history checker notices.
    pub fn without_validation(mut self) -> Self {
        self.skips_validation = true;
        self
    }
}
