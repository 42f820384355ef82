//! What one client does, as a task on the member that it has come to.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use machine::Outcome;
use machine::command::{Action, CompareAndSwap, Decide, GrantAccess, Write};
use parking_lot::Mutex;
use sealstone_proto::v1::{Entry, Grant, KeyRange, Reason, Right};
use shards::{Call, Ending, Error, Query, Transaction, TransactionOptions};
use simulator::Observed;

use crate::backups::back_up_and_restore;
use crate::data::{self, ACCOUNTS, Account, MIRRORS};

type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Debug, Clone)]
pub enum Plan {
    Transfer(Transfer),
    /// Appends to one account, by compare-and-swap.
    Swap(u8),
    Get(Vec<u8>),
    /// Scans these accounts, perhaps backwards, and perhaps up to a limit.
    Scan(Range<u8>, bool, Option<u64>),
    /// Writes the mirrors and its receipts, and sends that twice.
    Batch,
    GetMirrors,
    /// Reads all accounts from a backup.
    BackUp,
    /// Changes a keyspace or a right that no one uses.
    Catalog(u8),
    /// Rolls back the transaction with this id, if its client has left it prepared.
    RollBack(u32),
}

/// A transaction that reads some accounts, and moves money between some of them.
#[derive(Debug, Clone, Default)]
pub struct Transfer {
    pub reads: Vec<u8>,
    /// It writes these, which are among those that it reads.
    pub writes: Vec<u8>,
    /// It scans these first.
    pub scan: Option<Range<u8>>,
    pub is_pessimistic: bool,
    /// If this is set, it is prepared, and then decided so.
    pub decision: Option<bool>,
}

/// What a client has seen and done so far. It outlives the process that its task runs on.
pub type Record = Arc<Mutex<Observed>>;

impl Plan {
    pub fn random(rng: &mut Rng, last_id: u32) -> Self {
        let mut accounts = Vec::from_iter(0..ACCOUNTS);
        rng.shuffle(&mut accounts);
        accounts.truncate(rng.usize(1..5));
        let start = rng.u8(..ACCOUNTS);
        let range = if rng.bool() { 0..ACCOUNTS } else { start..rng.u8(start + 1..=ACCOUNTS) };
        match rng.u8(..32) {
            0..14 => Self::Transfer(Transfer {
                writes: accounts[..rng.usize(..=accounts.len())].to_vec(),
                reads: accounts,
                scan: (rng.u8(..6) == 0).then_some(range),
                is_pessimistic: rng.bool(),
                decision: (rng.u8(..8) == 0).then(|| rng.u8(..4) > 0),
            }),
            14..17 => Self::Swap(start),
            17..22 => Self::Get(accounts),
            22..25 => Self::Scan(range, rng.bool(), (rng.u8(..3) == 0).then(|| rng.u64(1..8))),
            25..27 => Self::Batch,
            27..29 => Self::GetMirrors,
            29 if rng.bool() => Self::BackUp,
            29 => Self::Catalog(rng.u8(..4)),
            _ => Self::RollBack(last_id.saturating_sub(rng.u32(..12))),
        }
    }

    pub async fn run(self, call: &Call, record: &Record) -> Result {
        let id = record.lock().id;
        match self {
            Self::Transfer(transfer) => transfer.run(call, record).await,
            Self::Swap(account) => {
                let old = get(call, &[account], record).await?.remove(0);
                let (key, expected, value) =
                    (data::key(account), old.encode(), Some(old.after(id, 0)));
                record.lock().writes.insert(account);
                let swap = CompareAndSwap { keyspace: String::new(), key, expected, value };
                let outcome =
                    in_doubt(record, call.write(Action::CompareAndSwap(swap))).await?.outcome;
                record.lock().committed = Some(outcome == Outcome::Done);
                Ok(())
            }
            Self::Get(accounts) => {
                get(call, &accounts, record).await.map(|_| record.lock().committed = Some(true))
            }
            Self::Scan(accounts, reverse, limit) => {
                scan(call, accounts, reverse, limit, record).await
            }
            Self::Batch => batch(call, record).await,
            Self::GetMirrors => {
                let values = call.get("", &MIRRORS.map(data::mirror), true, &|_| Ok(())).await?;
                assert!(
                    values.iter().all(|it| *it == values[0]),
                    "a part of a batch has been read"
                );
                Ok(())
            }
            Self::BackUp => {
                let entries = back_up_and_restore(call).await?;
                let total = note_scan(0..ACCOUNTS, &entries, record);
                assert!(total == 0, "the backup's total is off by {total}");
                record.lock().committed = Some(true);
                Ok(())
            }
            Self::Catalog(kind) => call.write(catalog_change(kind)).await.map(drop),
            Self::RollBack(other) => call.write(decide(other, false)).await.map(drop),
        }
    }
}

