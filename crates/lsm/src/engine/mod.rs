//! An open store: its parts wired together, and its open, its threads and its close.
//!
//! Each part owns its state and its locks, and holds the parts below it that it works with.
//!
//! # Lock order
//!
//! A thread takes locks only from the top of this table down.
//!
//! | Lock | Owner | Held for |
//! |---|---|---|
//! | Rotation | [`KeyRotator`] | A key rotation |
//! | Catalog | `api::catalog` | The creation or the drop of a keyspace |
//! | Keys and ranges, and the gate | [`TransactionManager`] | A transaction, or one commit |
//! | A prepared transaction | [`TransactionManager`] | The commit that writes or deletes its record |
//! | Log | [`CommitLog`] | The append and the sync of a group of commits, or a move onto new files |
//! | Compaction | [`Compactor`] | One step of compaction |
//! | Flush | [`Flusher`] | One flush |
//! | Spare log | [`Resumer`] | The start of a new log and MANIFEST |
//! | MANIFEST | [`Tree`] | One change of the tree |
//!
//! - The log has a second lock, for adding a group to the MemTable. Only the holder of the first
//!   takes it, and none of the locks above is taken under it.
//! - Compaction sometimes needs the log. It waits for that only briefly, and then does without.
//! - The [`Publisher`] has a lock for the length of a round. A round takes none of the locks above,
//!   so the holder of any of them may wait for one.
//! - The parts' other locks guard small pieces of state. None of the locks from the log down is
//!   taken under them.
//! - Readers take none of the locks above. They load the tree's view.

mod close;
mod open;
mod threads;

use std::sync::Arc;

pub(crate) use self::threads::Worker;
use crate::Result;
use crate::background::Scheduler;
use crate::commons::Commons;
use crate::compaction::{Compactor, Flusher};
use crate::config::Config;
use crate::durability::{LogSyncer, Publisher};
use crate::freshness::Freshness;
use crate::health::Health;
use crate::key_rotation::KeyRotator;
use crate::read::Reader;
use crate::recovery::Resumer;
use crate::signal::Signal;
use crate::space::DiskSpace;
use crate::storage::{Directory, Trash};
use crate::table::TableContext;
use crate::transaction::TransactionManager;
use crate::tree::{CompactionHints, Snapshots, Tree};
use crate::version::Manifest;
use crate::wal::CommitLog;
use crate::write::{Admission, WriteController, Writer};

/// The parts of an open store. Each may use only those that are listed after it.
///
/// Every handle to a keyspace counts a reference to it. The alignment keeps that count off the
/// cache lines that reads and writes use.
#[repr(align(64))]
pub(crate) struct Engine {
    key_rotator: KeyRotator,
    transactions: Arc<TransactionManager>,
    writer: Arc<Writer>,
    scheduler: Arc<Scheduler>,
    resumer: Arc<Resumer>,
    compactor: Arc<Compactor>,
    flusher: Arc<Flusher>,
    reader: Arc<Reader>,
    log: Arc<CommitLog>,
    space: Arc<DiskSpace>,
    publisher: Arc<Publisher>,
    syncer: Arc<LogSyncer>,
    freshness: Arc<Freshness>,
    hints: Arc<CompactionHints>,
    tree: Arc<Tree>,
    health: Arc<Health>,
    signal: Arc<Signal>,
    config: Arc<Config>,
    /// The bytes that the open dropped from the torn tails of logs.
    torn_bytes: u64,
}

