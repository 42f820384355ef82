//! Transactions that have promised to commit, and wait to be told whether to.
//!
//! ```text
//! key:    "prepared/" | name           in the system keyspace
//! value:  1 | locks | operations
//! ```
//!
//! The decision deletes the record, in the same commit that applies its operations.

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::Arc;

use super::TransactionManager;
use super::lock_table::{Mode, Span};
use super::locks::Locks;
use super::memory::rounded;
use super::registry::{Slot, Slots};
use super::state::{Control, State};
use crate::batch::{Appendix, Operation, WriteBatch};
use crate::bounds::{key_range, with_prefix};
use crate::codec::{Decoder, Encode};
use crate::key::{Direction, KeyspaceId};
use crate::keyspace::check_name;
use crate::read::Scan;
use crate::{Durability, Error, ErrorKind, MAX_VALUE_LEN, Position, Result};

/// In the system keyspace, the keys of the records start with this.
pub(crate) const PREFIX: &str = "prepared/";
const VERSION: u8 = 1;

/// Says whether the writes of a prepared transaction may be committed, and what goes along with them.
type Check<'a, E> = &'a dyn Fn(&WriteBatch) -> Result<Option<Appendix>, E>;

impl State {
    /// Locks all that the transaction depends on, and writes its record.
    pub(crate) fn prepare(mut self, name: &str) -> Result<Position> {
        check_name("a transaction", name)?;
        let record = self.take_prepare_record()?;
        self.write_prepare_record(name, &record)
    }

    /// Locks all that the transaction depends on, and moves its writes into a record.
    pub(crate) fn take_prepare_record(&mut self) -> Result<Vec<u8>> {
        self.lock_all()?;
        let writes = self.take_batch();
        self.manager.writer.check_batch(&writes)?;
        let Control::Pessimistic(locks) = &self.control else { return Err(holds_no_locks()) };
        encode(locks, &writes)
    }

    /// Takes the locks that `record` lists, for a prepare that comes without its transaction.
    pub(crate) fn lock_as_recorded(&mut self, record: &[u8]) -> Result<()> {
        decode(record)?.0.into_iter().try_for_each(|(span, mode)| self.lock(|| span, mode))
    }

    /// Commits `record`, and hands the transaction's locks over to the registry.
    pub(crate) fn write_prepare_record(self, name: &str, record: &[u8]) -> Result<Position> {
        let key = key(name)?;
        let Self { manager, options, control: Control::Pessimistic(locks), memory, .. } = self
        else {
            return Err(holds_no_locks());
        };
        let mut batch = WriteBatch::default();
        batch.push(Operation::Put { key: &key, value: record });
        batch.store_log_position(options.log_position);
        let charge = memory.keep(&manager.tree.table_context().memory, locks.memory())?;
        let durability = match options.durability {
            Durability::Buffered => Durability::Synced,
            stronger => stronger,
        };

        let slot = Arc::<Slot>::default();
        let mut held = slot.lock();
        manager.prepared.insert(&key, &slot)?;
        let written = manager.writer.submit(batch, durability, None);
        match written {
            Ok(_) => *held = Some((locks, charge)),
            Err(_) => manager.prepared.remove(&key),
        }
        drop(held);
        manager.writer.wait_for_witnesses(written?, durability)
    }
}

fn holds_no_locks() -> Error {
    Error::invalid("the transaction holds no locks")
}

fn encode(locks: &Locks, writes: &WriteBatch) -> Result<Vec<u8>> {
    let mut value = vec![VERSION];
    locks.encode(&mut value);
    value.put_bytes(writes.encoded());
    if value.len() > MAX_VALUE_LEN {
        let message =
            format!("a prepared transaction's writes and locks may take {MAX_VALUE_LEN} bytes");
        return Err(Error::new(ErrorKind::LimitExceeded, message));
    }
    Ok(value)
}

impl TransactionManager {
    /// Takes the locks that the records list. Whoever first writes or locks after an open does
    /// this.
    #[inline]
    pub(super) fn load_prepared(&self) -> Result<()> {
        self.prepared.load_once(|| self.read_records())
    }

    fn read_records(&self) -> Result<Slots> {
        // Nothing is written before this is done, so no snapshot is needed.
        let range = key_range(KeyspaceId::SYSTEM, &with_prefix(PREFIX.as_bytes()));
        let mut scan = Scan::new(Direction::Forward);
        let at = self.tree.visible();
        let mut slots = Slots::new();
        while let Some(value) = self.reader.checked(|| scan.next(&self.reader, &range, at))? {
            let (listed, _) = decode(&value)?;
            let mut locks = Locks::for_transaction(&self.table);
            for (span, mode) in listed {
                locks.impose(span, mode);
            }
            let charge = self.tree.table_context().memory.charge(rounded(locks.memory()));
            slots.insert(scan.last_key.clone(), Arc::new(Slot::new(Some((locks, charge)))));
        }
        Ok(slots)
    }