impl Transfer {
    pub fn of(reads: &[u8], writes: &[u8]) -> Self {
        Self { reads: reads.into(), writes: writes.into(), ..Self::default() }
    }

    async fn run(self, call: &Call, record: &Record) -> Result {
        let id = record.lock().id;
        let options = TransactionOptions {
            is_pessimistic: self.is_pessimistic,
            is_fresh: true,
            lock_ticks: Some(15),
        };
        let mut transaction = call.begin(options).await?;
        if let Some(accounts) = self.scan {
            let entries = scan_in(&mut transaction, query(&accounts, false, None)).await?;
            note_scan(accounts, &entries, record);
        }
        let mut read = BTreeMap::new();
        for account in self.reads {
            let value = transaction
                .get(String::new(), data::key(account), self.writes.contains(&account))
                .await?;
            let old = Account::decode(value.as_ref());
            record.lock().reads.push((account, old.list.clone()));
            read.insert(account, old);
        }
        record.lock().writes.extend(&self.writes);
        for (at, account) in self.writes.iter().enumerate() {
            let amount = if at == 0 { 1 - self.writes.len() as i32 } else { 1 };
            transaction
                .write(vec![data::put(data::key(*account), read[account].after(id, amount))])
                .await?;
        }
        let Some(commits) = self.decision else {
            let request_id = id.to_be_bytes().to_vec();
            let ended =
                in_doubt(record, transaction.end(Ending::Commit(Some(request_id.clone())))).await;
            return match ended {
                Err(error) if is_doubt(&error) && !self.writes.is_empty() => {
                    resolve(call, request_id, record).await
                }
                ended => {
                    assert!(
                        ended?.outcome == Outcome::Done,
                        "a new transaction counts as a repeat"
                    );
                    record.lock().committed = Some(true);
                    Ok(())
                }
            };
        };
        transaction.end(Ending::Prepare { scope: String::new(), name: id.to_string() }).await?;
        match commits {
            true => in_doubt(record, call.write(decide(id, true)))
                .await
                .map(|_| record.lock().committed = Some(true)),
            false => call.write(decide(id, false)).await.map(drop),
        }
    }
}

pub fn decide(id: u32, commit: bool) -> Action {
    Action::Decide(Decide { scope: String::new(), name: id.to_string(), commit })
}

fn catalog_change(kind: u8) -> Action {
    let grant = Grant { right: Right::Read.into(), ..Grant::default() };
    match kind {
        0 => Action::CreateKeyspace("spare".into()),
        1 => Action::DropKeyspace("spare".into()),
        2 => Action::GrantAccess(GrantAccess { client: vec![7; 16], label: String::new(), grant }),
        _ => Action::RevokeAccess(vec![7; 16]),
    }
}

/// Whether a write that has failed so may have taken effect.
fn is_doubt(error: &Error) -> bool {
    matches!(error.reason(), Reason::OutcomeUnknown | Reason::Tampered)
}

/// Has the outcome be unknown during `write`, and after it unless that is refused.
async fn in_doubt<T>(record: &Record, write: impl Future<Output = Result<T>>) -> Result<T> {
    record.lock().committed = None;
    let written = write.await;
    if written.as_ref().is_err_and(|error| !is_doubt(error)) {
        record.lock().committed = Some(false);
    }
    written
}

async fn resolve(call: &Call, request_id: Vec<u8>, record: &Record) -> Result {
    let resolved = call.write(Action::ResolveRequest(request_id)).await?;
    record.lock().committed = Some(resolved.outcome == Outcome::AlreadyApplied);
    Ok(())
}

