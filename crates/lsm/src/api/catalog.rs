//! The names of the keyspaces, kept in the system keyspace of the same tree.
//!
//! Ids are never given out twice, so nothing of a dropped keyspace can show in a later one.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, RwLock};

use super::Keyspace;
use crate::engine::Engine;
use crate::key::{KeyspaceId, Sequence};
use crate::read::Pin;
use crate::{Batch, Durability, Error, ErrorKind, Position, Result};

const DEFAULT_NAME: &str = "default";
const MAX_NAME_LEN: usize = 255;
/// In the system keyspace: this and a name map to an id.
pub(crate) const NAME_PREFIX: &str = "keyspace/";
/// In the system keyspace: the last id that was given out.
pub(crate) const LAST_KEYSPACE: &str = "last keyspace";

/// What all handles to one keyspace share.
pub(crate) struct Space {
    pub(crate) id: KeyspaceId,
    pub(super) name: String,
    instance: u64,
    /// The keyspace is known to have had its name from this sequence number on.
    named_since: Sequence,
    dropped: AtomicBool,
}

impl Space {
    /// Whether this may be used with the open store `instance`.
    #[inline]
    pub(crate) fn check(&self, instance: u64) -> Result<()> {
        if self.instance != instance {
            return Err(Error::invalid(
                "the keyspace's handle is from another store, or an earlier open",
            ));
        }
        if self.dropped.load(Ordering::Acquire) { Err(no_such_keyspace()) } else { Ok(()) }
    }

    /// Whether the name belonged to an earlier keyspace at `pin`. Reading this one there would
    /// find nothing, where the name had contents.
    pub(crate) fn has_replaced_another(&self, pin: &Pin) -> Result<bool> {
        if pin.at >= self.named_since {
            return Ok(false);
        }
        let listed_at = KeyspaceId::SYSTEM.key(entry(&self.name)?.as_bytes());
        let id = pin.engine.get(&listed_at, Some(pin.at))?;
        Ok(id.is_some_and(|id| id != self.id.prefix()))
    }
}

pub(crate) struct Catalog {
    pub(super) default: Keyspace,
    system: Keyspace,
    known: RwLock<HashMap<String, Keyspace>>,
    /// Held to change the catalog. A lookup never takes it, as its holder may be waiting to write.
    turn: Mutex<()>,
}

impl Catalog {
    pub(super) fn new(engine: &Arc<Engine>) -> Self {
        let default = handle(engine, KeyspaceId::DEFAULT, DEFAULT_NAME);
        let known = RwLock::new([(DEFAULT_NAME.to_owned(), default.clone())].into());
        Self {
            default,
            system: handle(engine, KeyspaceId::SYSTEM, ""),
            known,
            turn: Mutex::new(()),
        }
    }

    pub(super) fn get(&self, name: &str) -> Result<Keyspace> {
        self.find(name)?.ok_or_else(no_such_keyspace)
    }

    /// The new keyspace is listed by `batch`, which is empty.
    pub(super) fn create(&self, name: &str, mut batch: Batch) -> Result<Keyspace> {
        // Looking first spares most callers the wait for a drop that someone's locks hold up.
        if let Some(keyspace) = self.find(name)? {
            return Ok(keyspace);
        }
        let _turn = self.turn.lock();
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
            entry(name)?,
            id.prefix(),
        );
        self.system.engine.write(batch, Durability::Synced)?;
        self.get(name)
    }

    pub(super) fn remove(&self, name: &str) -> Result<Position> {
        let _turn = self.turn.lock();
        let Keyspace { engine, space } = self.find(name)?.ok_or_else(no_such_keyspace)?;
        if space.id == KeyspaceId::DEFAULT {
            return Err(Error::invalid("the default keyspace cannot be dropped"));
        }
        let mut batch = Batch::new();
        batch.delete_in(&self.system, entry(name)?).add_range(Ok(space.id.range()));
        // Marked under the lock, so that no write to the keyspace commits after the one that empties it.
        let locks = engine.lock_out(space.id.range())?;
        let position = engine.submit(batch, Durability::Synced, None)?;
        space.dropped.store(true, Ordering::Release);
        drop(locks);
        self.known.write().remove(name);
        engine.flush_soon(position.0);
        Ok(position)
    }

    pub(super) fn names(&self) -> Result<Vec<String>> {
        let names = self.names_after(NAME_PREFIX).chain([Ok(DEFAULT_NAME.to_owned())]);
        let mut names = names.collect::<Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    /// The name of the keyspace `id`, if it exists.
    pub(crate) fn name_of(&self, id: KeyspaceId) -> Result<Option<String>> {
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
    pub(crate) fn names_after(&self, prefix: &str) -> impl Iterator<Item = Result<String>> {
        self.system.prefix(prefix).map(move |entry| Ok(after(prefix, &entry?.0)))
    }

    fn find(&self, name: &str) -> Result<Option<Keyspace>> {
        if let Some(keyspace) = self.known.read().get(name) {
            return Ok(Some(keyspace.clone()));
        }
        // Held while the tree is read, so that a drop cannot pass between that and the insert.
        let mut known = self.known.write();
        let Some(id) = self.read_id(&entry(name)?)? else { return Ok(None) };
        let first_handle = || handle(&self.system.engine, id, name);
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

fn handle(engine: &Arc<Engine>, id: KeyspaceId, name: &str) -> Keyspace {
    let is_permanent = [KeyspaceId::SYSTEM, KeyspaceId::DEFAULT].contains(&id);
    let space = Space {
        id,
        name: name.to_owned(),
        instance: engine.instance,
        named_since: if is_permanent { 0 } else { engine.visible.load(Ordering::Acquire) },
        dropped: false.into(),
    };
    Keyspace { engine: Arc::clone(engine), space: Arc::new(space) }
}

fn after(prefix: &str, key: &[u8]) -> String {
    String::from_utf8_lossy(key.get(prefix.len()..).unwrap_or_default()).into_owned()
}

/// The key under which `name` is listed.
fn entry(name: &str) -> Result<String> {
    check_name("a keyspace", name).map(|()| format!("{NAME_PREFIX}{name}"))
}

/// Names are printed as they are, so they hold no control characters.
pub(crate) fn check_name(of: &str, name: &str) -> Result<()> {
    if name.len() > MAX_NAME_LEN {
        let message = format!("{of}'s name may be at most {MAX_NAME_LEN} bytes long");
        return Err(Error::new(ErrorKind::LimitExceeded, message));
    }
    if name.is_empty() || name.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "{of}'s name may not be empty or hold control characters"
        )));
    }
    Ok(())
}

fn no_such_keyspace() -> Error {
    Error::new(ErrorKind::NoSuchKeyspace, "no such keyspace; it was dropped, or never created")
}