    /// The bytes that a prepared transaction holds, or 0 if there is none of this name. It does not
    /// wait for one that is being prepared or decided, and returns `None` then.
    pub(crate) fn prepared_memory(&self, name: &str) -> Result<Option<usize>> {
        self.load_prepared()?;
        let slot = self.prepared.slot(&key(name)?);
        Ok(slot.try_lock().map(|held| held.as_ref().map_or(0, |(_, charge)| charge.amount())))
    }

    /// The locks of the prepared transaction `name`, if there is one.
    pub(crate) fn prepared_locks(&self, name: &str) -> Result<Option<Vec<(Span, Mode)>>> {
        self.reader.get(&key(name)?, None)?.map(|record| Ok(decode(&record)?.0)).transpose()
    }

    /// Commits a prepared transaction if there is a check, and otherwise rolls it back. If the
    /// check fails, the transaction stays prepared.
    pub(crate) fn decide<E: From<Error>>(
        &self,
        name: &str,
        commit: Option<Check<'_, E>>,
        durability: Durability,
        log_position: Option<u64>,
    ) -> Result<Position, E> {
        self.writer.prepare_to_write()?;
        self.load_prepared()?;
        let key = key(name)?;
        let slot = self.prepared.slot(&key);
        let mut held = slot.lock();
        let value = if held.is_some() { self.reader.get(&key, None)? } else { None };
        let Some(value) = value else {
            // The caller may take `NotPrepared` to mean that its earlier decision was carried out,
            // so that decision is first made as durable as it asks.
            self.writer.make_reads_durable(Position(self.tree.visible()), durability)?;
            let message = "no transaction of this name is prepared; it may have been decided";
            return Err(Error::new(ErrorKind::NotPrepared, message).into());
        };
        let mut batch = WriteBatch::default();
        if let Some(check) = commit {
            Operation::decode_all(decode(&value)?.1).for_each(|operation| batch.push(operation));
            batch.add_appendix(check(&batch)?);
        }
        // A prepared transaction has promised to commit even on a full disk, so it may use the
        // reserve.
        batch.use_reserve().push(Operation::Delete { key: &key });
        batch.store_log_position(log_position);
        let position = self.writer.submit(batch, durability, None)?;
        self.prepared.remove(&key);
        *held = None;
        drop(held);
        Ok(self.writer.wait_for_witnesses(position, durability)?)
    }
}

/// A keyspace's id, and the first key and the end of some keys in it.
type Extent<'a> = (u32, &'a [u8], Bound<&'a [u8]>);

/// The keys that `operation` writes.
pub(crate) fn extent(operation: Operation<'_>) -> Option<Extent<'_>> {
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

/// A batch that deletes just the keys which `record` has locked, so that both can be checked alike.
pub(crate) fn locks_as_deletes(record: &[u8]) -> Result<WriteBatch> {
    let mut batch = WriteBatch::default();
    for (span, _) in decode(record)?.0 {
        match span {
            Span::Key(key) => batch.push(Operation::Delete { key: &key }),
            Span::Range(range) => {
                batch.push(Operation::DeleteRange { start: &range.start, end: &range.end });
            }
            Span::Set(_) => return Err(unreadable()),
        }
    }
    Ok(batch)
}

/// How many operations the commit of a prepared transaction's `record` has. For replication; no
/// part of the stable API.
#[doc(hidden)]
pub fn prepared_operations(record: &[u8]) -> Result<usize> {
    Ok(Operation::decode_all(decode(record)?.1).count())
}

/// The locks of a record, and its encoded operations.
type Record<'a> = (Vec<(Span, Mode)>, &'a [u8]);

fn decode(value: &[u8]) -> Result<Record<'_>> {
    let mut input = Decoder(value);
    let is_known = input.byte() == Some(VERSION);
    let record = Locks::decode(&mut input).zip(input.bytes()).filter(|_| is_known);
    record.ok_or_else(unreadable)
}

pub(crate) fn unreadable() -> Error {
    Error::newer_format("a prepared transaction")
}

fn key(name: &str) -> Result<Vec<u8>> {
    check_name("a transaction", name)?;
    Ok([&KeyspaceId::SYSTEM.prefix(), PREFIX.as_bytes(), name.as_bytes()].concat())
}
