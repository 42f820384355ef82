//! Detecting rollback and forks.
//!
//! Each open for writing starts an epoch. Within one, history is a line, since one process wrote
//! it. So an epoch and a sequence number name one point of one history, and a store satisfies a
//! heartbeat only if that point is in its own past.

mod epoch;
mod heartbeat;
mod jump;
mod lineage;
mod published;

use authcrypto::{MacKey, Secret};
use parking_lot::RwLock;

pub(crate) use self::epoch::{Epoch, StoreId};
pub use self::heartbeat::Heartbeat;
pub(crate) use self::lineage::Lineage;
pub(crate) use self::published::{NO_REGISTER, Published, RegisterId};
use crate::key::Sequence;
use crate::{Error, ErrorKind, Result};

/// Issues and checks a store's heartbeats.
pub(crate) struct Freshness {
    pub(crate) store: StoreId,
    pub(crate) lineage: Lineage,
    keys: RwLock<Vec<MacKey>>,
    is_enrolled: bool,
}

impl Freshness {
    /// A store `is_enrolled` if its MANIFEST names a register.
    pub(crate) fn new(
        store: StoreId,
        lineage: Lineage,
        keys: &[Secret],
        is_enrolled: bool,
    ) -> Self {
        let keys = RwLock::new(keys.iter().map(MacKey::new).collect());
        Self { store, lineage, keys, is_enrolled }
    }

    /// Signs heartbeats with `key` from now on. The synced MANIFEST must already hold it.
    pub(crate) fn add_key(&self, key: &Secret) {
        self.keys.write().push(MacKey::new(key));
    }

    /// The heartbeat for `sequence`, which is synced, and no earlier than this epoch's start.
    pub(crate) fn issue(&self, sequence: Sequence) -> Result<Heartbeat> {
        let keys = self.keys.read();
        let key = keys.last().ok_or_else(|| Error::newer_format("the MANIFEST"))?;
        let epoch = self.lineage.epoch_of_last(sequence);
        Ok(Heartbeat::sign(key, self.store, keys.len() - 1, epoch, sequence))
    }

    /// Like [`check`](Self::check), for a heartbeat that a witness holds. The store must also
    /// descend from the epoch that published it. Any other copy may hold writes that the publisher
    /// never saw, and so reported as absent.
    pub(crate) fn check_published(&self, published: &Published, last: Sequence) -> Result<()> {
        self.check(&published.heartbeat, last)?;
        // A record of format 1 has only the number of the publishing epoch, and not its id. A copy
        // that was never enrolled can reach that number without claiming it, so it does not pass.
        if self.is_enrolled && self.lineage.has_publisher_of(published) {
            Ok(())
        } else if self.lineage.current.number < published.term {
            let message = "rolled back: this copy is from before the store was last opened";
            Err(Error::new(ErrorKind::RolledBack, message))
        } else {
            let message = "forked: this copy does not descend from the store's last open";
            Err(Error::new(ErrorKind::Forked, message))
        }
    }

    /// Checks `heartbeat` against a store whose last commit is `last`.
    pub(crate) fn check(&self, heartbeat: &Heartbeat, last: Sequence) -> Result<()> {
        self.check_origin(heartbeat, false)?;
        self.lineage.check(heartbeat.epoch, heartbeat.sequence(), last)
    }

    /// Checks that this store, or a copy of it, issued `heartbeat`. If a witness `vouches` for it,
    /// its key need not be known.
    pub(crate) fn check_origin(&self, heartbeat: &Heartbeat, vouches: bool) -> Result<()> {
        if heartbeat.store != self.store {
            let message = "the heartbeat is from another store; this one may have been replaced";
            return Err(Error::new(ErrorKind::Forked, message));
        }
        match self.keys.read().get(heartbeat.generation) {
            _ if vouches => Ok(()),
            Some(key) => heartbeat.verify(key),
            None => {
                let message = "rolled back: the heartbeat is from after a change of key";
                Err(Error::new(ErrorKind::RolledBack, message))
            }
        }
    }
}