impl Engine {
    /// Wires up an engine over the MANIFEST's tables. It has replayed no log, and changes no file
    /// of the store.
    pub(crate) fn new(directory: Directory, manifest: Manifest, config: Config) -> Result<Self> {
        let config = Arc::new(Config { is_remote: directory.is_remote, ..config });
        let commons = config.commons.clone().map_or_else(|| config.new_commons(), Ok)?;
        let signal = commons.signal.clone();
        let health = Arc::new(Health::new(&config, signal.clone()));
        let freshness = Arc::new(manifest.state.freshness());
        let tree = Arc::new(new_tree(directory, manifest, &config, &health, commons)?);
        let hints = Arc::new(CompactionHints::new(signal.clone()));
        let snapshots = Arc::new(Snapshots::new(signal.clone()));
        let syncer = Arc::new(LogSyncer::new(tree.clone(), health.clone(), signal.clone()));
        let publisher = Arc::new(Publisher::new(
            config.read_only,
            freshness.clone(),
            syncer.clone(),
            tree.clone(),
            health.clone(),
        ));
        let space = Arc::new(DiskSpace::new(
            config.clone(),
            publisher.clone(),
            tree.clone(),
            health.clone(),
            signal.clone(),
        ));
        let log =
            Arc::new(CommitLog::new(space.clone(), syncer.clone(), tree.clone(), health.clone()));
        let reader = Arc::new(Reader::new(
            publisher.clone(),
            snapshots.clone(),
            hints.clone(),
            tree.clone(),
            health.clone(),
        ));
        let flusher = Arc::new(Flusher::new(
            config.clone(),
            space.clone(),
            snapshots.clone(),
            hints.clone(),
            tree.clone(),
        ));
        let compactor = Arc::new(Compactor::new(
            config.clone(),
            log.clone(),
            space.clone(),
            snapshots,
            hints.clone(),
            tree.clone(),
            health.clone(),
        ));
        let resumer = Arc::new(Resumer::new(
            config.clone(),
            flusher.clone(),
            log.clone(),
            space.clone(),
            publisher.clone(),
            syncer.clone(),
            tree.clone(),
            health.clone(),
        ));
        let scheduler = Arc::new(Scheduler::new(
            config.manual,
            resumer.clone(),
            compactor.clone(),
            flusher.clone(),
            log.clone(),
            space.clone(),
            publisher.clone(),
            syncer.clone(),
            hints.clone(),
            tree.clone(),
            health.clone(),
            signal.clone(),
        ));
        let writer = Arc::new(Writer::new(
            &config,
            Admission::new(scheduler.clone(), compactor.clone(), space.clone(), health.clone()),
            WriteController::new(
                config.clone(),
                scheduler.clone(),
                syncer.clone(),
                hints.clone(),
                tree.clone(),
            ),
            resumer.clone(),
            reader.clone(),
            log.clone(),
            publisher.clone(),
            syncer.clone(),
            tree.clone(),
            health.clone(),
        ));
        let transactions = Arc::new(TransactionManager::new(
            &config,
            writer.clone(),
            reader.clone(),
            tree.clone(),
            health.clone(),
        ));
        let key_rotator = KeyRotator::new(
            transactions.clone(),
            scheduler.clone(),
            resumer.clone(),
            compactor.clone(),
            log.clone(),
            space.clone(),
            publisher.clone(),
            freshness.clone(),
            tree.clone(),
        );
        Ok(Self {
            key_rotator,
            transactions,
            writer,
            scheduler,
            resumer,
            compactor,
            flusher,
            reader,
            log,
            space,
            publisher,
            syncer,
            freshness,
            hints,
            tree,
            health,
            signal,
            config,
            torn_bytes: 0,
        })
    }

    pub(crate) fn key_rotator(&self) -> &KeyRotator {
        &self.key_rotator
    }

    #[inline]
    pub(crate) fn transactions(&self) -> &Arc<TransactionManager> {
        &self.transactions
    }

    #[inline]
    pub(crate) fn writer(&self) -> &Writer {
        &self.writer
    }

    #[inline]
    pub(crate) fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    #[inline]
    pub(crate) fn compactor(&self) -> &Compactor {
        &self.compactor
    }

    #[inline]
    pub(crate) fn flusher(&self) -> &Flusher {
        &self.flusher
    }

    #[inline]
    pub(crate) fn reader(&self) -> &Arc<Reader> {
        &self.reader
    }

    #[inline]
    pub(crate) fn log(&self) -> &CommitLog {
        &self.log
    }

    #[inline]
    pub(crate) fn space(&self) -> &DiskSpace {
        &self.space
    }

    #[inline]
    pub(crate) fn publisher(&self) -> &Publisher {
        &self.publisher
    }

    #[inline]
    pub(crate) fn syncer(&self) -> &LogSyncer {
        &self.syncer
    }

    #[inline]
    pub(crate) fn freshness(&self) -> &Freshness {
        &self.freshness
    }

    #[inline]
    pub(crate) fn hints(&self) -> &CompactionHints {
        &self.hints
    }

    #[inline]
    pub(crate) fn tree(&self) -> &Tree {
        &self.tree
    }

    #[inline]
    pub(crate) fn health(&self) -> &Health {
        &self.health
    }

    #[inline]
    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn torn_bytes(&self) -> u64 {
        self.torn_bytes
    }
}

/// Sets up a tree that uses the memory and the caches of `commons`.
fn new_tree(
    directory: Directory,
    manifest: Manifest,
    config: &Config,
    health: &Arc<Health>,
    commons: Arc<Commons>,
) -> Result<Tree> {
    let state = &manifest.state;
    let tables = Arc::new(TableContext {
        directory,
        suite: state.identity.suite,
        filter_seed: state.identity.filter_seed,
        keeps_pointers: state.separation.is_on(),
        memory: commons.pool.clone(),
        open_files: commons.open_files.clone(),
        cache: commons.cache.clone(),
        cache_salt: commons.next_salt(),
        trash: Trash::new(commons.signal.clone(), state.register.is_some()),
    });
    Tree::new(manifest, tables, commons, config, health.clone())
}
