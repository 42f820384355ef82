//! The one writer of a group's log files.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use hashchain::{Error, Writer};
use lsm::storage::Storage;
use prost::Message;
use raft::eraftpb::Entry;

use super::job::{Done, Job, LogDone, LogJob, Seed};
use super::outline::Outline;
use super::record::{Append, Link, Owner, VERSION, file_name, parse_name};
use super::segments::{Log, Segment, Shelf};
use crate::keys::Keys;
use crate::settings::Settings;
use crate::state::{GroupId, ReplicaId, point_of};
use crate::storage::shards_in;

/// The Raft logs of one group on one member. Its jobs block, and are run in the order in which the
/// group has given them out.
pub struct LogFiles {
    shelf: Shelf,
    settings: Settings,
    logs: BTreeMap<ReplicaId, Log>,
    /// The segment that is being written. After a failure there is none: a sync that has failed is
    /// never repeated, as the pages may be lost though the next one succeeds.
    open: Option<(ReplicaId, Writer)>,
    /// No name is used twice, even if its file could not be created.
    last_number: u64,
    /// The segments up to this number were begun before the last change of key.
    last_stale: u64,
}

impl LogFiles {
    /// The logs in `storage`, which also holds the group's store. This does no I/O.
    pub fn new(storage: Arc<dyn Storage>, keys: impl Into<Keys>, settings: Settings) -> Self {
        let shelf = Shelf::new(storage, &keys.into());
        Self { shelf, settings, logs: BTreeMap::new(), open: None, last_number: 0, last_stale: 0 }
    }

    /// Does one job.
    pub fn run(&mut self, LogJob(job): LogJob) -> LogDone {
        let (done, replica) = match job {
            Job::Scan => (Done::Scanned(self.scan()), None),
            Job::Close => {
                self.open = None;
                (Done::Closed, None)
            }
            Job::Write { owner, append } => {
                (Done::Written(self.write(owner, append.as_ref())), Some(owner.replica))
            }
            Job::Fetch { replica, first } => {
                (Done::Fetched(self.fetch(replica, first, u64::MAX)), Some(replica))
            }
            Job::Trim { replica, synced, needed } => {
                (Done::Trimmed(self.trim(replica, synced, needed)), Some(replica))
            }
            Job::KeepOnly(replica) => {
                self.keep_only(replica);
                (Done::KeptOnly(replica), None)
            }
            Job::Rekey(replica, keys) => (Done::Rekeyed(self.rekey(replica, &keys)), None),
            Job::Seed(seed) => {
                let seeded = self.seed(&seed);
                // The source's outline says whether it was found damaged.
                let is_damage = seeded.as_ref().is_err_and(is_damage);
                (
                    Done::Seeded(seeded),
                    if is_damage { seed.source } else { Some(seed.owner.replica) },
                )
            }
        };
        let log = replica.and_then(|replica| self.logs.get(&replica));
        LogDone { done, outline: log.map(|log| log.outline.clone()) }
    }

    fn scan(&mut self) -> Result<(Vec<Outline>, BTreeSet<GroupId>), Error> {
        let shards = shards_in(&*self.shelf.storage)?;
        for (replica, numbers) in self.shelf.list()? {
            let log = match self.shelf.scan(replica, &numbers) {
                // A later release's log is left for that release.
                Err(cause) if is_damage(&cause) && !matches!(cause, Error::NewerFormat) => {
                    tracing::warn!(%cause, "a log of an earlier run is damaged");
                    Some(Log { outline: Outline::damaged(replica), segments: Vec::new() })
                }
                log => log?,
            };
            self.logs.extend(log.map(|log| (replica, log)));
        }
        Ok((self.logs.values().map(|log| log.outline.clone()).collect(), shards))
    }

    fn write(&mut self, owner: Owner, append: Option<&Append>) -> Result<(), Error> {
        let has_room = |(replica, writer): &(ReplicaId, Writer)| {
            *replica == owner.replica && writer.end().len < self.settings.segment_bytes as u64
        };
        let (writer, is_new) = match self.open.take().filter(has_room) {
            Some((_, mut writer)) => {
                (append_and_sync(&mut writer, append).map(|()| writer)?, false)
            }
            None => (self.write_segment(owner, append)?, true),
        };
        let new_log = || Log { outline: Outline::new(owner), segments: Vec::new() };
        let log = self.logs.entry(owner.replica).or_insert_with(new_log);
        if is_new {
            log.segments.push(Segment { number: self.last_number, end: writer.end(), highest: 0 });
        }
        if let Some(segment) = log.segments.last_mut() {
            segment.end = writer.end();
            segment.highest = segment.highest.max(append.map_or(0, Append::last_index));
        }
        append.iter().for_each(|append| log.outline.add(append));
        self.open = Some((owner.replica, writer));
        Ok(())
    }

    fn write_segment(&mut self, owner: Owner, append: Option<&Append>) -> Result<Writer, Error> {
        let previous = self.logs.get(&owner.replica).and_then(|log| log.segments.last());
        let link = Link {
            version: VERSION,
            owner,
            previous: previous.map_or(0, |segment| segment.number),
            previous_len: previous.map_or(0, |segment| segment.end.len),
            previous_tag: previous.map(|segment| segment.end.tag.to_vec()).unwrap_or_default(),
        };
        self.last_number += 1;
        let name = file_name(owner.replica, self.last_number);
        let Shelf { storage, key, .. } = &self.shelf;
        let write = || {
            let mut writer = Writer::create(storage.create(&name)?, key, &name)?;
            writer.sync()?;
            writer.append(&link.encode_to_vec())?;
            append_and_sync(&mut writer, append)?;
            storage.sync_names()?;
            Ok(writer)
        };
        write().inspect_err(|_| self.remove(&name))
    }

