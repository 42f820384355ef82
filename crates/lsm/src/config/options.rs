//! How a store is created and opened.

use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{Address, Compression, Connector, Separation, Witness, Witnesses};
use crate::commons::{Commons, Crew};
use crate::freshness::Epoch;
use crate::memory::{BlockCache, HostMemory, Pool, Region};
use crate::signal::Signal;
use crate::{Error, Heartbeat, Result, Suite};

const MIB: usize = 1 << 20;
/// Each thread of a merge needs a few MiB, so it takes this much budget to afford one more.
const BUDGET_PER_MERGE_THREAD: usize = 32 * MIB;
const MAX_MERGE_THREADS: usize = 4;
const BUDGET_FOR_DEEP_LOADS: usize = 128 * MIB;

/// What an open is to do about the store's witnesses.
#[derive(Debug, Default, Clone)]
pub(crate) enum Intent {
    #[default]
    Open,
    Enroll {
        from: Option<Witnesses>,
        abandon: bool,
        /// The store has just been made, so its MANIFEST names a register that does not exist yet.
        is_new: bool,
    },
    AcceptLoss(Heartbeat),
    /// A restore has just written the store, and has accepted the loss of this heartbeat.
    Restored(Heartbeat),
    /// The open retires the register, and the MANIFEST then names none. The store is closed next.
    Leave,
}

/// Settings for [`Db::create`](crate::Db::create) and [`Db::open`](crate::Db::open).
///
/// # Examples
///
/// ```
/// use lsm::{Compression, Db, Options, RootKey};
///
/// # let dir = tempfile::tempdir()?;
/// let options = Options::default().memory_budget(32 << 20).compression(Compression::Lz4);
/// let db = Db::create(&dir, &RootKey::generate()?, options)?;
///
/// assert_eq!(db.stats().memory_budget, 32 << 20);
/// assert_eq!(db.stats().compression, Compression::Lz4);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default, Clone)]
#[non_exhaustive]
#[must_use]
pub struct Options {
    pub(crate) suite: Suite,
    pub(crate) compression: Option<Compression>,
    pub(crate) separation: Option<Separation>,
    pub(crate) expected: Vec<Heartbeat>,
    /// The epoch in which an import has just written the store. No other store opens.
    pub(crate) imported: Option<Epoch>,
    pub(crate) is_member: bool,
    pub(crate) manual: bool,
    pub(crate) read_only: bool,
    pub(crate) connector: Option<Connector>,
    pub(crate) witness_timeout: Option<Duration>,
    pub(crate) intent: Intent,
    lock_timeout: Option<Duration>,
    memory_budget: Option<usize>,
    host_memory: Option<(PathBuf, usize)>,
    memtable_size: Option<usize>,
    table_size: Option<usize>,
    block_size: Option<usize>,
    max_open_files: Option<usize>,
    commons: Option<Arc<Commons>>,
}

impl Options {
    /// The suite of a new store. An existing store keeps its own. Default: [`Suite::Fast`].
    pub fn suite(self, suite: Suite) -> Self {
        Self { suite, ..self }
    }

