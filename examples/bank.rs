//! Four threads move money between accounts, and the total never changes.
//!
//! `cargo run --example bank`

use std::thread;

use lsm::{Db, Durability, Options, RootKey, TransactionKeyspace, TransactionOptions};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ACCOUNTS: [&str; 3] = ["checking", "savings", "travel"];

fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let db = Db::create(&dir, &RootKey::from_bytes([7; 32]), Options::default())?;
    db.transact(|tx| ACCOUNTS.iter().try_for_each(|name| tx.put(name, "100")))?;

    thread::scope(|scope| {
        let tellers = [false, false, true, true].map(|pessimistic| {
            let db = &db;
            let options = TransactionOptions::default().pessimistic(pessimistic);
            scope.spawn(move || (0..1000).try_for_each(|_| transfer(db, options)))
        });
        tellers.into_iter().try_for_each(|teller| teller.join().map_err(|_| "a teller panicked")?)
    })?;

    // This is the first phase of a two-phase commit. It would survive a crash, and keep its locks.
    let tx = db.begin(TransactionOptions::default())?;
    add(&tx, "savings", 5)?;
    tx.prepare("interest")?;
    println!("prepared: {:?}", db.prepared()?);
    db.rollback_prepared("interest", Durability::Synced)?;

    let total: i64 = db.transact_with(Default::default(), |tx| {
        ACCOUNTS.iter().map(|name| balance(tx, name)).sum::<Result<_>>()
    })?;
    println!("total: {total}");
    Ok(db.close()?)
}

/// The closure runs again after a conflict, so the random choices are made outside it.
fn transfer(db: &Db, options: TransactionOptions) -> Result<()> {
    let [from, to] = [(); 2].map(|()| fastrand::choice(ACCOUNTS).unwrap_or_default());
    let wanted = fastrand::i64(1..50);
    db.transact_with(options, |tx| {
        let amount = wanted.min(balance(tx, from)?);
        add(tx, from, -amount).and_then(|()| add(tx, to, amount))
    })
}

fn add(tx: &TransactionKeyspace, name: &str, amount: i64) -> Result<()> {
    Ok(tx.put(name, (balance(tx, name)? + amount).to_string())?)
}

fn balance(tx: &TransactionKeyspace, name: &str) -> Result<i64> {
    Ok(String::from_utf8(tx.get_for_update(name)?.ok_or("no such account")?)?.parse()?)
}