    /// Reads about one segment's worth of the entries from `first` to `last`.
    fn fetch(&mut self, replica: ReplicaId, first: u64, last: u64) -> Result<Vec<Entry>, Error> {
        let has_first = |log: &&mut Log| first > log.outline.base && first <= log.outline.last;
        let Some(log) = self.logs.get_mut(&replica).filter(has_first) else {
            return Ok(Vec::new());
        };
        let wanted = first..=last.min(log.outline.last);
        let fetched = self.shelf.fetch(log, wanted, self.settings.segment_bytes);
        log.outline.is_damaged |= fetched.as_ref().is_err_and(is_damage);
        fetched
    }

    fn seed(&mut self, seed: &Seed) -> Result<Vec<Entry>, Error> {
        let mut unapplied = Vec::new();
        let mut previous = seed.base;
        while previous.index < seed.begin.index {
            let entries = match seed.source.filter(|_| previous.index + 1 < seed.begin.index) {
                Some(source) => self.fetch(source, previous.index + 1, seed.begin.index - 1)?,
                None => vec![seed.begin.clone()],
            };
            if entries.first().is_none_or(|first| first.index != previous.index + 1) {
                return Err(io::Error::other("the log no longer has the chosen history").into());
            }
            self.write(seed.owner, Some(&Append::new(previous, &entries)))?;
            previous = entries.iter().fold(previous, |previous, entry| point_of(entry, previous));
            unapplied.extend(entries.into_iter().filter(|entry| entry.index > seed.applied));
        }
        Ok(unapplied)
    }

    /// Returns the index after which the log now begins.
    fn trim(&mut self, replica: ReplicaId, synced: u64, needed: u64) -> u64 {
        let Some(log) = self.logs.get_mut(&replica) else { return 0 };
        let mut size: u64 = log.segments.iter().map(|segment| segment.end.len).sum();
        let mut dead = Vec::new();
        while let [oldest, _, ..] = &*log.segments {
            size -= oldest.end.len;
            // What lies past the log's end has been taken back.
            let highest = oldest.highest.min(log.outline.last);
            let keep = match highest > needed {
                true => self.settings.pinned_bytes,
                false if oldest.number <= self.last_stale => 0,
                false => self.settings.retained_bytes,
            };
            if highest > synced || size < keep as u64 {
                break;
            }
            log.outline.trim(highest);
            dead.push(file_name(replica, log.segments.remove(0).number));
        }
        let base = log.outline.base;
        dead.iter().for_each(|name| self.remove(name));
        base
    }

    /// Goes on under `keys`, so that trimming takes the segments of an earlier key. Says whether
    /// those are gone for good, with the logs of all other replicas.
    fn rekey(&mut self, replica: ReplicaId, keys: &Keys) -> Result<bool, Error> {
        let shelf = Shelf::new(self.shelf.storage.clone(), keys);
        if shelf.key.expose() != self.shelf.key.expose() {
            self.last_stale = self.last_number;
            self.open = None;
        }
        self.shelf = shelf;
        let Some(Log { outline, segments }) = self.logs.get(&replica) else { return Ok(false) };
        let is_stale = |segment: &Segment| segment.number <= self.last_stale;
        if segments.last().is_some_and(is_stale) {
            // The new segment says where the log ends, as it may soon be the only one.
            let end = outline.at(outline.last).map(|last| Append::new(last, &[]));
            return self.write(outline.owner, end.as_ref()).map(|()| false);
        }
        if segments.first().is_none_or(is_stale) || self.logs.len() > 1 {
            return Ok(false);
        }
        // A segment that stayed, or that a crash brought back, would make the log look damaged.
        for (owner, numbers) in self.shelf.list()? {
            let is_live =
                |number| owner == replica && segments.iter().any(|it| it.number == number);
            for number in numbers.into_iter().filter(|number| !is_live(*number)) {
                self.shelf.storage.remove(&file_name(owner, number))?;
            }
        }
        self.shelf.storage.sync_names()?;
        Ok(true)
    }

    fn keep_only(&mut self, kept: ReplicaId) {
        self.logs.retain(|replica, _| *replica == kept);
        let is_old = |name: &String| parse_name(name).is_some_and(|(replica, _)| replica != kept);
        let mut names = self.shelf.storage.list().unwrap_or_default();
        // The oldest segments go first, so that a crash leaves what looks like a trimmed log.
        names.sort();
        names.iter().filter(|name| is_old(name)).for_each(|name| self.remove(name));
    }

    /// A file that stays is removed with its log, after the member's next swap.
    fn remove(&self, name: &str) {
        if let Err(error) = self.shelf.storage.remove(name)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(file = name, %error, "cannot remove an obsolete file");
        }
    }
}

fn append_and_sync(writer: &mut Writer, append: Option<&Append>) -> Result<(), Error> {
    append.iter().try_for_each(|append| writer.append(&append.encode_to_vec()))?;
    writer.sync()
}

/// Whether the files are at fault, so that trying again is of no use.
pub(crate) fn is_damage(error: &Error) -> bool {
    !matches!(error, Error::Io(_) | Error::Crypto(_) | Error::Poisoned)
}
