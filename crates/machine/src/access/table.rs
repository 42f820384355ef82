//! The rights of all clients: their records in the store, and the copy of those in memory.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use lsm::{Batch, Committer, Db, ErrorKind, Position};
use parking_lot::{Mutex, RwLock};
use prost::Message;
use sealstone_proto::v1::{ClientAccess, Grant, Reason};

use super::owners::Succession;
use super::principal::{ClientId, Principal};
use super::rights::Rights;
use crate::error::{Error, Result};

/// This keyspace holds a `ClientAccess` message under each client's id.
const KEYSPACE: &str = ".access";
/// The key of the [`Succession`], in the keyspace that has no name.
const SUCCESSION: &str = "owners";
/// The records are limited because all of them are kept in memory.
const MAX_STORED_BYTES: usize = 8 << 20;
const MAX_GRANTS: usize = 256;
const UNREADABLE: Error = Error::Unreadable("the stored rights are in a newer format");

type Granted = RwLock<HashMap<ClientId, Arc<Rights>>>;

pub(crate) struct RightsTable {
    everything: Arc<Rights>,
    /// This is read from the store when it is first needed.
    granted: OnceLock<Granted>,
    /// So is this, and again after each change.
    succession: RwLock<Option<Arc<Succession>>>,
    /// Whoever changes a record holds this, from reading the old one until the new one is in force.
    changing: Mutex<()>,
}

impl Default for RightsTable {
    fn default() -> Self {
        let everything = Arc::new(Rights::everything());
        let (granted, succession, changing) = Default::default();
        Self { everything, granted, succession, changing }
    }
}

impl RightsTable {
    /// The rights that `principal` has now.
    pub fn of(&self, db: &Db, principal: Principal) -> Result<Arc<Rights>> {
        match principal {
            Principal::Client(client) => {
                Ok(self.granted(db)?.read().get(&client).cloned().unwrap_or_default())
            }
            Principal::CertifiedOwner(id) if self.succession(db)?.successor(id).is_some() => {
                self.of(db, Principal::Client(id))
            }
            Principal::CertifiedOwner(_) | Principal::Owner => Ok(self.everything.clone()),
        }
    }

    pub fn succession(&self, db: &Db) -> Result<Arc<Succession>> {
        if let Some(succession) = &*self.succession.read() {
            return Ok(succession.clone());
        }
        // The lock is held while it is read, so that one which is being replaced cannot stay.
        let mut succession = self.succession.write();
        let stored = db.system_keyspace().get(SUCCESSION)?.unwrap_or_default();
        let stored = Succession::decode(&*stored).map_err(|_| UNREADABLE)?;
        Ok(succession.insert(stored.into()).clone())
    }

    /// Has `new` take the place of `old`, unless another has.
    pub fn replace_owner(
        &self,
        db: &Db,
        committer: &Committer<'_>,
        old: ClientId,
        new: ClientId,
    ) -> Result<Position> {
        let _changing = self.changing.lock();
        self.of(db, Principal::CertifiedOwner(old))?.require_owner("name the next owner")?;
        if self.granted(db)?.read().contains_key(&new) {
            // They would be back in force, and out of sight, once this owner is replaced in turn.
            let message = "this certificate has rights of its own; revoke them, or make a new one";
            return Err(Reason::InvalidInput.status(message).into());
        }
        // The old owner may have rights from a time before a server was started with it.
        let (granted, mut batch) = (self.granted(db)?, Batch::new());
        if stored_rights(db)?.iter().any(|record| record.client == old.to_string()) {
            batch.delete_in(&db.keyspace(KEYSPACE)?, old.to_string());
        }
        let succession = self.succession(db)?.with(old, new)?;
        let written = self.commit_succession(db, committer, &succession, batch);
        if written.is_ok() || committer.log_position().is_none() {
            granted.write().remove(&old);
        }
        written
    }

    pub fn set_succession(
        &self,
        db: &Db,
        committer: &Committer<'_>,
        succession: &Succession,
    ) -> Result<Position> {
        self.commit_succession(db, committer, succession, Batch::new())
    }

