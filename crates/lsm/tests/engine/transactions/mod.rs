//! Transactions, one behaviour at a time. The simulator checks whole histories.

mod hermitage;
mod locks;
mod model;
mod prepared;
mod retries;

use std::time::Duration;

use lsm::{Db, Options, Transaction, TransactionOptions};

use crate::support::Dir;

/// Options with no lock timeout to wait out, so that one thread can play several transactions.
fn impatient() -> Options {
    Options::default().memory_budget(8 << 20).lock_timeout(Duration::ZERO)
}

/// A store in which `1` is 10 and `2` is 20.
fn store() -> (Dir, Db) {
    let dir = Dir::new();
    let db = dir.create(impatient());
    db.put("1", "10").unwrap();
    db.put("2", "20").unwrap();
    (dir, db)
}

fn begin(db: &Db, pessimistic: bool) -> Transaction {
    db.begin(TransactionOptions::default().pessimistic(pessimistic)).unwrap()
}

/// Entries as `key=value`, with spaces between.
fn text(entries: impl Iterator<Item = lsm::Result<(Vec<u8>, Vec<u8>)>>) -> String {
    let pair = |(key, value): (Vec<u8>, Vec<u8>)| {
        format!("{}={}", key.escape_ascii(), value.escape_ascii())
    };
    entries.map(Result::unwrap).map(pair).collect::<Vec<_>>().join(" ")
}
