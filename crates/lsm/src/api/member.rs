//! The store of a cluster's member. No part of the stable API.
//!
//! A flag in the MANIFEST keeps it from being opened as a store of its own, where a write would
//! make it differ from the other replicas.

use std::sync::Arc;

use authcrypto::Secret;

use super::Db;
use super::backup::Export;
use crate::version::Change;
use crate::{Error, Heartbeat, KeyFile, Result};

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

    /// Whether a member's store is sealed under another root key than that of `key`.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `key` names witnesses or another store, so that it could not be given.
    #[doc(hidden)]
    pub fn needs_rotation_to(&self, key: &KeyFile) -> Result<bool> {
        self.engine().tree().with_manifest(|manifest| {
            if key.witnesses().is_some() {
                return Err(Error::witnessed_member());
            }
            if key.store().is_some_and(|store| store != manifest.state.identity.store) {
                return Err(Error::invalid("the new key file names another store"));
            }
            Ok(manifest.key().secret().expose() != key.root().secret().expose())
        })
    }

    /// What [`check_heartbeat`](Self::check_heartbeat) does now, for use without the store.
    #[doc(hidden)]
    pub fn heartbeat_check(&self) -> impl Fn(&Heartbeat) -> Result<()> + Send + Sync + use<> {
        let tree = self.engine().tree();
        let freshness = tree.with_manifest(|manifest| manifest.state.freshness());
        let last = tree.visible();
        move |heartbeat| freshness.check(heartbeat, last)
    }

    /// Flushes a MemTable that was begun while fewer stores [shared](crate::Options::shared) the
    /// budget, and holds more than its part by now.
    ///
    /// # Errors
    ///
    /// Those of [`flush`](Self::flush).
    #[doc(hidden)]
    pub fn fit_memory(&self) -> Result<()> {
        let tree = self.engine().tree();
        let active = Arc::clone(&tree.view().active);
        let is_due = active.last_sequence().is_some() && tree.is_over_share(&active);
        drop(active);
        if is_due { self.flush() } else { Ok(()) }
    }

    /// Makes one backup's catalog of those of this store's cluster, with the first group's first.
    ///
    /// # Errors
    ///
    /// `WrongKey` if one of them is under another key than this store, as during a rotation.
    #[doc(hidden)]
    pub fn bundle_catalogs(&self, catalogs: &[Vec<u8>]) -> Result<Vec<u8>> {
        Export::bundle(
            catalogs,
            &self.engine().tree().with_manifest(|manifest| manifest.key().clone()),
        )
    }

    /// A secret that all copies of this store share, and that a key rotation does not change.
    #[doc(hidden)]
    pub fn cluster_secret(&self) -> Secret {
        self.engine().tree().with_manifest(|manifest| manifest.state.identity.cluster_secret())
    }
}
