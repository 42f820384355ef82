//! The history as it was at one moment.

use std::sync::Arc;

use lsm::Snapshot;

use super::keyspaces::Keyspaces;
use super::read::{Reader, Source};
use super::records::State;
use crate::etcd::config::Config;

/// A snapshot of the history. On a full disk it may hold the pieces of an unfinished edit, which
/// ranges and watches pass over as they do any later revision.
pub struct History {
    keyspaces: Arc<Keyspaces>,
    snapshot: Snapshot,
    /// Its revision, and how far it has been compacted.
    pub state: State,
    /// The settings, alarms and users at that moment.
    pub config: Arc<Config>,
}

impl History {
    pub(crate) fn new(
        keyspaces: Arc<Keyspaces>,
        snapshot: Snapshot,
        state: State,
        config: Arc<Config>,
    ) -> Self {
        Self { keyspaces, snapshot, state, config }
    }

    /// Reads the snapshot.
    pub fn reader(&self) -> Reader<'_> {
        Reader::new(&self.keyspaces, Source::Snapshot(&self.snapshot), self.state)
    }

    /// Tells the engine that cleaning has deleted `bytes` of the log, so that it frees their space.
    pub fn reclaim(&self, bytes: usize) {
        self.keyspaces.log.reclaim(..self.state.uncleaned.key(), bytes as u64);
    }
}
