//! An open transaction: its reads or locks, its writes, and the memory that they take.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use super::lock_table::{Mode, Span};
use super::locks::Locks;
use super::memory::Memory;
use super::writes::Writes;
use super::{Reads, TransactionOptions};
use crate::api::Space;
use crate::engine::Engine;
use crate::key::KeyRange;
use crate::read::Pin;
use crate::write::Operation;
use crate::{Batch, Error, ErrorKind, Position, Result};

/// Ranges are searched one by one, also on behalf of other writers.
const MAX_RANGES: usize = 4096;

pub(super) struct State {
    pub(super) engine: Arc<Engine>,
    pub(super) options: TransactionOptions,
    pub(super) control: Control,
    pub(super) writes: Writes,
    pub(super) memory: Memory,
    pub(super) uses_reserve: bool,
    spaces: Vec<Arc<Space>>,
    ranges: usize,
}

/// What keeps the reads valid.
pub(super) enum Control {
    Optimistic { pin: Arc<Pin>, reads: Reads },
    Pessimistic(Locks),
}

impl State {
    pub(super) fn begin(engine: &Arc<Engine>, options: TransactionOptions) -> Result<Self> {
        engine.check_readable()?;
        let memory = Memory::new(&engine.tables.memory, options.outside_budget)?;
        let control = if options.pessimistic {
            Control::Pessimistic(engine.new_locks()?)
        } else {
            let pin = Arc::new(Pin::new(engine));
            Control::Optimistic { reads: Reads { since: pin.at, ..Reads::default() }, pin }
        };
        let (engine, writes, spaces) = (Arc::clone(engine), Writes::default(), Vec::new());
        Ok(Self {
            engine,
            options,
            control,
            writes,
            memory,
            uses_reserve: false,
            spaces,
            ranges: 0,
        })
    }

    /// Notes a keyspace that must still exist at the commit.
    pub(super) fn enter(&mut self, space: &Arc<Space>) -> Result<()> {
        space.check(self.engine.instance)?;
        if !self.spaces.iter().any(|known| Arc::ptr_eq(known, space)) {
            if let Control::Optimistic { pin, .. } = &self.control
                && space.has_replaced_another(pin)?
            {
                let message = "a keyspace was dropped and made again during the transaction; \
                               run it again";
                return Err(Error::new(ErrorKind::Conflict, message));
            }
            self.spaces.push(Arc::clone(space));
        }
        Ok(())
    }

    pub(super) fn get(&mut self, key: &[u8], mode: Mode) -> Result<Option<Vec<u8>>> {
        if let Some(value) = self.writes.get(key) {
            return Ok(value.map(<[u8]>::to_vec));
        }
        let Control::Optimistic { pin, reads } = &mut self.control else {
            self.lock(|| Span::Key(key.into()), mode)?;
            return self.engine.get(key, None);
        };
        self.memory.take(64 + key.len())?;
        if !reads.keys.insert(key.into()) {
            self.memory.give_back(64 + key.len());
        }
        self.engine.get(key, Some(pin.at))
    }

    /// The snapshot from which to scan a range that is not empty.
    pub(super) fn begin_scan(&mut self, range: &KeyRange, mode: Mode) -> Result<Arc<Pin>> {
        self.count_range()?;
        self.lock(|| Span::Range(range.clone().into()), mode)?;
        Ok(match &self.control {
            Control::Optimistic { pin, .. } => Arc::clone(pin),
            Control::Pessimistic(_) => Arc::new(Pin::new(&self.engine)),
        })
    }

    /// Notes how far a scan has got. `slot` is where its last note went.
    pub(super) fn note_scan(&mut self, slot: &mut Option<usize>, read: KeyRange) -> Result<()> {
        let Control::Optimistic { reads, .. } = &mut self.control else { return Ok(()) };
        self.memory.take(range_cost(&read))?;
        let slot = *slot.get_or_insert(reads.ranges.len());
        match reads.ranges.get_mut(slot) {
            Some(noted) => self.memory.give_back(range_cost(&std::mem::replace(noted, read))),
            None => reads.ranges.push(read),
        }
        Ok(())
    }

