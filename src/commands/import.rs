//! `import`: streams a file into a store, in order and a batch at a time.

use std::io::Read;
use std::mem;
use std::path::Path;

use interchange::{Reader, Record};
use lsm::{Durability, MAX_KEY_LEN, MAX_VALUE_LEN};
use serde_json::json;

use crate::args::StoreArgs;
use crate::failure::{Failure, Result};
use crate::progress::Progress;
use crate::store::{self, Access, Store};
use crate::{files, output};

/// A batch is large enough to hide a round trip, and small enough for the smallest memory budget.
const BATCH_BYTES: usize = 256 << 10;

pub fn import(store: &StoreArgs, file: &Path) -> Result<()> {
    let input = files::open_input(file)?;
    store::with(store, Access::Write, |store| {
        let mut loader = Loader { store, batch: Vec::new(), batch_bytes: 0, stored: 0 };
        let (progress, input) = Progress::of_input("Importing", input, files::input_len(file));
        let mut reader = Reader::new(input);
        let loaded = loader.load(&mut reader);
        drop(progress);
        let bad_line = loaded.map_err(|failure| {
            let stored = records(loader.stored);
            failure.with_note(format_args!("The import stopped after {stored}; run it again."))
        })?;
        let stored = records(loader.stored);
        if let Some(failure) = bad_line {
            return Err(failure.with_note(format_args!("Imported {stored} before that line.")));
        }
        if let Some(warning) = reader.warning() {
            output::note(format_args!("sealstone: warning: {warning}"));
        }
        output::report(format_args!("Imported {stored}."), json!({ "records": loader.stored }))
    })
}

struct Loader<'a> {
    store: &'a dyn Store,
    batch: Vec<Record>,
    batch_bytes: usize,
    stored: u64,
}

impl Loader<'_> {
    /// Stores and syncs every record up to the first bad line, and returns what is wrong with it.
    fn load(&mut self, reader: &mut Reader<impl Read>) -> Result<Option<Failure>> {
        let bad_line = loop {
            match next_record(reader) {
                Ok(Some(record)) => self.push(record)?,
                end => break end.err(),
            }
        };
        self.write(Durability::Synced)?;
        Ok(bad_line)
    }

    /// Adds a record to the batch. A full batch is written first, so that the last one, which carries
    /// the sync, is never empty.
    fn push(&mut self, record: Record) -> Result<()> {
        let bytes = size_of::<Record>() + record.key.len() + record.value.len();
        if self.batch_bytes + bytes > BATCH_BYTES {
            self.write(Durability::Buffered)?;
        }
        self.batch_bytes += bytes;
        self.batch.push(record);
        Ok(())
    }

    fn write(&mut self, durability: Durability) -> Result<()> {
        let count = self.batch.len() as u64;
        if count > 0 {
            self.store.put(mem::take(&mut self.batch), durability)?;
            self.batch_bytes = 0;
            self.stored += count;
        }
        Ok(())
    }
}

/// Reads a record and checks its limits. The store would refuse the whole batch, and name no line.
fn next_record(reader: &mut Reader<impl Read>) -> Result<Option<Record>> {
    let Some(record) = reader.next().transpose().map_err(Failure::bad_input)? else {
        return Ok(None);
    };
    let parts =
        [("key", record.key.len(), MAX_KEY_LEN), ("value", record.value.len(), MAX_VALUE_LEN)];
    match parts.into_iter().find(|(_, length, limit)| length > limit) {
        Some((part, length, limit)) => Err(Failure::usage(format_args!(
            "line {}: the {part} has {length} bytes, and the limit is {limit}",
            reader.line()
        ))),
        None => Ok(Some(record)),
    }
}

fn records(count: u64) -> String {
    format!("{count} record{}", if count == 1 { "" } else { "s" })
}
