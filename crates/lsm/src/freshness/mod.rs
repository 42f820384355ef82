//! Detecting rollback and forks.
//!
//! Each open for writing starts an epoch. Within one, history is a line, since one process wrote
//! it. So an epoch and a sequence number name one point of one history, and a store satisfies a
//! heartbeat only if that point is in its own past.

mod heartbeat;
mod lineage;

use authcrypto::MacKey;

pub use self::heartbeat::Heartbeat;
pub(crate) use self::lineage::{Epoch, Lineage};
use crate::key::Sequence;
use crate::version::State;
use crate::{Error, ErrorKind, Result};

pub(crate) type StoreId = [u8; 16];

/// Issues and checks a store's heartbeats.
pub(crate) struct Freshness {
    pub(crate) store: StoreId,
    pub(crate) lineage: Lineage,
    keys: Vec<MacKey>,
}

impl Freshness {
    pub(crate) fn new(state: &State) -> Self {
        let keys = state.identity.heartbeat_keys.iter().map(MacKey::new).collect();
        Self { store: state.identity.store, lineage: state.lineage.clone(), keys }
    }

    /// The heartbeat for `sequence`, which is synced, and no earlier than this epoch's start.
    pub(crate) fn issue(&self, sequence: Sequence) -> Result<Heartbeat> {
        let key = self.keys.last().ok_or_else(|| Error::newer_format("the MANIFEST"))?;
        let epoch = self.lineage.epoch_of_last(sequence);
        Ok(Heartbeat::sign(key, self.store, self.keys.len() - 1, epoch, sequence))
    }

    /// Checks `heartbeat` against a store whose last commit is `last`.
    pub(crate) fn check(&self, heartbeat: &Heartbeat, last: Sequence) -> Result<()> {
        if heartbeat.store != self.store {
            let message = "the heartbeat is from another store; this one may have been replaced";
            return Err(Error::new(ErrorKind::Forked, message));
        }
        let Some(key) = self.keys.get(heartbeat.generation) else {
            let message = "rolled back: the heartbeat is from after a change of key";
            return Err(Error::new(ErrorKind::RolledBack, message));
        };
        heartbeat.verify(key)?;
        self.lineage.check(heartbeat.epoch, heartbeat.sequence(), last)
    }
}
