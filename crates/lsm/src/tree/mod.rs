//! The LSM tree of an open store: its MANIFEST, its current view, and how much of it is visible.
//!
//! - The view changes only under the MANIFEST's lock, and only after the change is durable. While
//!   the store opens, closes or moves onto new files, its next MANIFEST makes all changes durable.
//! - Readers do not take that lock. They load the view, and then the visible sequence number.

mod hints;
mod rewrite;
mod snapshots;
mod view;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

pub(crate) use self::hints::{
    BYTES_PER_DEAD_ENTRY, CompactionHints, DeadRange, Pace, READS_PER_CHECK,
};
pub(crate) use self::rewrite::KeyChange;
pub(crate) use self::snapshots::Snapshots;
pub(crate) use self::view::View;
use crate::batch::Commit;
use crate::commons::{Commons, Tenancy};
use crate::config::{Config, Separation};
use crate::health::Health;
use crate::key::Sequence;
use crate::memtable::{Footprint, MemTable, SpareArena};
use crate::pointer::Pointer;
use crate::storage::{Directory, FileKind, FileName, Trash};
use crate::table::{Layout, TableContext};
use crate::version::{Change, Manifest, Version};
use crate::{Error, Result};

/// Owns the MANIFEST and the view, as RocksDB's `VersionSet` does, and names new files.
pub(crate) struct Tree {
    view: ArcSwap<View>,
    /// The last sequence number that readers see.
    visible: AtomicU64,
    manifest: Mutex<Manifest>,
    /// An upper bound on the length of a new MANIFEST, which writers can read without the lock.
    manifest_len: AtomicU64,
    next_file: AtomicU64,
    epoch: u64,
    /// This number tells the open store from every other in the process.
    instance: u64,
    layout: Layout,
    separation: Separation,
    table_context: Arc<TableContext>,
    commons: Arc<Commons>,
    /// This is absent once the store has been closed.
    tenancy: Mutex<Option<Tenancy>>,
    spare_arena: Arc<SpareArena>,
    health: Arc<Health>,
}

impl Tree {
    /// Makes a tree of the MANIFEST's tables and an empty MemTable.
    pub(crate) fn new(
        manifest: Manifest,
        table_context: Arc<TableContext>,
        commons: Arc<Commons>,
        config: &Config,
        health: Arc<Health>,
    ) -> Result<Self> {
        static INSTANCES: AtomicU64 = AtomicU64::new(0);
        let state = &manifest.state;
        let spare_arena = Arc::default();
        let tenancy = Tenancy::begin(&commons);
        let active = MemTable::new(
            commons.memtable_share(),
            Footprint::default(),
            commons.host_memory.as_ref(),
            &spare_arena,
        )?;
        let view = View {
            active: Arc::new(active),
            frozen: Vec::new(),
            version: Arc::new(Version::default().next(state, &table_context)?),
            generation: 0,
            allowance: 0,
        };
        Ok(Self {
            view: ArcSwap::from_pointee(view),
            visible: AtomicU64::new(state.flushed),
            manifest_len: AtomicU64::new(state.encoded_len()),
            next_file: AtomicU64::new(1),
            epoch: state.lineage.current.number,
            instance: INSTANCES.fetch_add(1, Relaxed),
            layout: Layout { block_size: config.block_size, compression: state.compression },
            separation: state.separation,

            manifest: Mutex::new(manifest),
            table_context,
            commons,
            tenancy: Mutex::new(Some(tenancy)),
            spare_arena,
            health,
        })
    }

    #[inline]
    pub(crate) fn view(&self) -> Guard<Arc<View>> {
        self.view.load()
    }

    /// The current tables, for a caller that keeps them for long and must hold no MemTable.
    pub(crate) fn version(&self) -> Arc<Version> {
        Arc::clone(&self.view().version)
    }

    /// The last sequence number that readers see.
    #[inline]
    pub(crate) fn visible(&self) -> Sequence {
        self.visible.load(Acquire)
    }

    /// Shows readers all changes up to `last`. The caller is applying a commit, holds the log, or is
    /// opening the store.
    #[inline]
    pub(crate) fn set_visible(&self, last: Sequence) {
        self.visible.store(last, Release);
    }

