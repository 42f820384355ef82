//! The state of an open store, which the write path, the read path and background work share.
//!
//! Locks are taken in this order: `rotating`, `wal`, `compacting`, `flushing`, `manifest`. Readers
//! take none of them: they load the `view`.

mod background;
mod health;
mod rotation;
mod signal;
mod space;
mod trash;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

pub use self::background::Task;
use self::health::Health;
use self::signal::Signal;
use self::space::Space;
pub(crate) use self::trash::Trash;
use crate::api::Config;
use crate::compaction::Sweeper;
use crate::freshness::Freshness;
use crate::memory::{BlockCache, Counter, HostMemory, Pool, Region};
use crate::memtable::{Footprint, MemTable};
use crate::read::Snapshots;
use crate::storage::{Directory, FileKind, FileName};
use crate::table::{Layout, Tables};
use crate::transaction::Transactions;
use crate::version::{Change, Manifest, Version, View};
use crate::witness::Rounds;
use crate::write::{Queue, Wal};
use crate::{Error, Result};

pub(crate) struct Engine {
    /// Tells this open store from every other in the process.
    pub(crate) instance: u64,
    pub(crate) config: Config,
    pub(crate) layout: Layout,
    pub(crate) tables: Arc<Tables>,
    pub(crate) host_memory: Option<Arc<HostMemory>>,
    pub(crate) freshness: Freshness,
    /// Present if the store has witnesses and is open for writing.
    pub(crate) rounds: Option<Rounds>,
    pub(crate) counters: Counters,

    pub(crate) view: ArcSwap<View>,
    /// The last sequence number that readers see.
    pub(crate) visible: AtomicU64,
    /// The last one that is known to be synced. Never above `visible`.
    pub(crate) synced: AtomicU64,
    pub(crate) snapshots: Snapshots,

    pub(crate) transactions: Transactions,
    pub(crate) queue: Queue,
    /// Absent if the store is read-only or closed.
    pub(crate) wal: Mutex<Option<Wal>>,
    /// The same log, for threads that sync it without taking `wal`.
    pub(crate) open_log: Mutex<Option<(FileName, Arc<hashchain::Syncer>)>>,
    /// An empty log that is to follow one which has failed.
    pub(crate) spare_wal: Mutex<Option<Wal>>,
    pub(crate) manifest: Mutex<Manifest>,
    pub(crate) space: Space,
    pub(crate) flushing: Mutex<()>,
    pub(crate) compacting: Mutex<()>,
    pub(crate) sweeper: Sweeper,
    /// Set by each flush, and cleared once the store has been quiet for a while.
    pub(crate) flood: AtomicBool,
    /// Reads that have had level 0 to search since it last changed.
    pub(crate) level_zero_reads: Counter,
    pub(crate) signal: Arc<Signal>,

    health: Health,
    pub(crate) rotating: Mutex<()>,
    wants_sync: AtomicBool,
    next_file: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) log_bytes: AtomicU64,
    pub(crate) flush_bytes: AtomicU64,
    pub(crate) compaction_bytes: AtomicU64,
    pub(crate) stall_micros: AtomicU64,
    pub(crate) torn_bytes: AtomicU64,
    /// Since the last change of MemTable.
    pub(crate) log_syncs: AtomicU64,
}

