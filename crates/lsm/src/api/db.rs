//! An open store.

use std::fmt;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::catalog::Catalog;
use super::{Batch, Keyspace, Stats};
use crate::config::Intent;
use crate::engine::Engine;
use crate::storage::{Directory, LocalStorage, Storage};
use crate::verify::{Verified, verify};
use crate::version::State;
use crate::witness::Confirmation;
use crate::{Durability, Error, Heartbeat, KeyFile, Options, Position, Progress, Result, recovery};

/// An open store, which threads may share. It dereferences to its default [`Keyspace`], where
/// [`get`](Keyspace::get), [`put`](Keyspace::put) and [`range`](Keyspace::range) are.
///
/// Dropping it closes it; call [`close`](Self::close) to learn whether that worked.
pub struct Db {
    pub(super) catalog: Catalog,
    running: Mutex<Option<Running>>,
}

struct Running {
    threads: Vec<JoinHandle<()>>,
    _lock: Box<dyn Send + Sync>,
}

#[derive(PartialEq)]
enum Mode {
    Create,
    Open,
}

impl Db {
    /// Creates a store in `dir`, which must be empty or not yet exist, and opens it.
    ///
    /// `key` is a `&`[`RootKey`](crate::RootKey) or a `&`[`KeyFile`].
    pub fn create(
        dir: impl AsRef<Path>,
        key: impl Into<KeyFile>,
        options: Options,
    ) -> Result<Self> {
        Self::start_local(Mode::Create, dir.as_ref(), &key.into(), &options)
    }

    /// Opens the store in `dir`, and recovers it if it was not closed. A failed open changes no
    /// data.
    pub fn open(dir: impl AsRef<Path>, key: impl Into<KeyFile>, options: Options) -> Result<Self> {
        Self::start_local(Mode::Open, dir.as_ref(), &key.into(), &options)
    }

    /// Like [`create`](Self::create), on other storage than a local directory.
    pub fn create_in(
        storage: Arc<dyn Storage>,
        key: impl Into<KeyFile>,
        options: Options,
    ) -> Result<Self> {
        Self::start(Mode::Create, Directory::new(storage), &key.into(), &options)
    }

    /// Like [`open`](Self::open), on other storage than a local directory.
    pub fn open_in(
        storage: Arc<dyn Storage>,
        key: impl Into<KeyFile>,
        options: Options,
    ) -> Result<Self> {
        Self::start(Mode::Open, Directory::new(storage), &key.into(), &options)
    }

    /// Opens the store that a restore or a salvage has written as `state`, in place of the history
    /// that reached `lost`.
    pub(super) fn open_assembled(
        storage: Arc<dyn Storage>,
        key: &KeyFile,
        mut options: Options,
        state: &State,
        lost: Option<Heartbeat>,
    ) -> Result<Self> {
        if key.witnesses().is_some() {
            options.intent = match lost {
                Some(lost) => Intent::Restored(lost),
                None => Intent::Enroll { from: None, abandon: false },
            };
        }
        // Without this heartbeat, the open could accept whatever else is there by now.
        let assembled = state.freshness().issue(state.flushed)?;
        Self::open_in(storage, key, options.expect(assembled))
    }

    fn start_local(mode: Mode, dir: &Path, key: &KeyFile, options: &Options) -> Result<Self> {
        options.resolve(mode == Mode::Create)?;
        let label = dir.display().to_string();
        let storage = LocalStorage::new(dir).map_err(|cause| Error::io("use", &label, cause))?;
        if mode == Mode::Create {
            storage.make_directory().map_err(|cause| Error::io("create", &label, cause))?;
        }
        Self::start(mode, Directory::new(Arc::new(storage)), key, options)
    }