    /// The compression of tables that are written from now on. The store remembers it.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression: Some(compression), ..self }
    }

    /// Keeps values of `min_bytes` or more apart from their keys, from now on. Such a value is
    /// written once, to the log, and compaction moves only a pointer to it. That makes writes
    /// quicker and scans slower.
    ///
    /// The store remembers the setting, and a new store has it off. `usize::MAX` turns it off, and
    /// compaction then puts the values back beside their keys.
    pub fn separate_values(self, min_bytes: usize) -> Self {
        Self { separation: Some(Separation::from_size(min_bytes)), ..self }
    }

    /// Refuses to open a store that has lost anything which `heartbeat` covers.
    pub fn expect(self, heartbeat: Heartbeat) -> Self {
        Self { expected: vec![heartbeat], ..self }
    }

    /// Like [`expect`](Self::expect), and keeps the heartbeats that were given before. For the
    /// server; no part of the stable API.
    #[doc(hidden)]
    pub fn also_expect(mut self, heartbeat: Heartbeat) -> Self {
        self.expected.push(heartbeat);
        self
    }

    /// Also opens a store that [belongs to a cluster's member](crate::Db::become_member). For
    /// replication; no part of the stable API.
    #[doc(hidden)]
    pub fn member(self) -> Self {
        Self { is_member: true, ..self }
    }

    /// Makes all stores that are opened with clones of these options share the memory budget, the
    /// host's memory, the limit on open files and the background threads. For replication; no part
    /// of the stable API.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if an option is out of range, and `Io` if the memory cannot be mapped.
    #[doc(hidden)]
    pub fn shared(self) -> Result<Self> {
        Ok(Self { commons: Some(self.resolve(false)?.new_commons()?), ..self })
    }

    /// Opens the store without changing any file. Other read-only opens may share it, but no
    /// writer.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// How to reach the witnesses that the key file names. `connect` should only check the address,
    /// and leave connecting to the first call.
    pub fn connector(
        self,
        connect: impl Fn(&Address) -> io::Result<Box<dyn Witness>> + Send + Sync + 'static,
    ) -> Self {
        Self { connector: Some(Connector(Arc::new(connect))), ..self }
    }

    /// How long a round tries to reach a quorum of witnesses. Default: five seconds.
    pub fn witness_timeout(self, timeout: Duration) -> Self {
        Self { witness_timeout: Some(timeout), ..self }
    }

    /// How long a write or a transaction waits for a lock. Default: five seconds.
    pub fn lock_timeout(self, timeout: Duration) -> Self {
        Self { lock_timeout: Some(timeout), ..self }
    }

    /// Puts an existing store under the key file's witnesses, all of which must answer. If the
    /// store had other witnesses, name them in `from`. It is then checked against them, and their
    /// register is retired.
    ///
    /// After a crash, open with this option again. For a store that is already enrolled, it makes
    /// no difference.
    pub fn enroll(self, from: Option<&Witnesses>) -> Self {
        Self {
            intent: Intent::Enroll { from: from.cloned(), abandon: false, is_new: false },
            ..self
        }
    }

    /// Like [`enroll`](Self::enroll), for a store whose earlier witnesses are lost for good. Only
    /// [`expect`](Self::expect) can then tell whether this is its newest copy. The key file must
    /// name a new register, even if that is at the same addresses.
    pub fn abandon_witnesses(self) -> Self {
        Self { intent: Intent::Enroll { from: None, abandon: true, is_new: false }, ..self }
    }

    /// Opens a store that has lost what `heartbeat` covers, and makes its state the current one.
    /// With witnesses, `heartbeat` must be the one that they hold, so this works once. After a
    /// crash, do the same again, unless the store opens.
    pub fn accept_loss(self, heartbeat: Heartbeat) -> Self {
        Self { intent: Intent::AcceptLoss(heartbeat), ..self }
    }

    /// The trusted memory for MemTables, caches, indexes, iterators, transactions and compaction.
    /// Default: 256 MiB. At least 8 MiB.
    pub fn memory_budget(self, bytes: usize) -> Self {
        Self { memory_budget: Some(bytes), ..self }
    }

    /// The memory budget, or `InvalidInput` if it is out of range. No part of the stable API.
    #[doc(hidden)]
    pub fn budget(&self) -> Result<usize> {
        within("memory budget", self.memory_budget, 256 * MIB, 8 * MIB..=usize::MAX / 2)
    }

    /// Keeps MemTable values and the block cache, sealed, in `bytes` of memory outside the budget.
    /// The file at `path` is created, mapped and unlinked. In an enclave, it is the host's memory.
    pub fn host_memory(self, path: impl Into<PathBuf>, bytes: usize) -> Self {
        Self { host_memory: Some((path.into(), bytes)), ..self }
    }

    /// The size at which a MemTable is flushed. The default, which is also the maximum, is a
    /// quarter of the memory budget.
    pub fn memtable_size(self, bytes: usize) -> Self {
        Self { memtable_size: Some(bytes), ..self }
    }

    /// The size at which a new table is started, in a large store; a small one has smaller tables.
    /// One merge reads at most four times as much. Default: 64 MiB.
    pub fn table_size(self, bytes: usize) -> Self {
        Self { table_size: Some(bytes), ..self }
    }

    /// The size of a block, which is what a point read fetches. Default: 4 KiB.
    pub fn block_size(self, bytes: usize) -> Self {
        Self { block_size: Some(bytes), ..self }
    }

    /// How many tables and value files are kept open. Default: 512.
    pub fn max_open_files(self, count: usize) -> Self {
        Self { max_open_files: Some(count), ..self }
    }

    /// Starts no threads. Background work is done by `Db::step`, and by calls that wait for it. For
    /// the simulator; no part of the stable API.
    #[cfg(any(test, feature = "testing"))]
    #[doc(hidden)]
    pub fn manual_background(self) -> Self {
        Self { manual: true, ..self }
    }

    /// Checks the settings for `what`, which ends in a plain open for writing.
    pub(crate) fn check_plain_open(&self, what: &str) -> Result<()> {
        if self.resolve(false)?.read_only || !matches!(self.intent, Intent::Open) {
            let message = format!("{what} opens the store for writing, and in no other way");
            return Err(Error::invalid(message));
        }
        Ok(())
    }

    /// Checks the settings, and divides the budget.
    pub(crate) fn resolve(&self, creating: bool) -> Result<Config> {
        if creating && (self.read_only || !self.expected.is_empty()) {
            return Err(Error::invalid(
                "a new store can neither be read-only nor satisfy a heartbeat",
            ));
        }
        if (creating || self.read_only) && !matches!(self.intent, Intent::Open) {
            return Err(Error::invalid(
                "enrolling and accepting a loss take an existing store, opened for writing",
            ));
        }
        let budget = self.budget()?;
        let largest = (budget / 4).min(2048 * MIB);
        let memtable_size = within("MemTable size", self.memtable_size, largest, 256..=largest)?;
        let host_size = self.host_memory.as_ref().map(|(_, size)| *size);
        within("host memory", host_size, MIB, MIB..=usize::MAX / 2)?;
        let cache_index_size = budget / if host_size.is_some() { 32 } else { 128 };
        let cache_size = if host_size.is_some() { 0 } else { budget / 8 };
        Ok(Config {
            read_only: self.read_only,
            manual: self.manual,
            is_remote: false,
            commons: self.commons.clone(),
            is_member: self.is_member,
            lock_timeout: self.lock_timeout.unwrap_or(Duration::from_secs(5)),
            memory_budget: budget,
            memtable_size,
            cache_size,
            cache_index_size,
            pool_size: budget - 2 * memtable_size - cache_size - cache_index_size,
            host_memory: self.host_memory.clone(),
            host_arena_size: self.memtable_size.unwrap_or(memtable_size.max(64 * MIB)),
            table_size: within("table size", self.table_size, 64 * MIB, 1..=4096 * MIB)? as u64,
            block_size: within("block size", self.block_size, 4096, 1..=64 << 10)?,
            max_open_files: within("number of open files", self.max_open_files, 512, 1..=1 << 24)?,
            // A simulated run must not depend on the machine.
            cores: if self.manual {
                2
            } else {
                std::thread::available_parallelism().map_or(1, usize::from)
            },
            merge_threads: if self.manual {
                2
            } else {
                (budget / BUDGET_PER_MERGE_THREAD).clamp(1, MAX_MERGE_THREADS)
            },
        })
    }
}

