//! An open transaction: its reads or locks, its writes, and the memory that they take.

use std::sync::Arc;

use super::TransactionOptions;
use super::lock_table::{Mode, Span};
use super::locks::Locks;
use super::manager::TransactionManager;
use super::memory::Memory;
use super::write_set::WriteSet;
use crate::batch::{Appendix, Operation, WriteBatch};
use crate::key::{KeyRange, KeyspaceId};
use crate::keyspace::{KeyspaceState, catalog_key};
use crate::read::{Pin, ReadSet};
use crate::{Error, ErrorKind, Position, Result};

/// A transaction may have only this many ranges, because they are searched one by one, also on
/// behalf of other writers.
const MAX_RANGES: usize = 4096;

/// What one open transaction has read, locked and written.
pub(crate) struct State {
    pub(super) manager: Arc<TransactionManager>,
    pub(super) options: TransactionOptions,
    pub(super) control: Control,
    pub(super) writes: WriteSet,
    /// Writes that were taken out to travel as a command, and have come back for the commit.
    pub(super) returned: WriteBatch,
    /// It goes along with the commit, if that writes anything.
    pub(crate) appendix: Option<Appendix>,
    pub(super) memory: Memory,
    pub(super) uses_reserve: bool,
    pub(super) is_deferred: bool,
    pub(crate) keyspaces: Vec<Arc<KeyspaceState>>,
    /// What an optimistic transaction has got so far of the locks that it is waiting for.
    pub(super) taken: Option<Locks>,
    ranges: usize,
}

/// How a transaction keeps its reads valid: by a check at its commit, or by locks.
pub(super) enum Control {
    Optimistic { pin: Arc<Pin>, reads: ReadSet },
    Pessimistic(Locks),
}

impl State {
    pub(super) fn begin(
        manager: &Arc<TransactionManager>,
        options: TransactionOptions,
    ) -> Result<Self> {
        manager.health.check_readable()?;
        let mut memory = Memory::new(&manager.tree.table_context().memory, options.outside_budget)?;
        if options.is_replicated {
            memory.lift_limit();
        }
        let control = if options.pessimistic {
            Control::Pessimistic(manager.new_locks()?)
        } else {
            let pin = Arc::new(Pin::new(&manager.reader));
            Control::Optimistic { reads: ReadSet::new(pin.at()), pin }
        };
        Ok(Self {
            manager: Arc::clone(manager),
            options,
            control,
            writes: WriteSet::default(),
            returned: WriteBatch::default(),
            appendix: None,
            memory,
            uses_reserve: false,
            is_deferred: false,
            keyspaces: Vec::new(),
            taken: None,
            ranges: 0,
        })
    }

    /// Notes a keyspace that must still exist at the commit.
    pub(crate) fn enter(&mut self, keyspace: &Arc<KeyspaceState>) -> Result<()> {
        keyspace.check(self.manager.tree.instance())?;
        if !self.keyspaces.iter().any(|known| Arc::ptr_eq(known, keyspace)) {
            if let Control::Optimistic { pin, .. } = &self.control
                && has_replaced_another(keyspace, pin)?
            {
                let message = "a keyspace was dropped and made again during the transaction; \
                               run it again";
                return Err(Error::new(ErrorKind::Conflict, message));
            }
            self.keyspaces.push(Arc::clone(keyspace));
        }
        Ok(())
    }

    pub(crate) fn get(&mut self, key: &[u8], mode: Mode) -> Result<Option<Vec<u8>>> {
        if let Some(value) = self.writes.get(key) {
            return Ok(value.map(<[u8]>::to_vec));
        }
        let Control::Optimistic { pin, reads } = &mut self.control else {
            self.lock(|| Span::Key(key.into()), mode)?;
            return self.manager.reader.get(key, None);
        };
        self.memory.take(64 + key.len())?;
        if !reads.add_key(key) {
            self.memory.give_back(64 + key.len());
        }
        pin.get(key)
    }

    /// Returns the snapshot from which to scan `range`, which is not empty.
    pub(crate) fn begin_scan(&mut self, range: &KeyRange, mode: Mode) -> Result<Arc<Pin>> {
        self.count_range()?;
        self.lock(|| Span::Range(range.clone().into()), mode)?;
        Ok(match &self.control {
            Control::Optimistic { pin, .. } => Arc::clone(pin),
            Control::Pessimistic(_) => Arc::new(Pin::new(&self.manager.reader)),
        })
    }

    /// Records how far a scan has read. `slot` holds the index of the scan's earlier record.
    pub(super) fn note_scan(&mut self, slot: &mut Option<usize>, read: KeyRange) -> Result<()> {
        let Control::Optimistic { reads, .. } = &mut self.control else { return Ok(()) };
        self.memory.take(range_cost(&read))?;
        if let Some(earlier) = reads.note_scan(slot, read) {
            self.memory.give_back(range_cost(&earlier));
        }
        Ok(())
    }