    fn commit_succession(
        &self,
        db: &Db,
        committer: &Committer<'_>,
        succession: &Succession,
        mut batch: Batch,
    ) -> Result<Position> {
        batch.use_reserve().put_in(&db.system_keyspace(), SUCCESSION, succession.encode_to_vec());
        let written = committer.write(batch);
        *self.succession.write() = None;
        Ok(written?)
    }

    /// No record changes before this has succeeded once, so all who load at once find the same.
    fn granted(&self, db: &Db) -> Result<&Granted> {
        if let Some(granted) = self.granted.get() {
            return Ok(granted);
        }
        let mut granted = HashMap::new();
        for record in stored_rights(db)? {
            let client = ClientId::from_hex(&record.client).ok_or(UNREADABLE)?;
            granted.insert(client, Arc::new(Rights::new(record.grants)));
        }
        Ok(self.granted.get_or_init(|| RwLock::new(granted)))
    }

    pub fn grant(
        &self,
        db: &Db,
        committer: &Committer<'_>,
        admin: Principal,
        client: ClientId,
        label: String,
        grant: Grant,
    ) -> Result<Position> {
        self.change(db, committer, admin, client, |record| {
            let is_replaced = |old: &Grant| {
                (&old.keyspace, &old.prefix) == (&grant.keyspace, &grant.prefix)
                    && (old.right().includes(grant.right()) || grant.right().includes(old.right()))
            };
            record.grants.retain(|old| !is_replaced(old));
            record.grants.push(grant);
            if !label.is_empty() {
                record.label = label;
            }
        })
    }

    /// Takes the `only` grant from a client, or else all.
    pub fn revoke(
        &self,
        db: &Db,
        committer: &Committer<'_>,
        admin: Principal,
        client: ClientId,
        only: Option<&Grant>,
    ) -> Result<Position> {
        let stays = |grant: &Grant| only.is_some_and(|only| only != grant);
        self.change(db, committer, admin, client, |record| record.grants.retain(stays))
    }

    /// Gives each client in `records` just the rights that are there, and all others none.
    pub fn replace_all(
        &self,
        db: &Db,
        committer: &Committer<'_>,
        records: Vec<ClientAccess>,
    ) -> Result<()> {
        let stored = stored_rights(db)?;
        let id = |record: &ClientAccess| ClientId::from_hex(&record.client).ok_or(UNREADABLE);
        for old in stored.iter().filter(|old| !records.contains(old)) {
            self.revoke(db, committer, Principal::Owner, id(old)?, None)?;
        }
        for new in records.into_iter().filter(|new| !stored.contains(new)) {
            self.change(db, committer, Principal::Owner, id(&new)?, |record| *record = new)?;
        }
        Ok(())
    }

    /// Edits a client's record for `admin`, and returns once that is committed and in force.
    fn change(
        &self,
        db: &Db,
        committer: &Committer<'_>,
        admin: Principal,
        client: ClientId,
        edit: impl FnOnce(&mut ClientAccess),
    ) -> Result<Position> {
        let granted = self.granted(db)?;
        let _changing = self.changing.lock();
        // This is checked again under the lock. Otherwise an admin could queue a grant to itself
        // behind its own revocation.
        self.of(db, admin)?.require_store_admin()?;
        let id = client.to_string();
        let mut others = stored_rights(db)?;
        let old = others.extract_if(.., |record| record.client == id).next();
        let mut record = old.unwrap_or_else(|| ClientAccess { client: id, ..Default::default() });
        let count = record.grants.len();
        edit(&mut record);
        check_limits(&record, &others)?;

        let written = write(db, committer, &record);
        let is_revocation = record.grants.len() < count || record.grants.is_empty();
        match &written {
            Ok(_) if !record.grants.is_empty() => {
                granted.write().insert(client, Arc::new(Rights::new(record.grants)));
            }
            // A replicated command is tried again until it succeeds, and must find the same rights.
            Err(_) if committer.log_position().is_some() => {}
            Err(error) if !is_revocation && changed_nothing(error) => {}
            // If a write's outcome is unknown, so are the client's rights, and it is left with none.
            _ => drop(granted.write().remove(&client)),
        }
        Ok(written?)
    }
}

