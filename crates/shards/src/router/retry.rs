//! Trying again while a shard has no leader, or the directory is behind.

use tokio::sync::watch;

use crate::context::Context;
use crate::error::{Error, Result};

pub(crate) struct Retry<'a> {
    cx: &'a Context,
    changes: watch::Receiver<()>,
    deadline: u64,
}

impl<'a> Retry<'a> {
    pub fn new(cx: &'a Context) -> Self {
        Self { cx, changes: cx.directory.changes(), deadline: cx.deadline() }
    }

    /// Gives `outcome`, unless that is [`Elsewhere`](Error::Elsewhere) and there is time for another
    /// try. It then waits for a tick, or until the directory has news.
    pub async fn settle<T>(&mut self, outcome: Result<T>) -> Option<Result<T>> {
        match outcome {
            Err(Error::Elsewhere) => self.pause().await.err().map(Err),
            outcome => Some(outcome),
        }
    }

    pub async fn pause(&mut self) -> Result<()> {
        let clock = &self.cx.clock;
        if clock.now() >= self.deadline {
            return Err(replication::Error::NoQuorum.into());
        }
        clock.before(clock.after(1), self.changes.changed()).await;
        Ok(())
    }
}
