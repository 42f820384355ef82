//! Each client's share of the transactions that are prepared on this member.

use std::sync::Arc;

use machine::{Machine, Principal};
use rpc::{Charge, Party, Pool};

use crate::error::Result;

/// The locks of prepared transactions last across restarts, so each client has a share of them.
/// Without certificates, all clients have one share.
pub(super) struct Room {
    /// All stores of the member, as they have one memory budget.
    pub stores: Vec<Arc<Machine>>,
    /// The transactions that no store shows yet have a share of the same size.
    pub preparing: Pool,
}

impl Room {
    /// Sets `bytes` aside for a transaction of the client whose names begin with `scope`.
    pub fn take(&self, principal: Principal, scope: &str, bytes: usize) -> Result<Charge> {
        let own = match principal {
            Principal::Client(client) => Party::Client(u128::from_be_bytes(client.0)),
            _ if scope.is_empty() => Party::Client(0),
            _ => Party::Owner,
        };
        let prepared = Pool::new(*self.preparing.quota());
        let (mut owns, mut others) = (prepared.charge(own), prepared.charge(Party::Server));
        for db in self.stores.iter().map(|store| store.db()) {
            // A store that has failed holds no locks for long.
            for name in db.prepared().unwrap_or_default() {
                let charge = if name.starts_with(scope) { &mut owns } else { &mut others };
                charge.set(charge.amount() + db.prepared_memory(&name)?.unwrap_or(0));
            }
        }
        owns.resize(owns.amount() + bytes)?;
        Ok(self.preparing.take(own, bytes)?)
    }
}
