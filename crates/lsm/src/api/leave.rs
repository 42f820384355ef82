//! Taking a store from its witnesses, so that it can become a cluster. No part of the stable API.
//!
//! The register is retired before any MANIFEST ceases to name it. In between, the store opens with
//! neither key file. Copies from its time with witnesses never open again, as their register refuses
//! them. A copy from before that demands none, so only a heartbeat shows it.

use std::sync::Arc;

use super::Db;
use crate::config::Intent;
use crate::freshness::NO_REGISTER;
use crate::storage::Storage;
use crate::witness::Quorum;
use crate::{Error, ErrorKind, Heartbeat, KeyFile, Options, Result};

impl Db {
    /// Checks the store against the witnesses of `key`, and retires their register. From then on it
    /// opens only with the same key [without them](KeyFile::without_witnesses). After a failure or
    /// a crash, call this again. Returns a heartbeat of the store as the witnesses have known it.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `key` names no witnesses, and the errors of [`open`](Self::open) and
    /// [`close`](Self::close).
    #[doc(hidden)]
    pub fn leave_witnesses(
        storage: Arc<dyn Storage>,
        key: &KeyFile,
        mut options: Options,
    ) -> Result<Heartbeat> {
        options.check_plain_open("leaving the witnesses")?;
        let set =
            key.witnesses().ok_or_else(|| Error::invalid("the key file names no witnesses"))?;
        let (_, newest) = Quorum::connect(set, &options)?.read()?;
        if let Some(retired) = newest.filter(|it| it.successor == Some(NO_REGISTER)) {
            // An earlier call may have finished. If not, the MANIFEST still demands the register.
            let options = options.clone().expect(retired.heartbeat);
            match Self::open_in(storage.clone(), key.clone().without_witnesses(), options) {
                Err(error) if error.kind() == ErrorKind::WrongKey => {}
                opened => return close(&opened?),
            }
        }
        options.intent = Intent::Leave;
        close(&Self::open_in(storage, key, options)?)
    }
}

fn close(db: &Db) -> Result<Heartbeat> {
    let heartbeat = db.heartbeat()?;
    db.close().map(|()| heartbeat)
}