    #[inline]
    pub(crate) fn instance(&self) -> u64 {
        self.instance
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// How new tables are laid out.
    pub(crate) fn layout(&self) -> Layout {
        self.layout
    }

    /// Which new values are kept apart.
    #[inline]
    pub(crate) fn separation(&self) -> Separation {
        self.separation
    }

    #[inline]
    pub(crate) fn table_context(&self) -> &Arc<TableContext> {
        &self.table_context
    }

    pub(crate) fn directory(&self) -> &Directory {
        &self.table_context.directory
    }

    pub(crate) fn trash(&self) -> &Trash {
        &self.table_context.trash
    }

    #[inline]
    pub(crate) fn manifest_len(&self) -> u64 {
        self.manifest_len.load(Relaxed)
    }

    /// Calls `read` under the MANIFEST's lock. Meanwhile the view has just the tables of its state.
    pub(crate) fn with_manifest<T>(&self, read: impl FnOnce(&Manifest) -> T) -> T {
        read(&self.manifest.lock())
    }

    pub(crate) fn new_name(&self, kind: FileKind) -> FileName {
        FileName { epoch: self.epoch, number: self.next_file.fetch_add(1, Relaxed), kind }
    }

    /// Makes an empty MemTable that is large enough for the writes of `first`.
    pub(crate) fn new_memtable(&self, first: Footprint) -> Result<Arc<MemTable>> {
        let (size, host) = (self.commons.memtable_share(), self.commons.host_memory.as_ref());
        MemTable::new(size, first, host, &self.spare_arena).map(Arc::new)
    }

    /// Whether `memtable` holds more than its part of a budget that more stores share by now.
    #[inline]
    pub(crate) fn is_over_share(&self, memtable: &MemTable) -> bool {
        self.commons.is_over_share(memtable.size())
    }

    /// Frees the memory that is kept for the next MemTable.
    pub(crate) fn release_spare_memory(&self) {
        self.spare_arena.release();
    }

    /// Adds a commit to `memtable`, which has room for it. It is not visible yet. If its large
    /// values are attached to the log, `attached` yields their pointers.
    #[inline]
    pub(crate) fn apply(
        &self,
        memtable: &MemTable,
        commit: &Commit<'_>,
        mut attached: impl Iterator<Item = Pointer>,
    ) -> Result<()> {
        let hash = |key: &[u8]| self.table_context.hash(key);
        memtable.apply(commit.first, commit.operations(), hash, |key, value| {
            self.separation.takes(key, value.len()).then(|| attached.next())?
        })
    }

    /// Makes `changes` durable, and only then shows them, and `edit`, to readers. It then wakes the
    /// background threads, which may now have a MemTable to flush or tables to merge.
    pub(crate) fn install(&self, changes: Vec<Change>, edit: impl FnOnce(&mut View)) -> Result<()> {
        let mut manifest = self.manifest.lock();
        let old = self.view.load_full();
        let mut view = View { generation: old.generation + 1, ..View::clone(&old) };
        if !changes.is_empty() {
            let placed = changes.iter().filter_map(Change::placed_file).collect();
            self.record(&mut manifest, changes).inspect_err(|_| manifest.note_unnamed(placed))?;
            let version = old.version.next(&manifest.state, &self.table_context);
            view.version = Arc::new(version.map_err(|cause| self.health.halt(&cause))?);
            self.manifest_len.store(manifest.state.encoded_len(), Relaxed);
            if !manifest.is_detached() {
                manifest.take_unnamed().into_iter().for_each(|name| self.trash().add(name));
            }
        }
        edit(&mut view);
        self.view.store(Arc::new(view));
        drop(manifest);
        self.commons.signal.notify();
        Ok(())
    }

    /// Appends `changes` to the MANIFEST, or to a new one if that has grown too long. A failure is
    /// recorded before the lock is released, because either of two files may then be the MANIFEST.
    fn record(&self, manifest: &mut Manifest, changes: Vec<Change>) -> Result<()> {
        let _guard = self.health.halt_on_panic();
        self.health.check_not_failed()?;
        if manifest.is_detached() && !changes.iter().all(Change::can_wait) {
            return Err(self.health.interruption().unwrap_or_else(Error::closed));
        }
        let is_overgrown = manifest.is_overgrown(self.health.is_out_of_space());
        let name = is_overgrown.then(|| self.new_name(FileKind::Manifest));
        let rewritten = name.map_or(Ok(()), |name| manifest.supersede(name));
        rewritten.and_then(|()| manifest.commit(changes)).map_err(|cause| {
            manifest.detach();
            self.health.interrupt(&cause)
        })
    }

    /// Starts a new MANIFEST, which lacks the old one's records of files that are gone. Those hold
    /// the first and the last key of each table.
    pub(crate) fn renew_manifest(&self) -> Result<()> {
        let mut manifest = self.manifest.lock();
        let _guard = self.health.halt_on_panic();
        self.health.check_writable()?;
        if manifest.is_detached() {
            return Err(self.health.interruption().unwrap_or_else(Error::closed));
        }
        if let Err(cause) = manifest.supersede(self.new_name(FileKind::Manifest)) {
            manifest.detach();
            return Err(self.health.interrupt(&cause));
        }
        manifest.take_unnamed().into_iter().for_each(|name| self.trash().add(name));
        Ok(())
    }

    /// Lets go of every table and MemTable of a closed store, whose handles may live on.
    pub(crate) fn release(&self) {
        if let Ok(empty) = MemTable::new(0, Footprint::default(), None, &Arc::default()) {
            let _ = self.install(Vec::new(), |view| {
                view.active = Arc::new(empty);
                view.frozen = Vec::new();
                view.version = Arc::default();
            });
        }
        self.release_spare_memory();
        *self.tenancy.lock() = None;
    }
}
