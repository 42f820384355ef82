//! Who may do what. Rights are records in the store, so they are as fresh as its data is.

mod client_id;
mod rights;
mod rules;

use std::collections::HashMap;
use std::sync::Arc;

use lsm::{Batch, Db, Durability, ErrorKind, Position};
use parking_lot::{Mutex, RwLock};
use prost::Message;
use sealstone_proto::v1::{ClientAccess, Reason};

pub(crate) use self::client_id::ClientId;
pub(crate) use self::rights::{ETCD_KEYSPACE, Rights, check_name};
pub(crate) use self::rules::Rule;
use crate::error::Failure;

/// Holds a `ClientAccess` message under each client's id.
const KEYSPACE: &str = ".access";
/// All rights are kept in memory.
const MAX_STORED_BYTES: usize = 8 << 20;
const MAX_GRANTS: usize = 256;

pub(crate) struct Access {
    /// Absent if clients have no certificates, and so all have every right.
    pub owner: Option<ClientId>,
    everything: Arc<Rights>,
    granted: RwLock<HashMap<ClientId, Arc<Rights>>>,
    /// Held to change a record.
    turn: Mutex<()>,
}

impl Access {
    pub fn load(db: &Db, owner: Option<ClientId>) -> Result<Self, Failure> {
        let mut granted = HashMap::new();
        for record in if owner.is_some() { Self::list(db)? } else { Vec::new() } {
            granted.insert(ClientId::parse(&record.client)?, Arc::new(Rights::new(record.grants)));
        }
        let everything = Arc::new(Rights::everything());
        Ok(Self { owner, everything, granted: RwLock::new(granted), turn: Mutex::new(()) })
    }

    /// The client's rights as they are now.
    pub fn of(&self, client: Option<ClientId>) -> Arc<Rights> {
        if self.owner.is_none() || client == self.owner {
            return self.everything.clone();
        }
        client.and_then(|client| self.granted.read().get(&client).cloned()).unwrap_or_default()
    }

    /// To be kept from before a write's rights are checked until it has been applied. A change of
    /// the client's rights waits for it.
    pub fn begin_write(&self, client: Option<ClientId>) -> Option<Arc<()>> {
        self.granted.read().get(&client?).map(|rights| rights.writes.clone())
    }

    /// Without mutual TLS everyone has all rights, but no one is known to be the owner.
    pub fn is_owners(&self, rights: &Arc<Rights>) -> bool {
        self.owner.is_some() && Arc::ptr_eq(rights, &self.everything)
    }

    pub fn list(db: &Db) -> Result<Vec<ClientAccess>, Failure> {
        let keyspace = match db.keyspace(KEYSPACE) {
            Err(error) if error.kind() == ErrorKind::NoSuchKeyspace => return Ok(Vec::new()),
            keyspace => keyspace?,
        };
        let unreadable =
            |_| Failure::new(Reason::Unspecified, "the stored rights are in a newer format");
        keyspace.iter().map(|entry| ClientAccess::decode(&*entry?.1).map_err(unreadable)).collect()
    }

    /// Edits a client's record, and returns once that is synced and in force, and the writes that
    /// the client began before are over. `caller` is who asks for this.
    pub fn change(
        &self,
        db: &Db,
        caller: Option<ClientId>,
        client: ClientId,
        edit: impl FnOnce(&mut ClientAccess),
    ) -> Result<Position, Failure> {
        if self.owner.is_none_or(|owner| owner == client) {
            let message =
                "rights are for clients under mutual TLS, other than the owner, who has all";
            return Err(Failure::new(Reason::InvalidInput, message));
        }
        let turn = self.turn.lock();
        let (id, mut all) = (client.to_string(), Self::list(db)?);
        let old = all.extract_if(.., |record| record.client == id).next();
        let mut record = old.unwrap_or_else(|| ClientAccess { client: id, ..Default::default() });
        edit(&mut record);
        let size: usize = all.iter().chain([&record]).map(Message::encoded_len).sum();
        if record.grants.len() > MAX_GRANTS || size > MAX_STORED_BYTES {
            let message = format!(
                "a client may have {MAX_GRANTS} grants, and all may take {MAX_STORED_BYTES} bytes"
            );
            return Err(Failure::new(Reason::LimitExceeded, message));
        }

        let write = || {
            let (keyspace, mut batch) = (db.create_keyspace_on_reserve(KEYSPACE)?, Batch::new());
            // A full disk must not keep a right in force, or an operator from getting one.
            batch.use_reserve();
            match record.grants.is_empty() {
                true => batch.delete_in(&keyspace, &record.client),
                false => batch.put_in(&keyspace, &record.client, record.encode_to_vec()),
            };
            db.write(batch, Durability::Synced)
        };
        let written = write();
        if !record.grants.is_empty() && written.as_ref().is_err_and(changed_nothing) {
            return Ok(written?);
        }
        // If the outcome is unknown, so are the client's rights, and it is left with none.
        let before = match written.is_ok() && !record.grants.is_empty() {
            true => self.granted.write().insert(client, Arc::new(Rights::new(record.grants))),
            false => self.granted.write().remove(&client),
        };
        drop(turn);
        if let Some(before) = before.filter(|_| caller != Some(client)) {
            before.wait_for_writes();
        }
        Ok(written?)
    }
}

/// These refusals can pass with no restart, after which the stored rights must still be in force.
fn changed_nothing(error: &lsm::Error) -> bool {
    matches!(error.kind(), ErrorKind::OutOfSpace | ErrorKind::WritesHalted | ErrorKind::Io)
}
