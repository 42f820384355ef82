//! Transactions that have promised to commit, and wait to be told whether to.
//!
//! ```text
//! key:    "prepared/" | name           in the system keyspace
//! value:  1 | locks | operations
//! ```
//!
//! The decision deletes the record, in the same commit that applies its operations.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::Arc;
use std::sync::atomic::{
    AtomicBool,
    Ordering::{Acquire, Release},
};
use std::time::Duration;

use parking_lot::Mutex;

use super::Transaction;
use super::lock_table::{Mode, Span};
use super::locks::Locks;
use super::memory::rounded;
use super::state::{Control, State};
use crate::api::{check_name, key_range, with_prefix};
use crate::codec::{Decoder, Encode};
use crate::engine::Engine;
use crate::key::{Direction, KeyspaceId};
use crate::memory::Charge;
use crate::read::Scan;
use crate::write::Operation;
use crate::{Batch, Db, Durability, Error, ErrorKind, MAX_VALUE_LEN, Position, Result};

const PREFIX: &str = "prepared/";
const VERSION: u8 = 1;

/// The locks of the prepared transactions, by the keys of their records.
#[derive(Default)]
pub(super) struct Registry {
    is_loaded: AtomicBool,
    by_key: Mutex<BTreeMap<Vec<u8>, Arc<Slot>>>,
}

/// Locked while the record is being written or deleted, and empty if there is none.
type Slot = Mutex<Option<(Locks, Charge)>>;

/// Says whether the writes of a prepared transaction may be committed.
type Check<'a, E> = &'a dyn Fn(&Batch) -> Result<(), E>;

impl Registry {
    fn slot(&self, key: &[u8]) -> Arc<Slot> {
        self.by_key.lock().get(key).cloned().unwrap_or_default()
    }
}

impl Transaction {
    /// Promises that the transaction can commit, whatever happens, and keeps its locks until
    /// [`Db::commit_prepared`] or [`Db::rollback_prepared`], across restarts too. The promise is
    /// at least [`Synced`](Durability::Synced).
    pub fn prepare(self, name: &str) -> Result<Position> {
        self.shared.end(|state| state.prepare(name))
    }
}

impl Db {
    /// The names of the transactions that are prepared and not yet decided, in order.
    pub fn prepared(&self) -> Result<Vec<String>> {
        self.catalog.names_after(PREFIX).collect()
    }

    /// Applies the writes of a prepared transaction, and releases its locks.
    pub fn commit_prepared(&self, name: &str, durability: Durability) -> Result<Position> {
        self.engine().decide(name, Some(&|_| Ok::<_, Error>(())), durability)
    }

    /// Like [`commit_prepared`](Self::commit_prepared), if `check` passes the keyspace, the first
    /// key and the end of each write. For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn commit_prepared_if<E: From<Error>>(
        &self,
        name: &str,
        durability: Durability,
        check: impl Fn(&str, &[u8], Bound<&[u8]>) -> Result<(), E>,
    ) -> Result<Position, E> {
        let check_all = |batch: &Batch| {
            let mut names = BTreeMap::new();
            batch.operations().try_for_each(|operation| {
                let (id, start, end) = extent(operation).ok_or_else(unreadable)?;
                let keyspace = match names.entry(id) {
                    Entry::Occupied(known) => known.into_mut(),
                    // The transaction's locks have kept its keyspaces from being dropped.
                    Entry::Vacant(new) => {
                        new.insert(self.catalog.name_of(KeyspaceId(id))?.ok_or_else(unreadable)?)
                    }
                };
                check(keyspace, start, end)
            })
        };
        self.engine().decide(name, Some(&check_all), durability)
    }

    /// The bytes that a prepared transaction holds, or 0 if there is none of this name. For the
    /// server; no part of the stable API.
    #[doc(hidden)]
    pub fn prepared_memory(&self, name: &str) -> Result<usize> {
        self.engine().load_prepared()?;
        let slot = self.engine().transactions.prepared.slot(&key(name)?);
        Ok(slot.lock().as_ref().map_or(0, |(_, charge)| charge.amount()))
    }

    /// Discards a prepared transaction, and releases its locks.
    pub fn rollback_prepared(&self, name: &str, durability: Durability) -> Result<Position> {
        self.engine().decide(name, None, durability)
    }
}

impl State {
    fn prepare(mut self, name: &str) -> Result<Position> {
        let key = key(name)?;
        self.lock_all()?;
        let writes = self.take_batch();
        let Self { engine, options, control: Control::Pessimistic(locks), memory, .. } = self
        else {
            return Err(Error::invalid("the transaction holds no locks"));
        };
        let batch = record(&engine, &key, &locks, writes)?;
        let charge = memory.keep(&engine.tables.memory, locks.memory())?;
        let durability = match options.durability {
            Durability::Buffered => Durability::Synced,
            stronger => stronger,
        };

        let (registry, slot) = (&engine.transactions.prepared, Arc::<Slot>::default());
        let mut held = slot.lock();
        match registry.by_key.lock().entry(key.clone()) {
            Entry::Vacant(entry) => drop(entry.insert(Arc::clone(&slot))),
            Entry::Occupied(_) => {
                let message = "a transaction of this name is already prepared";
                return Err(Error::new(ErrorKind::AlreadyExists, message));
            }
        }
        let written = engine.submit(batch, durability, None);
        match written {
            Ok(_) => *held = Some((locks, charge)),
            Err(_) => drop(registry.by_key.lock().remove(&key)),
        }
        drop(held);
        engine.stabilize(written?, durability)
    }
}

