//! RocksDB, through its fastest read calls: pinned gets and raw iterators.

use std::path::Path;

use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, Options, WaitForCompactOptions, WriteOptions,
};
use workload::{Engine, Result};

use super::{APART_FROM, CACHE_BYTES, FILTER_BITS_PER_KEY, MEMTABLE_BYTES, peer_error};

/// RocksDB gets as many background threads as Sealstone runs. Its default is two.
const BACKGROUND_THREADS: i32 = 3;

pub struct RocksDb {
    db: DB,
    // These options are made once. The calls without options would make them for each operation.
    read: rocksdb::ReadOptions,
    buffered: WriteOptions,
    synced: WriteOptions,
}

/// With `apart`, these are the options of BlobDB, which keeps large values in files of their own.
pub fn options(lz4: bool, apart: bool) -> Options {
    // RocksDB's default kind of cache. Indexes and filters stay in memory beside it.
    let cache = Cache::new_hyper_clock_cache(CACHE_BYTES, 0);
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&cache);
    table.set_bloom_filter(FILTER_BITS_PER_KEY.into(), false);

    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_block_based_table_factory(&table);
    options.set_write_buffer_size(MEMTABLE_BYTES);
    options.set_max_background_jobs(BACKGROUND_THREADS);
    let compression = if lz4 { DBCompressionType::Lz4 } else { DBCompressionType::None };
    options.set_compression_type(compression);
    if apart {
        // Garbage collection stays off, which is BlobDB's default and its fastest setting.
        options.set_enable_blob_files(true);
        options.set_min_blob_size(APART_FROM.into());
        options.set_blob_compression_type(compression);
        options.set_blob_cache(&cache);
    }
    options
}

impl RocksDb {
    pub fn open(dir: &Path, lz4: bool, apart: bool) -> Result<Self> {
        let mut synced = WriteOptions::default();
        synced.set_sync(true);
        let db = DB::open(&options(lz4, apart), dir).map_err(peer_error)?;
        Ok(Self { db, read: Default::default(), buffered: Default::default(), synced })
    }
}

impl Engine for RocksDb {
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.db.put_opt(key, value, &self.buffered).map_err(peer_error)
    }

    fn put_synced(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.db.put_opt(key, value, &self.synced).map_err(peer_error)
    }

    fn get(&self, key: &[u8], visit: &mut dyn FnMut(&[u8])) -> Result<()> {
        if let Some(value) = self.db.get_pinned_opt(key, &self.read).map_err(peer_error)? {
            visit(&value);
        }
        Ok(())
    }

    fn scan(&self, from: &[u8], limit: usize, visit: &mut dyn FnMut(&[u8], &[u8])) -> Result<()> {
        let mut cursor = self.db.raw_iterator();
        for step in 0..limit {
            if step == 0 {
                cursor.seek(from)
            } else {
                cursor.next()
            }
            let Some((key, value)) = cursor.item() else { break };
            visit(key, value);
        }
        cursor.status().map_err(peer_error)
    }

    fn flush(&self) -> Result<()> {
        self.db.flush().map_err(peer_error)
    }

    fn settle(&self) -> Result<()> {
        self.db.wait_for_compact(&WaitForCompactOptions::default()).map_err(peer_error)
    }

    fn compact(&self) -> Result<()> {
        self.db.compact_range(None::<&[u8]>, None::<&[u8]>);
        Ok(())
    }

    fn file_bytes(&self) -> Result<u64> {
        workload::directory_bytes(self.db.path())
    }
}
