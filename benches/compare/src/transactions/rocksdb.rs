//! RocksDB's two kinds of transactions. Every point read is locked or validated; a scan is not,
//! as RocksDB offers nothing against phantoms.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rocksdb::{
    DB, ErrorKind, OptimisticTransactionDB, OptimisticTransactionOptions, ReadOptions, Transaction,
    TransactionDB, TransactionDBOptions, TransactionOptions, WaitForCompactOptions,
    WriteBatchWithTransaction, WriteOptions,
};

use super::{Control, Entry, Scan, Store, Tx, Work};
use crate::engines::rocksdb_options;

pub(super) fn open(dir: &Path, control: Control) -> Result<Box<dyn Store>> {
    let options = rocksdb_options(false, false);
    if control == Control::Optimistic {
        return Ok(Box::new(OptimisticTransactionDB::<rocksdb::SingleThreaded>::open(
            &options, dir,
        )?));
    }
    // The bindings cannot wait for a TransactionDB's background work, so it is done beforehand.
    let plain = DB::open(&options, dir)?;
    plain.flush().and_then(|()| plain.wait_for_compact(&WaitForCompactOptions::default()))?;
    drop(plain);
    Ok(Box::new(TransactionDB::<rocksdb::SingleThreaded>::open(
        &options,
        &TransactionDBOptions::default(),
        dir,
    )?))
}

impl Store for OptimisticTransactionDB {
    fn load(&self, entries: &[Entry]) -> Result<()> {
        Ok(self.write(batch(entries))?)
    }

    fn settle(&self) -> Result<()> {
        Ok(self.flush().and_then(|()| self.wait_for_compact(&WaitForCompactOptions::default()))?)
    }

    fn transact(&self, control: Control, work: Work<'_>) -> Result<()> {
        let mut options = OptimisticTransactionOptions::default();
        options.set_snapshot(control == Control::Snapshot);
        retry(|| self.transaction_opt(&WriteOptions::default(), &options), control, work)
    }
}

impl Store for TransactionDB {
    fn load(&self, entries: &[Entry]) -> Result<()> {
        Ok(self.write(batch(entries))?)
    }

    fn settle(&self) -> Result<()> {
        Ok(())
    }

    fn transact(&self, control: Control, work: Work<'_>) -> Result<()> {
        let mut options = TransactionOptions::default();
        options.set_snapshot(control == Control::Snapshot);
        options.set_deadlock_detect(true);
        retry(|| self.transaction_opt(&WriteOptions::default(), &options), control, work)
    }
}

fn batch(entries: &[Entry]) -> WriteBatchWithTransaction<true> {
    let mut batch = WriteBatchWithTransaction::default();
    entries.iter().for_each(|(key, value)| batch.put(key, value));
    batch
}

/// Backs off as Sealstone does.
fn retry<'a, D: 'a>(
    begin: impl Fn() -> Transaction<'a, D>,
    control: Control,
    work: Work<'_>,
) -> Result<()> {
    let mut conflicts = 0;
    loop {
        let tx = begin();
        let worked = work(&Open { tx: &tx, control, reads: read_options(&tx, control) });
        let outcome = worked
            .and_then(|()| if control == Control::Snapshot { Ok(()) } else { Ok(tx.commit()?) });
        let kind =
            outcome.as_ref().err().and_then(|it| it.downcast_ref()).map(rocksdb::Error::kind);
        if !matches!(kind, Some(ErrorKind::Busy | ErrorKind::TimedOut | ErrorKind::TryAgain)) {
            return outcome;
        }
        conflicts += 1;
        if conflicts > 1 {
            std::thread::sleep(Duration::from_micros(fastrand::u64(..20 << conflicts.min(10))));
        }
    }
}

fn read_options<D>(tx: &Transaction<'_, D>, control: Control) -> ReadOptions {
    let mut options = ReadOptions::default();
    if control == Control::Snapshot {
        options.set_snapshot(&tx.snapshot());
    }
    options
}

struct Open<'a, 'db, D> {
    tx: &'a Transaction<'db, D>,
    control: Control,
    reads: ReadOptions,
}

impl<D> Tx for Open<'_, '_, D> {
    fn get(&self, key: &[u8], for_update: bool) -> Result<Option<Vec<u8>>> {
        Ok(match self.control {
            Control::Snapshot => self.tx.get_opt(key, &self.reads),
            _ => self.tx.get_for_update_opt(key, for_update, &self.reads),
        }?)
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.tx.put(key, value)?)
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        Ok(self.tx.delete(key)?)
    }

    fn scan(&self, Scan { start, end, reverse, limit, .. }: Scan<'_>) -> Result<Vec<Entry>> {
        let mut options = read_options(self.tx, self.control);
        options.set_iterate_range(start..end);
        let mut cursor = self.tx.raw_iterator_opt(options);
        let mut entries = Vec::new();
        while entries.len() < limit {
            match (entries.is_empty(), reverse) {
                (true, false) => cursor.seek(start),
                (true, true) => cursor.seek_to_last(),
                (false, false) => cursor.next(),
                (false, true) => cursor.prev(),
            }
            let Some((key, value)) = cursor.item() else { break };
            entries.push((key.to_vec(), value.to_vec()));
        }
        Ok(cursor.status().map(|()| entries)?)
    }
}
