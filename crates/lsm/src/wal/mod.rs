//! The write-ahead log: appending to the open file, and moving on to the next.
//!
//! Whoever has [locked](CommitLog::lock) the log is the only one who may change the active MemTable,
//! take sequence numbers or make them visible. A function that takes a `&mut Wal` relies on that.
//! Only a commit does with less, as `stages` describes.

mod delay;
mod gathering;
mod stages;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use authcrypto::Secret;
use parking_lot::{Mutex, MutexGuard};

use self::delay::Delay;
use self::gathering::Gathering;
pub(crate) use self::stages::{Appending, Applying};
use crate::batch::Commit;
use crate::config::Separation;
use crate::durability::LogSyncer;
use crate::health::Health;
use crate::key::Sequence;
use crate::memory::release_if_large;
use crate::memtable::{Footprint, MemTable};
use crate::pointer::Pointer;
use crate::space::DiskSpace;
use crate::storage::{FileKind, FileName};
use crate::tree::Tree;
use crate::values::{Record, ValueEncoder, ValueLogMeta};
use crate::version::{Change, LogMeta};
use crate::{Error, Result};

/// The log is synced in the background each time it has grown this much, so that little is left
/// to wait for when the next one takes its place.
const BACKGROUND_SYNC_BYTES: u64 = 8 << 20;
/// Room for this many pointers is kept from one record to the next.
const KEPT_POINTERS: usize = 1 << 12;
/// Compaction waits only this long for the lock, because its holder may be waiting for compaction.
const COMPACTION_WAIT: Duration = Duration::from_millis(100);

/// How far a record must have got when its append returns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// It may stay in this process until the next sync.
    Process,
    System,
    Disk,
}

/// The locked log. There is no open file if the store is read-only or closed.
pub(crate) type LogGuard<'a> = MutexGuard<'a, Option<Wal>>;

/// Owns the open log file, and the lock that puts commits in order.
pub(crate) struct CommitLog {
    wal: Mutex<Option<Wal>>,
    /// This is held while a group is added to the MemTable, and has the pointers to its values.
    applying: Mutex<Vec<Pointer>>,
    bytes_written: AtomicU64,
    space: Arc<DiskSpace>,
    syncer: Arc<LogSyncer>,
    tree: Arc<Tree>,
    health: Arc<Health>,
}

/// One log file that is open for appending.
pub(crate) struct Wal {
    meta: LogMeta,
    file: Gathering,
    writer: hashchain::Writer,
    /// While deferred records are not in the file, it is whole at least up to here.
    written_end: hashchain::End,
    /// The last sequence number that was offered to it, whether that commit succeeded or not.
    last_offered: Sequence,
    last_footprint: Footprint,
    /// The record that is being put together.
    record: Vec<u8>,
    /// This is present if large values are attached to their records.
    attaching: Option<Attaching>,
    delay: Delay,
}

struct Attaching {
    encoder: ValueEncoder,
    operations: Vec<u8>,
    /// The pointers to the attachments of the last record.
    pointers: Vec<Pointer>,
}

impl CommitLog {
    pub(crate) fn new(
        space: Arc<DiskSpace>,
        syncer: Arc<LogSyncer>,
        tree: Arc<Tree>,
        health: Arc<Health>,
    ) -> Self {
        Self {
            wal: Mutex::new(None),
            applying: Mutex::default(),
            bytes_written: 0.into(),
            space,
            syncer,
            tree,
            health,
        }
    }