impl Engine {
    /// An engine over the MANIFEST's tables. It has replayed no log, and changes no file of the store.
    pub(crate) fn new(directory: Directory, manifest: Manifest, config: Config) -> Result<Self> {
        let config = Config { is_remote: directory.is_remote, ..config };
        static INSTANCES: AtomicU64 = AtomicU64::new(0);
        let (host_memory, cache) = match &config.host_memory {
            Some((path, len)) => {
                let (arenas, cache) = HostMemory::map(path, *len, config.host_arena_size)?;
                (Some(arenas), cache)
            }
            None => (None, Region::private(config.cache_size)?.with_huge_pages()),
        };
        let (state, signal) = (&manifest.state, Arc::<Signal>::default());
        let tables = Arc::new(Tables {
            directory,
            suite: state.identity.suite,
            filter_seed: state.identity.filter_seed,
            memory: Pool::new(config.pool_size),
            open_files: Pool::new(config.max_open_files),
            cache: BlockCache::new(cache, config.cache_index_size),
            trash: Trash::new(Arc::clone(&signal), state.register.is_some()),
        });
        let active =
            MemTable::new(config.memtable_size, Footprint::default(), host_memory.as_ref())?;
        let view = View {
            active: Arc::new(active),
            frozen: Vec::new(),
            version: Arc::new(Version::default().next(state, &tables)?),
            generation: 0,
        };
        Ok(Self {
            instance: INSTANCES.fetch_add(1, Relaxed),
            layout: Layout { block_size: config.block_size, compression: state.compression },
            space: Space::new(&tables.directory, &config, state),
            config,
            tables,
            host_memory,
            freshness: Freshness::new(state),
            rounds: None,
            counters: Counters::default(),
            view: ArcSwap::from_pointee(view),
            visible: AtomicU64::new(state.flushed),
            synced: AtomicU64::new(state.flushed),
            snapshots: Snapshots::default(),
            transactions: Transactions::default(),
            queue: Queue::default(),
            wal: Mutex::new(None),
            open_log: Mutex::new(None),
            spare_wal: Mutex::new(None),
            manifest: Mutex::new(manifest),
            flushing: Mutex::new(()),
            compacting: Mutex::new(()),
            sweeper: Sweeper::default(),
            flood: AtomicBool::new(false),
            level_zero_reads: Counter::default(),
            signal,
            health: Health::default(),
            rotating: Mutex::new(()),
            wants_sync: AtomicBool::new(false),
            next_file: AtomicU64::new(1),
        })
    }

    pub(crate) fn new_name(&self, kind: FileKind) -> FileName {
        let epoch = self.freshness.lineage.current.number;
        FileName { epoch, number: self.next_file.fetch_add(1, Relaxed), kind }
    }

    /// Makes `changes` durable, and only then shows them, and `edit`, to readers.
    pub(crate) fn install(&self, changes: Vec<Change>, edit: impl FnOnce(&mut View)) -> Result<()> {
        let mut manifest = self.manifest.lock();
        let old = self.view.load_full();
        let mut view = View { generation: old.generation + 1, ..View::clone(&old) };
        if !changes.is_empty() {
            let placed = changes.iter().filter_map(Change::placed_file).collect();
            self.record(&mut manifest, changes).inspect_err(|_| manifest.note_unnamed(placed))?;
            let version = old.version.next(&manifest.state, &self.tables);
            view.version = Arc::new(version.map_err(|cause| self.halt(&cause))?);
            self.space.note_state(&manifest.state);
            if !manifest.is_detached() {
                manifest.take_unnamed().into_iter().for_each(|name| self.tables.trash.add(name));
            }
        }
        edit(&mut view);
        self.view.store(Arc::new(view));
        drop(manifest);
        self.signal.notify();
        Ok(())
    }

    /// All under the lock: after a failed rewrite, either of two files may be the MANIFEST.
    fn record(&self, manifest: &mut Manifest, changes: Vec<Change>) -> Result<()> {
        self.failure().map_or(Ok(()), Err)?;
        if manifest.is_detached() && !changes.iter().all(Change::can_wait) {
            return Err(self.interruption().unwrap_or_else(Error::closed));
        }
        let is_overgrown = manifest.is_overgrown(self.is_out_of_space());
        let name = is_overgrown.then(|| self.new_name(FileKind::Manifest));
        let rewritten = name.map_or(Ok(()), |name| manifest.supersede(name));
        rewritten.and_then(|()| manifest.commit(changes)).map_err(|cause| {
            manifest.detach();
            self.interrupt(&cause)
        })
    }
}
