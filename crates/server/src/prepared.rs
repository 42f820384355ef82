//! Each client's share of the prepared transactions, which outlast their calls and the server.

use std::collections::HashMap;

use lsm::{Db, Position, Transaction};
use parking_lot::Mutex;
use rpc::{Charge, Party, Pool};

use crate::{access::ClientId, error::Failure, limits};

pub(crate) struct Prepared {
    memory: Pool,
    owner: Option<ClientId>,
    by_name: Mutex<HashMap<String, Charge>>,
}

impl Prepared {
    /// A store that cannot list them fails its calls with the same cause.
    pub fn load(db: &Db, owner: Option<ClientId>) -> Self {
        let budget = db.stats().memory_budget.try_into().unwrap_or(usize::MAX);
        let memory = Pool::new(limits::prepared(budget));
        let prepared = Self { memory, owner, by_name: Mutex::default() };
        db.prepared().iter().flatten().for_each(|name| prepared.update(db, name));
        prepared
    }

    /// Prepares `tx` under its full `name`, if its client has room for it.
    pub fn prepare(&self, db: &Db, tx: Transaction, name: &str) -> Result<Position, Failure> {
        let _meanwhile = self.memory.take(self.party(name), tx.memory())?;
        let position = tx.prepare(name);
        self.update(db, name);
        Ok(position?)
    }

    /// Charges what the transaction `name` holds now, after any try to prepare or decide it.
    pub fn update(&self, db: &Db, name: &str) {
        let mut by_name = self.by_name.lock();
        by_name.remove(name);
        if let Ok(bytes @ 1..) = db.prepared_memory(name) {
            let mut charge = self.memory.charge(self.party(name));
            charge.set(bytes);
            by_name.insert(name.to_owned(), charge);
        }
    }

    /// Under mutual TLS, a name begins with its client's id. Otherwise all share one part.
    fn party(&self, name: &str) -> Party {
        let scope = name.split_once('/').filter(|_| self.owner.is_some());
        let client = scope.and_then(|(id, _)| ClientId::parse(id).ok());
        client.map_or(Party::Server, |client| client.party(self.owner))
    }
}
