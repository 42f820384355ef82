//! The workloads' store, as the client's blocking calls.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::Result;
use sealstone_client::{Batch, Client, KeyRange, Transaction, TransactionOptions};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::{Control, Entry, Scan, Store, Tx, Work};
use crate::deployment::Deployment;

struct Remote(Transaction);

impl Store for Deployment {
    fn load(&self, entries: &[Entry]) -> Result<()> {
        for entries in entries.chunks(10_000) {
            let mut batch = Batch::new();
            entries.iter().for_each(|(key, value)| _ = batch.put(key, value));
            self.runtime.block_on(self.client.write(batch))?;
        }
        Ok(())
    }

    /// Waits until no server has compacted anything for two seconds.
    fn settle(&self) -> Result<()> {
        let mut last = Vec::new();
        loop {
            let written = |client: &Client| {
                Ok(self
                    .runtime
                    .block_on(client.status())?
                    .stats
                    .unwrap_or_default()
                    .compaction_bytes_written)
            };
            let now = self.clients.iter().map(written).collect::<Result<Vec<_>>>()?;
            if std::mem::replace(&mut last, now.clone()) == now {
                return Ok(());
            }
            std::thread::sleep(Duration::from_secs(2));
        }
    }

    fn transact(&self, control: Control, work: Work<'_>) -> Result<()> {
        let options = TransactionOptions::default().pessimistic(control == Control::Pessimistic);
        let work = RefCell::new(work);
        let run = |tx| std::future::ready(block_in_place(|| work.borrow_mut()(&Remote(tx))));
        self.runtime.block_on(self.client.transact_with(options, run))
    }
}

fn wait<T>(call: impl Future<Output = sealstone_client::Result<T>>) -> Result<T> {
    Ok(Handle::current().block_on(call)?)
}

impl Tx for Remote {
    fn get(&self, key: &[u8], for_update: bool) -> Result<Option<Vec<u8>>> {
        if for_update { wait(self.0.get_for_update(key)) } else { wait(self.0.get(key)) }
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        wait(self.0.put(key, value))
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        wait(self.0.delete(key))
    }

    /// The client has no scan for update, so the range is locked as for a read.
    fn scan(&self, Scan { start, end, reverse, limit, .. }: Scan<'_>) -> Result<Vec<Entry>> {
        let scan = sealstone_client::Scan::range(KeyRange::new(start..end)).limit(limit as u64);
        wait(self.0.scan(if reverse { scan.reverse() } else { scan }))
    }
}