async fn batch(call: &Call, record: &Record) -> Result {
    let id = record.lock().id;
    let keys = MIRRORS.map(data::mirror).into_iter().chain(data::receipts(id));
    let operations = keys.map(|key| data::put(key, id.to_be_bytes().into())).collect();
    let request_id = id.to_be_bytes().to_vec();
    let write = Action::Write(Write {
        keyspace: String::new(),
        operations,
        request_id: Some(request_id.clone()),
    });
    match in_doubt(record, call.write(write.clone())).await {
        Err(error) if is_doubt(&error) => return resolve(call, request_id, record).await,
        written => assert!(written?.outcome == Outcome::Done, "a new batch counts as a repeat"),
    }
    record.lock().committed = Some(true);
    assert!(
        call.write(write).await?.outcome == Outcome::AlreadyApplied,
        "a batch was applied twice"
    );
    Ok(())
}

async fn get(call: &Call, accounts: &[u8], record: &Record) -> Result<Vec<Account>> {
    let keys = Vec::from_iter(accounts.iter().map(|account| data::key(*account)));
    let values = call.get("", &keys, true, &|_| Ok(())).await?;
    let read = Vec::from_iter(values.iter().map(|value| Account::decode(value.as_ref())));
    record.lock().reads.extend(accounts.iter().copied().zip(read.iter().map(|it| it.list.clone())));
    Ok(read)
}

fn query(accounts: &Range<u8>, reverse: bool, limit: Option<u64>) -> Query {
    let range = KeyRange::new(data::key(accounts.start)..data::key(accounts.end));
    Query { keyspace: String::new(), range, reverse, limit, for_update: false, keys_only: false }
}

/// All entries of these accounts, with the mirrors and the receipts among them.
pub async fn entries(
    call: &Call,
    accounts: &Range<u8>,
    reverse: bool,
    limit: Option<u64>,
) -> Result<Vec<Entry>> {
    let (page, mut rest) = call.scan(query(accounts, reverse, limit), true).await?;
    let mut entries = page.entries;
    while let Some(scan) = rest {
        let page;
        (page, rest) = scan.next_page().await?;
        entries.extend(page.entries);
    }
    assert!(entries.is_sorted_by(|a, b| (a.key < b.key) != reverse), "a scan is out of order");
    assert!(limit.is_none_or(|limit| entries.len() as u64 <= limit));
    Ok(entries)
}

async fn scan(
    call: &Call,
    mut accounts: Range<u8>,
    reverse: bool,
    limit: Option<u64>,
    record: &Record,
) -> Result {
    let entries = entries(call, &accounts, reverse, limit).await?;
    // A scan that has reached its limit says nothing of the accounts beyond its last key.
    if let Some(last) = entries.last().filter(|_| limit == Some(entries.len() as u64)) {
        let mut all = accounts.clone();
        match reverse {
            true => {
                accounts.start = all.find(|it| data::key(*it) >= last.key).unwrap_or(accounts.end)
            }
            false => {
                accounts.end = all.find(|it| data::key(*it) > last.key).unwrap_or(accounts.end)
            }
        }
    }
    let total = note_scan(accounts.clone(), &entries, record);
    assert!(accounts != (0..ACCOUNTS) || total == 0, "the bank's total is off by {total}");
    record.lock().committed = Some(true);
    Ok(())
}

async fn scan_in(transaction: &mut Transaction, query: Query) -> Result<Vec<Entry>> {
    let mut page = transaction.scan(query).await?;
    let mut entries = std::mem::take(&mut page.entries);
    while !page.is_last {
        page = transaction.next_page().await?;
        entries.append(&mut page.entries);
    }
    Ok(entries)
}

/// Returns the sum of the balances.
fn note_scan(accounts: Range<u8>, entries: &[Entry], record: &Record) -> i32 {
    let note = |account| {
        let entry = entries.iter().find(|entry| entry.key == data::key(account));
        let Account { balance, list } = Account::decode(entry.map(|entry| &entry.value));
        record.lock().reads.push((account, list));
        balance
    };
    accounts.map(note).sum()
}