    /// Locks the log, and returns once no commit is under way.
    pub(crate) fn lock(&self) -> LogGuard<'_> {
        self.drained(self.wal.lock())
    }

    pub(crate) fn try_lock(&self) -> Option<LogGuard<'_>> {
        self.wal.try_lock().map(|wal| self.drained(wal))
    }

    /// Takes the lock out of order, for a caller that holds the compaction lock, or gives up.
    pub(crate) fn try_lock_from_compaction(&self) -> Option<LogGuard<'_>> {
        self.wal.try_lock_for(COMPACTION_WAIT).map(|wal| self.drained(wal))
    }

    /// Waits for the group that is being added to the MemTable. That waits for nothing itself.
    #[inline]
    fn drained<W>(&self, wal: W) -> W {
        drop(self.applying.lock());
        wal
    }

    pub(crate) fn bytes_written(&self) -> u64 {
        self.bytes_written.load(Relaxed)
    }

    /// Creates and syncs an empty log, which the MANIFEST must name before it is used.
    pub(crate) fn create(&self) -> Result<Wal> {
        let directory = self.tree.directory();
        let name = self.tree.new_name(FileKind::Wal);
        let meta = LogMeta { name, key: Secret::random()?, end: None };
        let file = Gathering::new(directory.create(name)?);
        // On remote storage a log is many small objects, so the flush writes the values anew.
        let attaches = self.tree.separation().is_on() && !directory.is_remote;
        let begin =
            if attaches { hashchain::Writer::with_attachments } else { hashchain::Writer::create };
        let writer = begin(Box::new(file.clone()), &meta.key, &name.to_string());
        let writer = writer.and_then(|writer| writer.sync().map(|()| writer)).map_err(|cause| {
            let error = Error::in_log(name, cause);
            // Each write that follows tries again, and must not leave one more file behind. But in
            // an outage of remote storage, a removal would only keep the writers waiting.
            if error.io_kind() != Some(io::ErrorKind::TimedOut) {
                directory.discard(name);
            }
            error
        })?;
        let attaching = attaches.then(|| {
            let (suite, layout) = (self.tree.table_context().suite, self.tree.layout());
            let encoder = ValueEncoder::new(&writer, suite, layout.compression);
            Attaching { encoder, operations: Vec::new(), pointers: Vec::new() }
        });
        Ok(Wal {
            meta,
            file,
            written_end: writer.end(),
            writer,
            last_offered: 0,
            last_footprint: Footprint::default(),
            record: Vec::new(),
            attaching,
            delay: Delay::default(),
        })
    }

    /// Has syncs go to `next`, which the MANIFEST names. The caller then puts it in place of the
    /// open log.
    pub(crate) fn attach(&self, next: &Wal) {
        self.syncer.attach(next.meta.name, next.writer.syncer());
    }

    /// Appends `commits` as one record.
    #[inline]
    fn append<'a>(
        &self,
        wal: &mut Wal,
        commits: impl Iterator<Item = Commit<'a>>,
        reach: Reach,
    ) -> Result<()> {
        let name = wal.meta.name;
        let before = wal.writer.end().len;
        let defers = reach == Reach::Process;
        if defers && wal.file.is_written() {
            wal.written_end = wal.writer.end();
        }
        wal.file.set_defers(defers);
        wal.append(commits, self.tree.separation()).map_err(|cause| Error::in_log(name, cause))?;
        let after = wal.writer.end().len;
        self.bytes_written.fetch_add(after - before, Relaxed);
        if reach == Reach::Disk {
            self.syncer.count_sync();
            wal.writer.sync().map_err(|cause| Error::in_log(name, cause))?;
        } else if after / BACKGROUND_SYNC_BYTES > before / BACKGROUND_SYNC_BYTES {
            self.syncer.request_sync();
        }
        Ok(())
    }

    /// Freezes the MemTable, and starts a log and a MemTable that the writes of `first` fit. The
    /// caller has seen that the view [can freeze](crate::tree::View::can_freeze).
    ///
    /// The old log is synced and its exact end recorded, so that no part of it can be hidden, and
    /// none that was hidden can later stand in for newer writes.
    pub(crate) fn switch_memtable(&self, wal: &mut Wal, first: Footprint) -> Result<()> {
        let memtable = self.tree.new_memtable(first)?;
        self.syncer.reset_sync_count();
        if self.tree.view().active.last_sequence().is_none() {
            return self.tree.install(Vec::new(), |view| view.freeze(memtable));
        }
        let last = self.tree.visible();
        let synced = wal.writer.sync();
        synced.map_err(|cause| self.health.interrupt(&Error::in_log(wal.meta.name, cause)))?;
        self.syncer.note_synced(last);
        let next = self.space.with_room(|| self.create())?;
        let ended = LogMeta { end: Some((wal.writer.end(), last)), ..wal.meta.clone() };
        let changes = vec![Change::PlaceLog(ended), Change::PlaceLog(next.meta.clone())];
        self.tree.install(changes, |view| {
            wal.offer_to(&view.active);
            view.freeze(memtable);
        })?;
        self.attach(&next);
        *wal = next;
        Ok(())
    }

    /// Records `change` together with a new log, which takes the place of the empty `wal`. So the
    /// host cannot cut the change off the MANIFEST and still show a later commit.
    pub(crate) fn switch_empty_log(&self, wal: &mut Wal, change: Change) -> Result<()> {
        self.health.check_writable()?;
        let last = self.tree.visible();
        let next = self.space.with_room(|| self.create())?;
        let ended = LogMeta { end: Some((wal.writer.end(), last)), ..wal.meta.clone() };
        let changes = vec![
            change,
            Change::PlaceLog(ended),
            Change::Flushed(last),
            Change::PlaceLog(next.meta.clone()),
        ];
        self.tree.install(changes, |_| {})?;
        self.attach(&next);
        *wal = next;
        Ok(())
    }

    /// Freezes the MemTable unless that would have to wait for background work, and says whether
    /// it did. The caller holds the compaction lock.
    pub(crate) fn try_switch_memtable(&self) -> Result<bool> {
        match self.try_lock_from_compaction().as_deref_mut() {
            Some(Some(wal)) if self.tree.view().can_freeze() => {
                self.health.check_writable()?;
                self.switch_memtable(wal, Footprint::default()).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    /// The name of the open log, and an end up to which it can be read back.
    pub(crate) fn readable_end(&self) -> Result<Option<(FileName, hashchain::End)>> {
        let ends = |wal: &Wal| {
            (wal.meta.name, wal.writer.end(), (!wal.file.is_written()).then_some(wal.written_end))
        };
        let Some((name, end, written_end)) = self.lock().as_ref().map(ends) else {
            return Ok(None);
        };
        // On remote storage, a log's end may be only in this process until it is synced.
        if self.tree.directory().is_remote {
            self.syncer.sync()?;
        } else if let Some(written_end) = written_end.filter(|_| self.syncer.sync().is_err()) {
            // A full disk stops no read, but any other failure has halted the store.
            self.health.check_not_failed()?;
            return Ok(Some((name, written_end)));
        }
        Ok(Some((name, end)))
    }
}

impl Wal {
    /// What the MANIFEST records of this log.
    pub(crate) fn meta(&self) -> &LogMeta {
        &self.meta
    }

    pub(crate) fn last_offered(&self) -> Sequence {
        self.last_offered
    }

    pub(crate) fn delay(&mut self) -> &mut Delay {
        &mut self.delay
    }

    #[inline]
    fn append<'a>(
        &mut self,
        commits: impl Iterator<Item = Commit<'a>>,
        separation: Separation,
    ) -> Result<(), hashchain::Error> {
        let Self { writer, record, attaching, .. } = self;
        record.clear();
        if let Some(Attaching { encoder, operations, pointers }) = attaching {
            pointers.clear();
            pointers.shrink_to(KEPT_POINTERS);
            for commit in commits {
                commit.encode_attaching(record, operations, |sequence, key, value| {
                    let is_large = separation.takes(key, value.len());
                    if is_large {
                        pointers.push(encoder.attach(writer, Record { sequence, key, value })?);
                    }
                    Ok::<_, hashchain::Error>(is_large)
                })?;
            }
            release_if_large(operations);
        } else {
            commits.for_each(|commit| commit.encode(record));
        }
        if !record.is_empty() {
            writer.append(record)?;
            release_if_large(record);
        }
        Ok(())
    }

    /// Lets the flush of `memtable` leave its large values in this log. The log holds just those
    /// writes, has never failed, is synced, and takes no more.
    pub(crate) fn offer_to(&self, memtable: &MemTable) {
        if self.attaching.is_some() {
            let LogMeta { name, key, .. } = self.meta.clone();
            memtable.set_log(ValueLogMeta { name, written_as: name, key, end: self.writer.end() });
        }
    }

    /// Syncs what was appended for the last time, as the log is being left behind.
    pub(crate) fn give_up(&self) -> Result<()> {
        self.writer.give_up().map_err(|cause| Error::in_log(self.meta.name, cause))
    }
}