    pub(super) fn set(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.lock(|| Span::Key(key.into()), Mode::Exclusive)?;
        self.memory.take(Writes::cost(key, value))?;
        self.memory.give_back(self.writes.set(key, value));
        Ok(())
    }

    pub(super) fn apply(&mut self, batch: &Batch) -> Result<()> {
        self.engine.check_batch(batch)?;
        batch.spaces.iter().try_for_each(|space| self.enter(space))?;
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

    fn lock(&mut self, span: impl FnOnce() -> Span, mode: Mode) -> Result<()> {
        let Control::Pessimistic(locks) = &mut self.control else { return Ok(()) };
        let mode = if self.options.exclusive_reads { Mode::Exclusive } else { mode };
        let timeout = self.options.lock_timeout.unwrap_or(self.engine.config.lock_timeout);
        let span = span();
        let cost = Locks::cost(&span);
        self.memory.take(cost)?;
        if !locks.acquire(span, mode, timeout)? {
            self.memory.give_back(cost);
        }
        Ok(())
    }

    fn count_range(&mut self) -> Result<()> {
        self.ranges += 1;
        if self.ranges > MAX_RANGES {
            let message = format!("a transaction may scan or delete at most {MAX_RANGES} ranges");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        Ok(())
    }

    /// Makes the transaction a pessimistic one, whose commit cannot conflict.
    pub(super) fn lock_all(&mut self) -> Result<()> {
        if matches!(self.control, Control::Pessimistic(_)) {
            return Ok(());
        }
        let locked = Control::Pessimistic(self.engine.new_locks()?);
        let Control::Optimistic { reads, pin: _pin } = std::mem::replace(&mut self.control, locked)
        else {
            return Ok(());
        };
        let writes = std::mem::take(&mut self.writes);
        let range = |range: &KeyRange| Span::Range(range.clone().into());
        let written = writes.entries.keys().map(|key| Span::Key(key.as_slice().into()));
        for span in written.chain(writes.deleted.iter().map(range)) {
            self.lock(|| span, Mode::Exclusive)?;
        }
        for span in reads.keys.iter().cloned().map(Span::Key).chain(reads.scans().map(range)) {
            self.lock(|| span, Mode::Shared)?;
        }
        self.writes = writes;
        reads.check(&self.engine, std::iter::empty())
    }

    /// The writes, as a batch that fails if one of the keyspaces has been dropped.
    pub(super) fn take_batch(&mut self) -> Batch {
        let mut batch = std::mem::take(&mut self.writes).into_batch();
        batch.spaces = std::mem::take(&mut self.spaces);
        if self.uses_reserve {
            batch.use_reserve();
        }
        batch
    }

    pub(super) fn commit(mut self) -> Result<Position> {
        let batch = self.take_batch();
        let Self { engine, options, control, memory: _memory, .. } = self;
        let durability = options.durability;
        if batch.is_empty() {
            let position = match control {
                Control::Optimistic { ref pin, .. } => pin.at,
                Control::Pessimistic(_) => engine.visible.load(Acquire),
            };
            drop(control);
            return engine.secure_reads(Position(position), durability);
        }
        match control {
            Control::Pessimistic(locks) => engine.write_under(locks, batch, durability, None),
            Control::Optimistic { pin: _pin, mut reads } => {
                if options.skips_validation {
                    return engine.write(batch, durability);
                }
                let pass = engine.pass(&batch)?;
                reads.check_early(&engine)?;
                engine.write_under(pass, batch, durability, Some(Box::new(reads)))
            }
        }
    }
}

impl Engine {
    fn new_locks(&self) -> Result<Locks> {
        self.load_prepared().map(|()| Locks::for_transaction(&self.transactions.table))
    }
}

fn range_cost(range: &KeyRange) -> usize {
    128 + range.start.len() + range.end.len()
}