/// The batch that writes the record.
fn record(engine: &Engine, key: &[u8], locks: &Locks, mut writes: Batch) -> Result<Batch> {
    engine.check_batch(&writes)?;
    let mut value = vec![VERSION];
    locks.encode(&mut value);
    value.put_bytes(writes.encoded());
    if value.len() > MAX_VALUE_LEN {
        let message =
            format!("a prepared transaction's writes and locks may take {MAX_VALUE_LEN} bytes");
        return Err(Error::new(ErrorKind::LimitExceeded, message));
    }
    let mut batch = Batch::new();
    batch.push(Operation::Put { key, value: &value });
    batch.spaces = std::mem::take(&mut writes.spaces);
    Ok(batch)
}

impl Engine {
    /// Takes the locks that the records list. Whoever first writes or locks after an open does this.
    #[inline]
    pub(super) fn load_prepared(&self) -> Result<()> {
        if self.transactions.prepared.is_loaded.load(Acquire) {
            Ok(())
        } else {
            self.read_records()
        }
    }

    #[cold]
    fn read_records(&self) -> Result<()> {
        let registry = &self.transactions.prepared;
        let mut by_key = registry.by_key.lock();
        if registry.is_loaded.load(Acquire) {
            return Ok(());
        }
        // Nothing is written before this is done, so no snapshot is needed.
        let range = key_range(KeyspaceId::SYSTEM, &with_prefix(PREFIX.as_bytes()));
        let (mut scan, at) = (Scan::new(Direction::Forward), self.visible.load(Acquire));
        let mut loaded = BTreeMap::new();
        while let Some(value) = self.read(|| scan.next(self, &range, at))? {
            let (listed, _) = decode(&value)?;
            let mut locks = Locks::for_transaction(&self.transactions.table);
            for (span, mode) in listed {
                locks.acquire(span, mode, Duration::ZERO)?;
            }
            let charge = self.tables.memory.charge(rounded(locks.memory()));
            loaded.insert(scan.last_key.clone(), Arc::new(Mutex::new(Some((locks, charge)))));
        }
        *by_key = loaded;
        registry.is_loaded.store(true, Release);
        Ok(())
    }

    /// Commits if there is a check, which may leave the transaction prepared. Otherwise rolls back.
    fn decide<E: From<Error>>(
        &self,
        name: &str,
        commit: Option<Check<'_, E>>,
        durability: Durability,
    ) -> Result<Position, E> {
        self.prepare_to_write().and_then(|()| self.load_prepared())?;
        let (registry, key) = (&self.transactions.prepared, key(name)?);
        let slot = registry.slot(&key);
        let mut held = slot.lock();
        let value = if held.is_some() { self.get(&key, None)? } else { None };
        let Some(value) = value else {
            // The caller may take this to mean that its earlier decision has been carried out.
            self.secure_reads(Position(self.visible.load(Acquire)), durability)?;
            let message = "no transaction of this name is prepared; it may have been decided";
            return Err(Error::new(ErrorKind::NotPrepared, message).into());
        };
        let mut batch = Batch::new();
        if let Some(check) = commit {
            Operation::decode_all(decode(&value)?.1).for_each(|operation| batch.push(operation));
            check(&batch)?;
        }
        // The promise holds on a full disk too.
        batch.use_reserve().push(Operation::Delete { key: &key });
        let position = self.submit(batch, durability, None)?;
        registry.by_key.lock().remove(&key);
        *held = None;
        drop(held);
        Ok(self.stabilize(position, durability)?)
    }
}

/// A keyspace's id, and the first key and the end of some keys in it.
type Extent<'a> = (u32, &'a [u8], Bound<&'a [u8]>);

fn extent(operation: Operation<'_>) -> Option<Extent<'_>> {
    let (Operation::Put { key, .. }
    | Operation::Delete { key }
    | Operation::DeleteRange { start: key, .. }) = operation;
    let (id, first) = key.split_first_chunk()?;
    let end = match operation {
        Operation::DeleteRange { end, .. } => end.strip_prefix(id).map_or(Unbounded, Excluded),
        _ => Included(first),
    };
    Some((u32::from_be_bytes(*id), first, end))
}

/// The locks of a record, and its encoded operations.
type Record<'a> = (Vec<(Span, Mode)>, &'a [u8]);

fn decode(value: &[u8]) -> Result<Record<'_>> {
    let mut input = Decoder(value);
    let is_known = input.byte() == Some(VERSION);
    let record = Locks::decode(&mut input).zip(input.bytes()).filter(|_| is_known);
    record.ok_or_else(unreadable)
}

fn unreadable() -> Error {
    Error::newer_format("a prepared transaction")
}

fn key(name: &str) -> Result<Vec<u8>> {
    check_name("a transaction", name)?;
    Ok([&KeyspaceId::SYSTEM.prefix(), PREFIX.as_bytes(), name.as_bytes()].concat())
}