    fn start(mode: Mode, directory: Directory, key: &KeyFile, options: &Options) -> Result<Self> {
        let config = options.resolve(mode == Mode::Create)?;
        let lock = directory.lock(config.read_only);
        let lock =
            lock.map_err(|error| recovery::explain_absence(error, &directory, key, options))?;
        let engine =
            Arc::new(Engine::open(&directory, key, options, config, mode == Mode::Create)?);
        let mut running = Running { threads: Vec::new(), _lock: lock };
        let started = engine.start(&mut running.threads);
        let db = Self { catalog: Catalog::new(&engine), running: Mutex::new(Some(running)) };
        started.map(|()| db)
    }

    /// Applies all of `batch` or none. Writers on several threads share log writes and syncs.
    pub fn write(&self, batch: Batch, durability: Durability) -> Result<Position> {
        self.engine().transactions().write(batch.0, durability)
    }

    /// Makes every write so far durable.
    pub fn sync(&self) -> Result<()> {
        let last = Position(self.engine().tree().visible());
        self.engine().writer().make_reads_durable(last, Durability::Synced).map(drop)
    }

    /// Returns once the witnesses hold a heartbeat that covers `position`, which is from this open.
    pub fn wait_stable(&self, position: Position) -> Result<()> {
        self.engine().health().check_readable()?;
        self.engine().publisher().wait_stable(position.0)
    }

    /// Asks for a witness round that makes every read so far fresh and every write so far stable.
    /// [`Keyspace::fresh`] is the short way for one snapshot.
    pub fn confirm(&self) -> Confirmation {
        self.engine().publisher().confirm()
    }

    /// Whether [`Stable`](Durability::Stable) writes and fresh reads are on offer: the store has
    /// witnesses, and is open for writing.
    pub fn is_witnessed(&self) -> bool {
        self.engine().publisher().is_active()
    }

    /// Syncs, and returns a heartbeat that covers every write so far.
    pub fn heartbeat(&self) -> Result<Heartbeat> {
        self.sync()?;
        self.synced_heartbeat()
    }

    /// A heartbeat for what is already synced. It needs no I/O.
    pub fn synced_heartbeat(&self) -> Result<Heartbeat> {
        self.engine().health().check_readable()?;
        self.engine().freshness().issue(self.engine().syncer().synced())
    }

    /// The heartbeat that the witnesses hold. It needs no I/O.
    pub fn stable_heartbeat(&self) -> Result<Heartbeat> {
        self.engine().health().check_readable()?;
        self.engine().freshness().issue(self.engine().publisher().stable()?)
    }

    /// Checks that the store holds all that it held when it issued `heartbeat`.
    pub fn check_heartbeat(&self, heartbeat: &Heartbeat) -> Result<()> {
        self.engine().health().check_readable()?;
        self.engine().freshness().check(heartbeat, self.engine().tree().visible())
    }

    /// The keyspace `name`, which is created, durably, if it does not exist.
    pub fn create_keyspace(&self, name: &str) -> Result<Keyspace> {
        self.catalog.create(name, Batch::new())
    }

