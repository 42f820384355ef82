//! An open store.

use std::fmt;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::catalog::Catalog;
use super::{Batch, Keyspace, Stats};
use crate::config::Intent;
use crate::engine::{Engine, Worker};
use crate::storage::{Directory, LocalStorage, Storage};
use crate::verify::{Verified, verify};
use crate::version::State;
use crate::witness::Confirmation;
use crate::{Durability, Error, Heartbeat, KeyFile, Options, Position, Progress, Result, recovery};

/// An open store, which threads may share. It dereferences to its default [`Keyspace`], where
/// [`get`](Keyspace::get), [`put`](Keyspace::put) and [`range`](Keyspace::range) are.
///
/// Dropping it closes it; call [`close`](Self::close) to learn whether that worked.
///
/// # Examples
///
/// ```
/// use lsm::{Db, ErrorKind, Options, RootKey};
///
/// # let dir = tempfile::tempdir()?;
/// let key = RootKey::generate()?;
/// let db = Db::create(&dir, &key, Options::default())?;
/// db.put("colour", "green")?;
/// db.close()?;
///
/// let other_key = RootKey::generate()?;
/// let refused = Db::open(&dir, &other_key, Options::default());
/// assert_eq!(refused.unwrap_err().kind(), ErrorKind::WrongKey);
///
/// let db = Db::open(&dir, &key, Options::default())?;
/// assert_eq!(db.get("colour")?, Some(b"green".to_vec()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Db {
    pub(super) catalog: Catalog,
    running: Mutex<Option<Running>>,
}

struct Running {
    workers: Vec<Worker>,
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
    ///
    /// # Errors
    ///
    /// - `AlreadyExists` if `dir` holds a store, and `Unfinished` if it holds part of a restore or
    ///   a salvage.
    /// - `InvalidInput` if `dir` holds other files, if an option is out of range or applies only to
    ///   an existing store, or if `key` names witnesses that `options` cannot reach.
    /// - `InUse` if another process has locked `dir`.
    /// - `RolledBack` if the witnesses already hold a heartbeat for `key`.
    /// - `NoQuorum` if any of the witnesses does not answer.
    /// - `Io` or `OutOfSpace` if the files cannot be written.
    pub fn create(
        dir: impl AsRef<Path>,
        key: impl Into<KeyFile>,
        options: Options,
    ) -> Result<Self> {
        Self::start_local(Mode::Create, dir.as_ref(), &key.into(), &options)
    }

    /// Opens the store in `dir`, and recovers it if it was not closed. A failed open changes no
    /// data.
    ///
    /// # Errors
    ///
    /// - `NotAStore` if `dir` holds no store, and `Unfinished` if it holds part of a restore or a
    ///   salvage.
    /// - `InUse` if another process has the store open.
    /// - `WrongKey` if `key` is not the store's current key, or does not name its witnesses.
    /// - `Tampered` if the MANIFEST or a log is damaged, or a file is missing.
    /// - `NewerFormat` if a later release wrote the store.
    /// - `RolledBack`, `Forked`, `Restored` or `HeartbeatTooOld` if the store does not satisfy the
    ///   [expected](Options::expect) heartbeat, or the one that its witnesses hold.
    /// - `NoQuorum` if too few witnesses answer, and `Fenced` if another instance claims the store
    ///   first.
    /// - `InvalidInput` if an option is out of range or does not fit the store, or if `key` names
    ///   witnesses that `options` cannot reach.
    /// - `OutOfMemory` if a read-only open cannot hold the logs within the memory budget.
    /// - `Io` or `OutOfSpace` if the files cannot be read or written.
    pub fn open(dir: impl AsRef<Path>, key: impl Into<KeyFile>, options: Options) -> Result<Self> {
        Self::start_local(Mode::Open, dir.as_ref(), &key.into(), &options)
    }

    /// Like [`create`](Self::create), on other storage than a local directory.
    ///
    /// # Errors
    ///
    /// The errors of [`create`](Self::create), and `NotAStore` if the storage does not exist.
    pub fn create_in(
        storage: Arc<dyn Storage>,
        key: impl Into<KeyFile>,
        options: Options,
    ) -> Result<Self> {
        Self::start(Mode::Create, Directory::new(storage), &key.into(), &options)
    }

