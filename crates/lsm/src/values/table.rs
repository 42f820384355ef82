//! A value table: a table whose keys are sequence numbers.
//!
//! ```text
//! key:    sequence 8, big-endian
//! value:  "the value's key" | the value
//! ```

use std::sync::Arc;

use super::Record;
use super::attachment::MISMATCH;
use crate::Result;
use crate::codec::{Decoder, Encode};
use crate::cursor::Cursor;
use crate::key::{MAX_SEQUENCE, Sequence, Stamp};
use crate::lookup::Lookup;
use crate::memory::{Charge, release_if_large};
use crate::pointer::Value;
use crate::table::{ReadAhead, RunCursor, Table, TableBuilder, TableContext, TableMeta};

pub(crate) struct ValueTableBuilder {
    table: TableBuilder,
    entry: Vec<u8>,
    _charge: Charge,
}

impl ValueTableBuilder {
    pub(crate) fn new(table: TableBuilder, shared: &TableContext) -> Self {
        Self { table, entry: Vec::new(), _charge: shared.memory.charge(TableBuilder::MEMORY) }
    }

    /// Adds the next value. Sequence numbers ascend.
    pub(crate) fn add(&mut self, Record { sequence, key, value }: Record<'_>) -> Result<()> {
        self.entry.clear();
        self.entry.put_bytes(key);
        self.entry.extend_from_slice(value);
        let entry = Value::Inline(&*self.entry);
        self.table.add(&sequence.to_be_bytes(), Stamp::value(sequence), entry)?;
        release_if_large(&mut self.entry);
        Ok(())
    }

    /// Writes the rest and syncs the file. The table must have a value.
    pub(crate) fn finish(self) -> Result<TableMeta> {
        self.table.finish(&[])
    }
}

/// Reads the value that the write with this `sequence` number gave to `key`.
pub(super) fn get(
    table: &Table,
    key: &[u8],
    sequence: Sequence,
    ahead: Option<&mut ReadAhead>,
) -> Result<Vec<u8>> {
    let number = &sequence.to_be_bytes();
    let lookup = Lookup { key: number, hash: table.hash(number), at: MAX_SEQUENCE };
    let found = match ahead {
        Some(ahead) => table.get_reading_ahead(&lookup, ahead)?,
        None => table.get(&lookup)?,
    };
    let Some(Value::Inline(mut entry)) = found.map(|found| found.value) else {
        return Err(table.tampered(0, "a value is missing"));
    };
    let record = decode(sequence, &entry).filter(|record| record.key == key);
    let len = record.ok_or_else(|| table.tampered(0, MISMATCH))?.value.len();
    entry.drain(..entry.len() - len);
    Ok(entry)
}

/// Hints that the value with this `sequence` number will be read soon.
pub(super) fn prefetch(table: &Table, sequence: Sequence) -> Result<()> {
    let number = &sequence.to_be_bytes();
    table.prefetch_block(&Lookup { key: number, hash: table.hash(number), at: MAX_SEQUENCE })
}

/// Reads and authenticates the whole table, and visits its values in order.
pub(super) fn for_each(
    table: &Arc<Table>,
    mut visit: impl FnMut(Record<'_>) -> Result<()>,
) -> Result<()> {
    let mut cursor = RunCursor::of_whole(table)?;
    while let Some((_, stamp)) = cursor.head() {
        let record = match cursor.value()? {
            Value::Inline(entry) => decode(stamp.sequence(), entry),
            Value::Apart(_) => None,
        };
        visit(record.ok_or_else(|| table.tampered(0, "a value is malformed"))?)?;
        cursor.advance()?;
    }
    Ok(())
}

fn decode(sequence: Sequence, entry: &[u8]) -> Option<Record<'_>> {
    let mut input = Decoder(entry);
    Some(Record { sequence, key: input.bytes()?, value: input.0 })
}
