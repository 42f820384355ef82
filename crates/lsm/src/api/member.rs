//! The store of a cluster's member. No part of the stable API.
//!
//! A flag in the MANIFEST keeps it from being opened as a store of its own, where a write would
//! make it differ from the other replicas.

use authcrypto::Secret;

use super::Db;
use crate::version::Change;
use crate::{Error, Result};

impl Db {
    /// Whether the store belongs to a cluster's member.
    #[doc(hidden)]
    pub fn is_member(&self) -> bool {
        self.engine().tree().with_manifest(|manifest| manifest.state.is_member)
    }

    /// Makes every write so far durable, and then sets the flag, unless it is set. From then on the
    /// store opens only with [`Options::member`](crate::Options::member).
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the store has witnesses, or an error of [`sync`](Self::sync). After the
    /// latter, the next open may or may not find the flag.
    #[doc(hidden)]
    pub fn become_member(&self) -> Result<()> {
        let engine = self.engine();
        if engine.tree().with_manifest(|manifest| manifest.state.register.is_some()) {
            return Err(Error::witnessed_member());
        }
        self.sync()?;
        if self.is_member() {
            return Ok(());
        }
        engine.writer().prepare_to_write()?;
        let mut wal = engine.log().lock();
        let wal = wal.as_mut().ok_or_else(Error::closed)?;
        engine.scheduler().flush_locked(wal)?;
        engine.log().switch_empty_log(wal, Change::Member)
    }

    /// A secret that all copies of this store share, and that a key rotation does not change.
    #[doc(hidden)]
    pub fn cluster_secret(&self) -> Secret {
        self.engine().tree().with_manifest(|manifest| manifest.state.identity.cluster_secret())
    }
}
