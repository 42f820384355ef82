//! Changing the root key. It seals only the MANIFEST, so no table is touched.

use authcrypto::Secret;

use super::{Engine, Task};
use crate::key::KeyspaceId;
use crate::memtable::Footprint;
use crate::storage::FileKind;
use crate::version::Change;
use crate::witness::Witnesses;
use crate::write::Wal;
use crate::{Batch, Durability, Error, ErrorKind, KeyFile, Result};

/// In the system keyspace. Writing it makes a rotation a commit, which heartbeats can cover.
const MARK: &[u8] = b"key rotated";

impl Engine {
    pub(crate) fn rotate_key(&self, key: &KeyFile) -> Result<()> {
        self.check_writable()?;
        self.rounds.iter().try_for_each(|rounds| rounds.check())?;
        {
            let mut wal = self.wal.lock();
            let wal = wal.as_mut().ok_or_else(Error::closed)?;
            self.check_successor(key)?;
            // This leaves the open log empty, so it can be dropped with its key.
            self.rotate(wal, Footprint::default())?;
            self.switch_key(wal, key).map_err(in_doubt)?;
        }
        let mut batch = Batch::new();
        batch.add(KeyspaceId::SYSTEM, MARK, Some(&[]));
        let durability =
            if self.rounds.is_some() { Durability::Stable } else { Durability::Synced };
        self.write(batch, durability).map_err(in_doubt)?;
        // The old MANIFEST would give the tables' keys to whoever has the old root key.
        if self.tables.trash.held() > 0 {
            self.confirm().wait().map_err(in_doubt)?;
        }
        while self.step(Task::Tidy).map_err(in_doubt)? {}
        self.tables.directory.sync_names().map_err(in_doubt)
    }

    fn check_successor(&self, key: &KeyFile) -> Result<()> {
        let manifest = self.manifest.lock();
        if manifest.key().secret().expose() == key.root().secret().expose() {
            return Err(Error::new(ErrorKind::AlreadyExists, "the store already has this key"));
        }
        if manifest.state.register != key.witnesses().map(Witnesses::id)
            || key.store().is_some_and(|store| store != manifest.state.identity.store)
        {
            return Err(Error::invalid(
                "the new key file must name the same witnesses and store as the old one",
            ));
        }
        Ok(())
    }

    /// Starts a MANIFEST, a log and a heartbeat key of which the old root key reveals nothing.
    fn switch_key(&self, wal: &mut Wal, key: &KeyFile) -> Result<()> {
        let (next, heartbeat_key) =
            (self.create_wal().map_err(|it| self.halt(&it))?, Secret::random()?);
        let mut manifest = self.manifest.lock();
        self.failure().map_or(Ok(()), Err)?;
        manifest.state.logs.retain(|log| log.name != wal.log.name);
        manifest.state.apply(Change::PlaceLog(next.log.clone()));
        manifest.state.identity.heartbeat_keys.push(heartbeat_key.clone());
        // Halted under the lock, as either of two files may now be the MANIFEST.
        let old = manifest
            .rotate(self.new_name(FileKind::Manifest), key.root())
            .map_err(|it| self.halt(&it))?;
        drop(manifest);
        self.freshness.add_key(&heartbeat_key);
        [old, wal.log.name].into_iter().for_each(|name| self.tables.trash.add(name));
        *self.open_log.lock() = Some((next.log.name, next.writer.syncer()));
        *wal = next;
        Ok(())
    }
}

fn in_doubt(cause: Error) -> Error {
    cause.leading_to(ErrorKind::OutcomeUnknown, "the store may have either key now, so keep both")
}