    /// The same, also when the store is out of space. For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn create_keyspace_on_reserve(&self, name: &str) -> Result<Keyspace> {
        let mut batch = Batch::new();
        batch.use_reserve();
        self.catalog.create(name, batch)
    }

    /// The existing keyspace `name`. The default one is called `default`.
    pub fn keyspace(&self, name: &str) -> Result<Keyspace> {
        self.catalog.get(name)
    }

    /// The names of all keyspaces, in order.
    pub fn keyspaces(&self) -> Result<Vec<String>> {
        self.catalog.names()
    }

    /// Deletes a keyspace and all that is in it, durably. Its handles and snapshots stop working.
    pub fn drop_keyspace(&self, name: &str) -> Result<Position> {
        self.catalog.remove(name, Batch::new())
    }

    /// Moves every write so far from memory into tables.
    pub fn flush(&self) -> Result<()> {
        self.engine().scheduler().flush()
    }

    /// Returns once no flush or compaction is running or due.
    pub fn wait_for_compaction(&self) -> Result<()> {
        self.engine().scheduler().run_until_idle()
    }

    /// Merges everything into one level, which frees the space of all that no snapshot sees.
    pub fn compact(&self) -> Result<()> {
        self.compact_with(|_| {})
    }

    /// Like [`compact`](Self::compact), and reports its progress. `report` must not write to the
    /// store, compact it or close it.
    pub fn compact_with(&self, report: impl FnMut(Progress)) -> Result<()> {
        self.engine().scheduler().compact(false, report)
    }

    /// Seals the store under the root key of `key` from now on, however large it is. After a
    /// failure or a crash, this key or the one before opens the store.
    ///
    /// `key` names the same witnesses. If it names another register there, as one from
    /// [`KeyFile::moving_from`] does, the store moves to that, and every witness must answer.
    pub fn rotate_key(&self, key: impl Into<KeyFile>) -> Result<()> {
        self.engine().key_rotator().rotate(&key.into())
    }

    /// Like [`compact_with`](Self::compact_with), and rewrites every table, so that none is left
    /// whose key an earlier root key can reveal.
    pub fn rekey(&self, report: impl FnMut(Progress)) -> Result<()> {
        self.engine().scheduler().compact(true, report)
    }

    /// Reads and authenticates every live file.
    pub fn verify(&self) -> Result<Verified> {
        self.verify_with(|_| {})
    }

    /// Like [`verify`](Self::verify), and reports its progress.
    pub fn verify_with(&self, report: impl FnMut(Progress)) -> Result<Verified> {
        let engine = self.engine();
        engine.reader().checked(|| verify(engine.log(), engine.tree(), engine.health(), report))
    }

    /// Fails if the store has found tampering, has halted writes, is fenced, or is closed. It also
    /// fails for as long as the store is out of space, or its storage fails to take what it writes.
    pub fn health(&self) -> Result<()> {
        self.lasting_health()?;
        let health = self.engine().health();
        health.check_not_interrupted()?;
        if health.is_out_of_space() {
            return Err(Error::out_of_space());
        }
        self.engine().scheduler().check_keeping_up()
    }

    /// Like [`health`](Self::health), for the faults that last until the store is reopened. For the
    /// server; no part of the stable API.
    #[doc(hidden)]
    pub fn lasting_health(&self) -> Result<()> {
        self.engine().health().check_readable()?;
        self.engine().health().check_not_failed()
    }

    /// Fails if the last witness round did. It needs no I/O. For the server; no part of the
    /// stable API.
    #[doc(hidden)]
    pub fn check_quorum(&self) -> Result<()> {
        self.engine().publisher().check_quorum()
    }

    /// For deletes that are puts to the engine. Fails if the store is out of space, and `bytes`
    /// more would leave no room for a merge. For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn check_headroom(&self, bytes: usize) -> Result<()> {
        self.engine().writer().check_headroom(bytes as u64)
    }

    /// The store's sizes and counters.
    pub fn stats(&self) -> Stats {
        Stats::of(self.engine())
    }

    /// Syncs, flushes, makes all stable if there are witnesses, and releases the directory. Every
    /// later operation fails, but for a `close`.
    ///
    /// After an error the store is released all the same, and the next open recovers it.
    pub fn close(&self) -> Result<()> {
        let mut running = self.running.lock();
        let Some(Running { threads, _lock }) = running.take() else { return Ok(()) };
        self.engine().close(threads)
    }

    /// Does one piece of background work, and says whether there was any. For the simulator; no
    /// part of the stable API.
    #[cfg(feature = "testing")]
    #[doc(hidden)]
    pub fn step(&self, task: crate::background::Task) -> Result<bool> {
        self.engine().scheduler().step(task)
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        self.catalog.default.engine()
    }
}

impl Deref for Db {
    type Target = Keyspace;

    fn deref(&self) -> &Keyspace {
        &self.catalog.default
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!(%error, "the store did not close cleanly");
        }
    }
}

impl fmt::Debug for Db {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Db")
            .field("at", &self.engine().tree().directory().label)
            .finish_non_exhaustive()
    }
}