/// The record of every client that has a right.
pub(crate) fn stored_rights(db: &Db) -> Result<Vec<ClientAccess>> {
    let keyspace = match db.keyspace(KEYSPACE) {
        Err(error) if error.kind() == ErrorKind::NoSuchKeyspace => return Ok(Vec::new()),
        keyspace => keyspace?,
    };
    keyspace.iter().map(|entry| ClientAccess::decode(&*entry?.1).map_err(|_| UNREADABLE)).collect()
}

fn check_limits(record: &ClientAccess, others: &[ClientAccess]) -> Result<()> {
    let size: usize = others.iter().chain([record]).map(Message::encoded_len).sum();
    if record.grants.len() > MAX_GRANTS || size > MAX_STORED_BYTES {
        let message = format!(
            "a client may have {MAX_GRANTS} grants, and all may take {MAX_STORED_BYTES} bytes"
        );
        return Err(Reason::LimitExceeded.status(message).into());
    }
    Ok(())
}

/// Uses the reserve, as a full disk must not keep a right in force, or an operator from getting one.
fn write(db: &Db, committer: &Committer<'_>, record: &ClientAccess) -> lsm::Result<Position> {
    let keyspace = db.create_keyspace_on_reserve(KEYSPACE)?;
    let mut batch = Batch::new();
    batch.use_reserve();
    match record.grants.is_empty() {
        true => batch.delete_in(&keyspace, &record.client),
        false => batch.put_in(&keyspace, &record.client, record.encode_to_vec()),
    };
    committer.write(batch)
}

/// These failures can pass with no restart, after which the stored rights must still be in force.
fn changed_nothing(error: &lsm::Error) -> bool {
    matches!(error.kind(), ErrorKind::OutOfSpace | ErrorKind::WritesHalted | ErrorKind::Io)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use lsm::{Durability, Options, RootKey};
    use sealstone_proto::v1::Right;

    use super::*;

    #[test]
    fn a_replaced_owner_loses_the_rights_that_it_had_as_a_client() {
        let dir = tempfile::tempdir().unwrap();
        let db = Db::create(&dir, &RootKey::from_bytes([7; 32]), Options::default()).unwrap();
        let committer = db.committer(Durability::Buffered, None);
        let (table, old) = (RightsTable::default(), ClientId([1; 16]));
        let grant = Grant { right: Right::Admin.into(), keyspace: None, prefix: Vec::new() };
        table.grant(&db, &committer, Principal::Owner, old, String::new(), grant).unwrap();
        table.replace_owner(&db, &committer, old, ClientId([2; 16])).unwrap();
        for table in [table, RightsTable::default()] {
            let rights = table.of(&db, Principal::CertifiedOwner(old)).unwrap();
            assert!(rights.require_store_admin().is_err());
        }
    }

    #[test]
    fn a_grant_that_has_queued_behind_its_senders_revocation_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let db = Db::create(&dir, &RootKey::from_bytes([7; 32]), Options::default()).unwrap();
        let committer = db.committer(Durability::Buffered, None);
        let table = RightsTable::default();
        let admin = ClientId([1; 16]);
        let make_admin = |sender| {
            let grant = Grant { right: Right::Admin.into(), keyspace: None, prefix: Vec::new() };
            table.grant(&db, &committer, sender, admin, String::new(), grant)
        };
        make_admin(Principal::Owner).unwrap();
        make_admin(Principal::Client(admin)).unwrap();

        std::thread::scope(|scope| {
            let revocation = table.changing.lock();
            let queued = scope.spawn(|| make_admin(Principal::Client(admin)));
            // If the grant is not waiting after this pause, the test passes but shows less.
            std::thread::sleep(Duration::from_millis(100));
            table.granted(&db).unwrap().write().remove(&admin);
            drop(revocation);
            assert!(matches!(queued.join().unwrap(), Err(Error::Refused(_))));
        });
        let rights = table.of(&db, Principal::Client(admin)).unwrap();
        assert!(rights.require_store_admin().is_err());
    }
}
