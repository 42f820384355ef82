//! fjall.

use std::path::Path;
use std::thread;
use std::time::Duration;

use fjall::config::{BloomConstructionPolicy, CompressionPolicy, FilterPolicy, FilterPolicyEntry};
use fjall::{
    CompressionType, Database, Keyspace, KeyspaceCreateOptions, KvSeparationOptions, PersistMode,
};
use workload::{Engine, Result};

use super::{APART_FROM, CACHE_BYTES, FILTER_BITS_PER_KEY, MEMTABLE_BYTES, peer_error};

pub struct Fjall {
    keyspace: Keyspace,
    db: Database,
}

impl Fjall {
    pub fn open(dir: &Path, lz4: bool, apart: bool) -> Result<Self> {
        let compression = if lz4 { CompressionType::Lz4 } else { CompressionType::None };
        let filter = BloomConstructionPolicy::BitsPerKey(FILTER_BITS_PER_KEY.into());
        let separation = KvSeparationOptions::default()
            .separation_threshold(APART_FROM)
            .compression(compression);
        let options = KeyspaceCreateOptions::default()
            .with_kv_separation(apart.then_some(separation))
            .max_memtable_size(MEMTABLE_BYTES as u64)
            .filter_policy(FilterPolicy::all(FilterPolicyEntry::Bloom(filter)))
            .data_block_compression_policy(CompressionPolicy::all(compression));
        let db = Database::builder(dir)
            .cache_size(CACHE_BYTES as u64)
            .journal_compression(CompressionType::None)
            .open()
            .map_err(peer_error)?;
        let keyspace = db.keyspace("default", || options).map_err(peer_error)?;
        Ok(Self { keyspace, db })
    }

    fn is_busy(&self) -> bool {
        self.keyspace.sealed_memtable_count() > 0 || self.db.active_compactions() > 0
    }
}

impl Engine for Fjall {
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.keyspace.insert(key, value).map_err(peer_error)
    }

    fn put_synced(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.put(key, value)?;
        self.db.persist(PersistMode::SyncData).map_err(peer_error)
    }

    fn get(&self, key: &[u8], visit: &mut dyn FnMut(&[u8])) -> Result<()> {
        if let Some(value) = self.keyspace.get(key).map_err(peer_error)? {
            visit(&value);
        }
        Ok(())
    }

    fn scan(&self, from: &[u8], limit: usize, visit: &mut dyn FnMut(&[u8], &[u8])) -> Result<()> {
        for entry in self.keyspace.range(from..).take(limit) {
            let (key, value) = entry.into_inner().map_err(peer_error)?;
            visit(&key, &value);
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        self.keyspace.rotate_memtable_and_wait().map_err(peer_error)
    }

    /// fjall has no call that waits, so this looks for 50 ms without background work.
    fn settle(&self) -> Result<()> {
        let mut idle_polls = 0;
        while idle_polls < 10 {
            thread::sleep(Duration::from_millis(5));
            idle_polls = if self.is_busy() { 0 } else { idle_polls + 1 };
        }
        Ok(())
    }

    fn compact(&self) -> Result<()> {
        self.keyspace.major_compact().map_err(peer_error)
    }

    /// Counts only live tables, because fjall deletes old journals and tables some time later.
    fn file_bytes(&self) -> Result<u64> {
        Ok(self.keyspace.disk_space())
    }
}
