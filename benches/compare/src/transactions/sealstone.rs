//! Sealstone, with its defaults.

use std::path::Path;

use anyhow::Result;
use lsm::{
    Batch, Db, Durability, Options, RootKey, Transaction, TransactionKeyspace, TransactionOptions,
};

use super::{Control, Entry, Scan, Store, Tx, Work};

pub(super) fn open(dir: &Path) -> Result<Box<dyn Store>> {
    let key = RootKey::from_bytes([7; 32]);
    let options = Options::default();
    Ok(Box::new(if dir.exists() {
        Db::open(dir, &key, options)
    } else {
        Db::create(dir, &key, options)
    }?))
}

impl Store for Db {
    fn load(&self, entries: &[Entry]) -> Result<()> {
        let mut batch = Batch::new();
        entries.iter().for_each(|(key, value)| _ = batch.put(key, value));
        Ok(self.write(batch, Durability::Buffered).map(drop)?)
    }

    fn settle(&self) -> Result<()> {
        Ok(self.flush().and_then(|()| self.wait_for_compaction())?)
    }

    fn transact(&self, control: Control, work: Work<'_>) -> Result<()> {
        let options = TransactionOptions::default().pessimistic(control == Control::Pessimistic);
        self.transact_with(options, |tx: &Transaction| work(&**tx))
    }
}

impl Tx for TransactionKeyspace {
    fn get(&self, key: &[u8], for_update: bool) -> Result<Option<Vec<u8>>> {
        Ok(if for_update { self.get_for_update(key) } else { self.get(key) }?)
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.put(key, value)?)
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        Ok(self.delete(key)?)
    }

    fn scan(
        &self,
        Scan { start, end, reverse, limit, for_update }: Scan<'_>,
    ) -> Result<Vec<Entry>> {
        let mut entries =
            if for_update { self.range_for_update(start..end) } else { self.range(start..end) };
        let next = || if reverse { entries.next_back() } else { entries.next() };
        Ok(std::iter::from_fn(next).take(limit).collect::<lsm::Result<_>>()?)
    }
}
