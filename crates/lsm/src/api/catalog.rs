//! The names of the keyspaces, kept in the system keyspace of the same tree.
//!
//! Ids are never given out twice, so nothing of a dropped keyspace can show in a later one.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::{Batch, Keyspace};
use crate::engine::Engine;
use crate::key::KeyspaceId;
use crate::keyspace::{LAST_KEYSPACE, NAME_PREFIX, catalog_key, no_such_keyspace};
use crate::{Durability, Error, ErrorKind, Position, Result};

const DEFAULT_NAME: &str = "default";

/// Creates, finds and drops keyspaces.
pub(super) struct Catalog {
    pub(super) default: Keyspace,
    pub(super) system: Keyspace,
    known: RwLock<HashMap<String, Keyspace>>,
    /// This lock is held to change the catalog. A lookup never takes it, as its holder may be
    /// waiting to write.
    changing: Mutex<()>,
}

impl Catalog {
    pub(super) fn new(engine: &Arc<Engine>) -> Self {
        let default = Keyspace::new(engine, KeyspaceId::DEFAULT, DEFAULT_NAME);
        let known = RwLock::new([(DEFAULT_NAME.to_owned(), default.clone())].into());
        Self {
            default,
            system: Keyspace::new(engine, KeyspaceId::SYSTEM, ""),
            known,
            changing: Mutex::new(()),
        }
    }

    pub(super) fn get(&self, name: &str) -> Result<Keyspace> {
        self.find(name)?.ok_or_else(no_such_keyspace)
    }

    /// The keyspace `name`, if it is one that can be dropped.
    pub(super) fn get_to_drop(&self, name: &str) -> Result<Keyspace> {
        let keyspace = self.get(name)?;
        if keyspace.state().id() == KeyspaceId::DEFAULT {
            return Err(Error::invalid("the default keyspace cannot be dropped"));
        }
        Ok(keyspace)
    }

    /// Returns the keyspace `name`. If that is new, it is listed by a commit of `batch`, which
    /// holds no data.
    pub(super) fn create(&self, name: &str, mut batch: Batch) -> Result<Keyspace> {
        // Looking before taking the lock spares most callers from waiting behind a drop, which
        // transactions' locks may hold up.
        if let Some(keyspace) = self.find(name)? {
            return Ok(keyspace);
        }
        let _changing = self.changing.lock();
        if let Some(keyspace) = self.find(name)? {
            return Ok(keyspace);
        }
        let id = self.read_id(LAST_KEYSPACE)?.unwrap_or(KeyspaceId::DEFAULT).0.saturating_add(1);
        if id == u32::MAX {
            return Err(Error::new(
                ErrorKind::LimitExceeded,
                "the store has used up its keyspace ids",
            ));
        }
        let id = KeyspaceId(id);
        batch.put_in(&self.system, LAST_KEYSPACE, id.prefix()).put_in(
            &self.system,
            catalog_key(name)?,
            id.prefix(),
        );
        self.system.engine().transactions().write(batch.0, Durability::Synced)?;
        self.get(name)
    }

    /// Drops the keyspace `name` by a commit of `batch`, which holds no data.
    pub(super) fn remove(&self, name: &str, mut batch: Batch) -> Result<Position> {
        let _changing = self.changing.lock();
        let keyspace = self.get_to_drop(name)?;
        let engine = keyspace.engine();
        let id = keyspace.state().id();
        batch.delete_in(&self.system, catalog_key(name)?).0.add_range(Ok(id.range()));
        // The keyspace is marked as dropped under the lock, so that no write to it commits after
        // the one that empties it. The proposer of a replicated drop has that lock already.
        let lock = || engine.transactions().lock_range(id.range());
        let locks = (!batch.0.is_replicated()).then(lock).transpose()?;
        let position = engine.writer().submit(batch.0, Durability::Synced, None)?;
        keyspace.state().mark_dropped();
        drop(locks);
        self.known.write().remove(name);
        engine.hints().request_flush(position.0);
        Ok(position)
    }

    pub(super) fn names(&self) -> Result<Vec<String>> {
        let names = self.names_after(NAME_PREFIX).chain([Ok(DEFAULT_NAME.to_owned())]);
        let mut names = names.collect::<Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    /// The name of the keyspace `id`, if it exists.
    pub(super) fn name_of(&self, id: KeyspaceId) -> Result<Option<String>> {
        if id == KeyspaceId::DEFAULT {
            return Ok(Some(DEFAULT_NAME.to_owned()));
        }
        for listed in self.system.prefix(NAME_PREFIX) {
            let (key, value) = listed?;
            if value == id.prefix() {
                return Ok(Some(after(NAME_PREFIX, &key)));
            }
        }
        Ok(None)
    }

    /// What follows `prefix` in the keys of the system keyspace.
    pub(super) fn names_after(&self, prefix: &str) -> impl Iterator<Item = Result<String>> {
        self.system.prefix(prefix).map(move |entry| Ok(after(prefix, &entry?.0)))
    }

    fn find(&self, name: &str) -> Result<Option<Keyspace>> {
        if let Some(keyspace) = self.known.read().get(name) {
            return Ok(Some(keyspace.clone()));
        }
        // The lock is held while the tree is read, so that no drop comes between that and the
        // insert.
        let mut known = self.known.write();
        let Some(id) = self.read_id(&catalog_key(name)?)? else { return Ok(None) };
        let first_handle = || Keyspace::new(self.system.engine(), id, name);
        Ok(Some(known.entry(name.to_owned()).or_insert_with(first_handle).clone()))
    }

    fn read_id(&self, key: &str) -> Result<Option<KeyspaceId>> {
        let decode = |bytes: Vec<u8>| match bytes.try_into() {
            Ok(bytes) => Ok(KeyspaceId(u32::from_be_bytes(bytes))),
            Err(_) => Err(Error::newer_format("the list of keyspaces")),
        };
        self.system.get(key)?.map(decode).transpose()
    }
}

fn after(prefix: &str, key: &[u8]) -> String {
    String::from_utf8_lossy(key.get(prefix.len()..).unwrap_or_default()).into_owned()
}
