//! Each client's share of a single server's prepared transactions, which outlast their calls and the
//! server.

use std::collections::HashMap;
use std::sync::Arc;

use lsm::Db;
use machine::ClientId;
use parking_lot::Mutex;
use rpc::{Charge, Party, Pool};
use tonic::Status;

use crate::limits;
use crate::net::identity;

/// What the locks of each prepared transaction are charged to its client.
pub(crate) struct PreparedShares {
    db: Arc<Db>,
    memory: Pool,
    owner: Option<ClientId>,
    by_name: Mutex<HashMap<String, Charge>>,
}

/// Goes with a proposal to prepare or decide a transaction. When it is dropped, the transaction is
/// charged for what it holds then, whatever has become of the proposal.
pub(crate) struct Recount {
    shares: Arc<PreparedShares>,
    name: String,
    _reserved: Option<Charge>,
}

impl PreparedShares {
    /// If the store cannot list its prepared transactions, its calls fail with the same cause.
    pub fn load(db: Arc<Db>, owner: Option<ClientId>) -> Self {
        let budget = db.stats().memory_budget.try_into().unwrap_or(usize::MAX);
        let memory = Pool::new(limits::prepared(budget));
        let shares = Self { db, memory, owner, by_name: Mutex::default() };
        shares.db.prepared().iter().flatten().for_each(|name| shares.recount(name));
        shares
    }

    /// Sets `bytes` aside for a transaction that is to be prepared under its full `name`.
    pub fn reserve(self: &Arc<Self>, name: String, bytes: usize) -> Result<Recount, Status> {
        let reserved = self.memory.take(self.party(&name), bytes)?;
        Ok(Recount { shares: self.clone(), name, _reserved: Some(reserved) })
    }

    /// For a decision on the transaction with this full `name`.
    pub fn recount_later(self: &Arc<Self>, name: String) -> Recount {
        Recount { shares: self.clone(), name, _reserved: None }
    }

    /// This may run where the connections do, so it does not wait for a command that is writing the
    /// transaction's record. That command's own recount follows.
    fn recount(&self, name: &str) {
        let mut by_name = self.by_name.lock();
        let Some(bytes) = self.db.prepared_memory(name).unwrap_or(Some(0)) else { return };
        by_name.remove(name);
        if bytes > 0 {
            let mut charge = self.memory.charge(self.party(name));
            charge.set(bytes);
            by_name.insert(name.to_owned(), charge);
        }
    }

    /// Under mutual TLS, a name begins with its client's id. Otherwise all clients have one share.
    fn party(&self, name: &str) -> Party {
        let scope = name.split_once('/').filter(|_| self.owner.is_some());
        let client = scope.and_then(|(id, _)| ClientId::from_hex(id));
        client.map_or(Party::Server, |client| identity::party(client, self.owner))
    }
}

impl Drop for Recount {
    fn drop(&mut self) {
        self.shares.recount(&self.name);
    }
}

#[cfg(test)]
mod tests {
    use lsm::{Durability, Options, RootKey};

    use super::*;

    #[test]
    fn a_recount_during_a_decision_does_not_wait_and_keeps_the_charge() {
        let dir = tempfile::tempdir().unwrap();
        let db = Db::create(&dir, &RootKey::from_bytes([7; 32]), Options::default()).unwrap();
        let db = Arc::new(db);
        let tx = db.begin(Default::default()).unwrap();
        tx.put("k", "v").unwrap();
        tx.prepare("name").unwrap();
        let shares = Arc::new(PreparedShares::load(db.clone(), None));
        let is_charged = || shares.by_name.lock().contains_key("name");

        let decisions_recount = shares.recount_later("name".into());
        let committer = db.committer(Durability::Buffered, None);
        // This check runs in the middle of the decision, so a recount that waited would never end.
        let committed = committer.commit_prepared_if("name", |_| {
            drop(shares.recount_later("name".into()));
            assert!(is_charged());
            Ok::<_, lsm::Error>(())
        });
        committed.unwrap();
        drop(decisions_recount);
        assert!(!is_charged());
    }
}