fn within(
    what: &str,
    value: Option<usize>,
    default: usize,
    range: RangeInclusive<usize>,
) -> Result<usize> {
    match value.unwrap_or(default) {
        value if value < *range.start() => Err(Error::invalid(format!(
            "the {what} is {value}, and must be at least {}",
            range.start()
        ))),
        value if value > *range.end() => Err(Error::invalid(format!(
            "the {what} is {value}, and may be at most {}",
            range.end()
        ))),
        value => Ok(value),
    }
}

/// The options of an open store, checked and with their defaults filled in.
pub(crate) struct Config {
    pub(crate) read_only: bool,
    /// Background work has no threads, and is stepped.
    pub(crate) manual: bool,
    /// Whether the storage is remote. This is set once the storage is known.
    pub(crate) is_remote: bool,
    /// Whether a cluster's member has opened the store.
    pub(crate) is_member: bool,
    /// What the store shares with others, if anything.
    pub(crate) commons: Option<Arc<Commons>>,
    pub(crate) lock_timeout: Duration,
    pub(crate) memory_budget: usize,
    pub(crate) memtable_size: usize,
    pub(crate) cache_size: usize,
    pub(crate) cache_index_size: usize,
    pub(crate) pool_size: usize,
    pub(crate) host_memory: Option<(PathBuf, usize)>,
    pub(crate) host_arena_size: usize,
    pub(crate) table_size: u64,
    pub(crate) block_size: usize,
    pub(crate) max_open_files: usize,
    pub(crate) cores: usize,
    /// The most threads that one merge uses.
    pub(crate) merge_threads: usize,
}

impl Config {
    /// Sets up the memory and the caches that these options allow.
    pub(crate) fn new_commons(&self) -> Result<Arc<Commons>> {
        let (host_memory, cache) = match &self.host_memory {
            Some((path, len)) => {
                let (arenas, cache) = HostMemory::map(path, *len, self.host_arena_size)?;
                (Some(arenas), cache)
            }
            None => (None, Region::private(self.cache_size)?.with_huge_pages()),
        };
        let signal = Arc::<Signal>::default();
        Ok(Arc::new(Commons {
            pool: Pool::new(self.pool_size),
            open_files: Pool::new(self.max_open_files),
            cache: Arc::new(BlockCache::new(cache, self.cache_index_size)),
            host_memory,
            crew: Crew::new(Arc::clone(&signal)),
            signal,
            memtable_size: self.memtable_size,
            stores: 0.into(),
            opens: 0.into(),
        }))
    }

    /// Whether level 0 may grow deeper than usual in a load that no one reads. For each sub-level,
    /// a scan or a merge needs memory, and a get from remote storage may need a request.
    pub(crate) fn allows_deep_loads(&self) -> bool {
        self.memory_budget >= BUDGET_FOR_DEEP_LOADS && !self.is_remote
    }
}