    pub(crate) fn set(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.lock(|| Span::Key(key.into()), Mode::Exclusive)?;
        self.memory.take(WriteSet::cost(key, value))?;
        self.memory.give_back(self.writes.set(key, value));
        Ok(())
    }

    pub(crate) fn apply(&mut self, batch: &WriteBatch) -> Result<()> {
        match self.options.is_replicated {
            true => batch.check(self.manager.tree.instance())?,
            false => self.manager.writer.check_batch(batch)?,
        }
        batch.keyspaces().iter().try_for_each(|keyspace| self.enter(keyspace))?;
        batch.operations().try_for_each(|operation| match operation {
            Operation::Put { key, value } => self.set(key, Some(value)),
            Operation::Delete { key } => self.set(key, None),
            Operation::DeleteRange { start, end } => self.delete_range(KeyRange::new(start, end)),
        })
    }

    fn delete_range(&mut self, range: KeyRange) -> Result<()> {
        if !range.is_empty() {
            self.count_range()?;
            self.lock(|| Span::Range(range.clone().into()), Mode::Exclusive)?;
            self.memory.take(range_cost(&range))?;
            self.memory.give_back(self.writes.delete_range(range));
        }
        Ok(())
    }

    pub(super) fn lock(&mut self, span: impl FnOnce() -> Span, mode: Mode) -> Result<()> {
        let Control::Pessimistic(locks) = &mut self.control else { return Ok(()) };
        let mode = if self.options.exclusive_reads { Mode::Exclusive } else { mode };
        let timeout = self.options.lock_timeout.unwrap_or(self.manager.lock_timeout);
        let span = span();
        let cost = Locks::cost(&span);
        self.memory.take(cost)?;
        let is_new = match self.options.is_replicated {
            true => locks.impose(span, mode),
            false => locks.acquire(span, mode, timeout)?,
        };
        if !is_new {
            self.memory.give_back(cost);
        }
        Ok(())
    }

    fn count_range(&mut self) -> Result<()> {
        self.ranges += 1;
        if self.ranges > MAX_RANGES && !self.options.is_replicated {
            let message = format!("a transaction may scan or delete at most {MAX_RANGES} ranges");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        Ok(())
    }

    /// Makes the transaction a pessimistic one, whose commit cannot conflict.
    pub(crate) fn lock_all(&mut self) -> Result<()> {
        if matches!(self.control, Control::Pessimistic(_)) {
            return Ok(());
        }
        let wanted = self.dependencies();
        let locked = Control::Pessimistic(self.manager.new_locks()?);
        let Control::Optimistic { reads, pin: _pin } = std::mem::replace(&mut self.control, locked)
        else {
            return Ok(());
        };
        wanted.into_iter().try_for_each(|(span, mode)| self.lock(|| span, mode))?;
        reads.check(&self.manager.reader, std::iter::empty())
    }

    /// Takes the writes out, as a batch that fails if one of the keyspaces has been dropped.
    pub(super) fn take_batch(&mut self) -> WriteBatch {
        let mut batch = std::mem::take(&mut self.returned);
        std::mem::take(&mut self.writes).append_to(&mut batch);
        self.keyspaces.drain(..).for_each(|keyspace| _ = batch.require(&keyspace));
        if self.uses_reserve {
            batch.use_reserve();
        }
        if self.is_deferred {
            batch.defer();
        }
        batch
    }

    pub(crate) fn commit(mut self) -> Result<Position> {
        let mut batch = self.take_batch();
        let Self { manager, options, control, memory: _memory, appendix, .. } = self;
        let durability = options.durability;
        if batch.is_empty() {
            let position = match control {
                Control::Optimistic { ref pin, .. } => pin.at(),
                Control::Pessimistic(_) => manager.tree.visible(),
            };
            drop(control);
            return manager.writer.make_reads_durable(Position(position), durability);
        }
        batch.add_appendix(appendix);
        batch.store_log_position(options.log_position);
        match control {
            Control::Pessimistic(locks) => {
                manager.writer.write_locked(locks, batch, durability, None)
            }
            Control::Optimistic { pin: _pin, mut reads } => {
                if options.skips_validation {
                    return manager.write(batch, durability);
                }
                let guard = manager.lock_for_write(&batch)?;
                reads.check_early(&manager.reader)?;
                manager.writer.write_locked(guard, batch, durability, Some(Box::new(reads)))
            }
        }
    }
}

/// Whether the name of `keyspace` belonged to an earlier one at `pin`. Reading the new one there
/// would find nothing, where the name had contents.
fn has_replaced_another(keyspace: &KeyspaceState, pin: &Pin) -> Result<bool> {
    if pin.at() >= keyspace.named_since() {
        return Ok(false);
    }
    let id = pin.get(&KeyspaceId::SYSTEM.key(catalog_key(keyspace.name())?.as_bytes()))?;
    Ok(id.is_some_and(|id| id != keyspace.id().prefix()))
}

fn range_cost(range: &KeyRange) -> usize {
    128 + range.start.len() + range.end.len()
}