    /// Like [`open`](Self::open), on other storage than a local directory.
    ///
    /// # Errors
    ///
    /// The errors of [`open`](Self::open).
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
                None => Intent::Enroll { from: None, abandon: false, is_new: true },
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
        let mut running = Running { workers: Vec::new(), _lock: lock };
        let started = engine.start(&mut running.workers);
        let db = Self { catalog: Catalog::new(&engine), running: Mutex::new(Some(running)) };
        started.map(|()| db)
    }

    /// Applies all of `batch` or none. Writers on several threads share log writes and syncs.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if a range in `batch` starts after its end, or one of the
    /// [write errors](crate#write-errors).
    pub fn write(&self, batch: Batch, durability: Durability) -> Result<Position> {
        self.engine().transactions().write(batch.0, durability)
    }

    /// Makes every write so far durable.
    ///
    /// # Errors
    ///
    /// `OutcomeUnknown` if the sync fails, or one of the
    /// [maintenance errors](crate#maintenance-errors).
    pub fn sync(&self) -> Result<()> {
        let last = Position(self.engine().tree().visible());
        self.engine().writer().make_reads_durable(last, Durability::Synced).map(drop)
    }

    /// Returns once the witnesses hold a heartbeat that covers `position`, which is from this open.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `position` is beyond the last write, `Tampered` if the store has found
    /// tampering, or an error of [`Confirmation::wait`].
    pub fn wait_stable(&self, position: Position) -> Result<()> {
        self.engine().health().check_readable()?;
        self.engine().publisher().wait_stable(position.0)
    }

    /// Asks for a witness round that makes every read so far fresh and every write so far stable.
    /// [`Keyspace::fresh`] is the short way for one snapshot.
    pub fn confirm(&self) -> Confirmation {
        self.engine().publisher().confirm()
    }

    /// Whether [`Stable`](Durability::Stable) writes and fresh reads are available. They are if the
    /// store has witnesses and is open for writing.
    pub fn is_witnessed(&self) -> bool {
        self.engine().publisher().is_active()
    }

    /// Syncs, and returns a heartbeat that covers every write so far.
    ///
    /// # Errors
    ///
    /// The errors of [`sync`](Self::sync).
    pub fn heartbeat(&self) -> Result<Heartbeat> {
        self.sync()?;
        self.synced_heartbeat()
    }

    /// A heartbeat for what is already synced. It needs no I/O.
    ///
    /// # Errors
    ///
    /// `Closed` if the store has been closed, and `Tampered` if it has found tampering.
    pub fn synced_heartbeat(&self) -> Result<Heartbeat> {
        self.engine().health().check_readable()?;
        self.engine().freshness().issue(self.engine().syncer().synced())
    }

    /// The heartbeat that the witnesses hold. It needs no I/O.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the store has no witnesses, `ReadOnly` if it was opened read-only,
    /// `Closed` if it has been closed, and `Tampered` if it has found tampering.
    pub fn stable_heartbeat(&self) -> Result<Heartbeat> {
        self.engine().health().check_readable()?;
        self.engine().freshness().issue(self.engine().publisher().stable()?)
    }

    /// Checks that the store holds all that it held when it issued `heartbeat`.
    ///
    /// # Errors
    ///
    /// - `RolledBack` if the store is older than `heartbeat`.
    /// - `Forked` if `heartbeat` is from another history or another store.
    /// - `Restored` if the owner has accepted the loss of what `heartbeat` covers.
    /// - `HeartbeatTooOld` if the store no longer remembers the epoch of `heartbeat`.
    /// - `InvalidInput` if `heartbeat` is not authentic.
    /// - `Closed` if the store has been closed, and `Tampered` if it has found tampering.
    pub fn check_heartbeat(&self, heartbeat: &Heartbeat) -> Result<()> {
        self.engine().health().check_readable()?;
        self.engine().freshness().check(heartbeat, self.engine().tree().visible())
    }

    /// The keyspace `name`, which is created, durably, if it does not exist.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `name` is empty or has control characters, `LimitExceeded` if it is longer
    /// than 255 bytes or the store has used up its keyspace ids, or one of the
    /// [write errors](crate#write-errors).
    pub fn create_keyspace(&self, name: &str) -> Result<Keyspace> {
        self.catalog.create(name, Batch::new())
    }

    /// Like [`create_keyspace`](Self::create_keyspace), but also works when the store is out of
    /// space. For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn create_keyspace_on_reserve(&self, name: &str) -> Result<Keyspace> {
        let mut batch = Batch::new();
        batch.use_reserve();
        self.catalog.create(name, batch)
    }

    /// The existing keyspace `name`. The default one is called `default`.
    ///
    /// # Errors
    ///
    /// `NoSuchKeyspace` if there is none of this name, `InvalidInput` or `LimitExceeded` if no
    /// keyspace could have this name, or one of the [read errors](crate#read-errors).
    pub fn keyspace(&self, name: &str) -> Result<Keyspace> {
        self.catalog.get(name)
    }

    /// The names of all keyspaces, in order.
    ///
    /// # Errors
    ///
    /// One of the [read errors](crate#read-errors).
    pub fn keyspaces(&self) -> Result<Vec<String>> {
        self.catalog.names()
    }

    /// Deletes a keyspace and all that is in it, durably. Its handles and snapshots stop working.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for the default keyspace, an error of [`keyspace`](Self::keyspace), or one of
    /// the [write errors](crate#write-errors).
    pub fn drop_keyspace(&self, name: &str) -> Result<Position> {
        self.catalog.remove(name, Batch::new())
    }

    /// Moves every write so far from memory into tables.
    ///
    /// # Errors
    ///
    /// One of the [maintenance errors](crate#maintenance-errors).
    pub fn flush(&self) -> Result<()> {
        self.engine().scheduler().flush()
    }

    /// Returns once no flush or compaction is running or due.
    ///
    /// # Errors
    ///
    /// One of the [maintenance errors](crate#maintenance-errors).
    pub fn wait_for_compaction(&self) -> Result<()> {
        self.engine().scheduler().run_until_idle()
    }

    /// Merges everything into one level, which frees the space of all that no snapshot sees.
    ///
    /// # Errors
    ///
    /// One of the [maintenance errors](crate#maintenance-errors). A compaction verifies all that it
    /// reads, so it fails with `Tampered` even for damage in data that was overwritten.
    pub fn compact(&self) -> Result<()> {
        self.compact_with(|_| {})
    }

    /// Like [`compact`](Self::compact), and reports its progress. `report` must not write to the
    /// store, compact it or close it.
    ///
    /// # Errors
    ///
    /// The errors of [`compact`](Self::compact).
    pub fn compact_with(&self, report: impl FnMut(Progress)) -> Result<()> {
        self.engine().scheduler().compact(false, report)
    }

    /// Seals the store under the root key of `key` from now on. No table is rewritten, so the time
    /// does not depend on the store's size. After a failure or a crash, either this key or the
    /// previous one opens the store.
    ///
    /// `key` must name the same witnesses. If it names another register there, as a key from
    /// [`KeyFile::moving_from`] does, the store moves to that register, and every witness must
    /// answer.
    ///
    /// # Errors
    ///
    /// - `InvalidInput` if `key` names another store, other witnesses or a register that is in use,
    ///   or if a rotation to another key has not finished.
    /// - `AlreadyExists` if the store already has this key.
    /// - `NoQuorum` if too few witnesses answer.
    /// - `OutcomeUnknown` if the store may now have either key. Keep both.
    /// - One of the [maintenance errors](crate#maintenance-errors).
    pub fn rotate_key(&self, key: impl Into<KeyFile>) -> Result<()> {
        self.engine().key_rotator().rotate(&key.into())
    }

    /// Like [`compact_with`](Self::compact_with), and rewrites every table, so that none is left
    /// whose key an earlier root key can reveal.
    ///
    /// # Errors
    ///
    /// The errors of [`compact`](Self::compact).
    pub fn rekey(&self, report: impl FnMut(Progress)) -> Result<()> {
        self.engine().scheduler().compact(true, report)
    }

    /// Reads and authenticates every live file.
    ///
    /// # Errors
    ///
    /// `Tampered` at the first damage, whose place [`Error::damage`] gives, or another of the
    /// [read errors](crate#read-errors).
    pub fn verify(&self) -> Result<Verified> {
        self.verify_with(|_| {})
    }

    /// Like [`verify`](Self::verify), and reports its progress.
    ///
    /// # Errors
    ///
    /// The errors of [`verify`](Self::verify).
    pub fn verify_with(&self, report: impl FnMut(Progress)) -> Result<Verified> {
        let engine = self.engine();
        engine.reader().checked(|| verify(engine.log(), engine.tree(), engine.health(), report))
    }

    /// What may be shown of the key and the witnesses that a store open for writing has now. For the
    /// server; no part of the stable API.
    #[doc(hidden)]
    pub fn key_check(&self) -> crate::KeyCheck {
        let engine = self.engine();
        let root = engine.tree().with_manifest(|manifest| manifest.key().clone());
        let claim = engine.publisher().claim().ok();
        crate::KeyCheck::new(&root, claim.as_ref().map(|claim| &claim.quorum.set))
    }

    /// Whether the store was opened read-only. For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn is_read_only(&self) -> bool {
        self.engine().health().is_read_only()
    }

    /// Fails if the store has found tampering, has halted writes, is fenced, or is closed. It also
    /// fails for as long as the store is out of space, or its storage fails to take what it writes.
    ///
    /// # Errors
    ///
    /// `Tampered`, `WritesHalted`, `Fenced`, `Closed` or `OutOfSpace` for those states, and `Io` if
    /// writers would have to wait for a flush or a compaction that is failing.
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

    /// Fails if the store is out of space, and `bytes` more would leave no room for a merge. It is
    /// for a caller that records its deletes as puts. For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn check_headroom(&self, bytes: usize) -> Result<()> {
        self.engine().writer().check_headroom(bytes as u64)
    }

    /// The store's sizes and counters.
    pub fn stats(&self) -> Stats {
        Stats::of(self.engine())
    }

    /// Syncs, flushes, makes every write stable if there are witnesses, and releases the directory.
    /// Every later operation fails, except another `close`.
    ///
    /// After an error the store is released all the same, and the next open recovers it.
    ///
    /// # Errors
    ///
    /// - `Tampered`, `WritesHalted` or `Fenced` if the store had stopped writing.
    /// - `Io` or `OutOfSpace` if the last tables or the MANIFEST cannot be written.
    /// - `OutcomeUnknown` if the files are complete, but the witnesses have not confirmed the last
    ///   writes.
    pub fn close(&self) -> Result<()> {
        let mut running = self.running.lock();
        let Some(Running { workers, _lock }) = running.take() else { return Ok(()) };
        self.engine().close(workers)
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
