//! Reading a replica's segments: at a start to learn what they hold, and later to fetch entries.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use authcrypto::Secret;
use bytes::Bytes;
use hashchain::{End, Error, HEADER_LEN, Reader};
use lsm::KeyFile;
use lsm::storage::{ReadFile, Storage};
use prost::Message;
use raft::eraftpb::Entry;

use super::outline::Outline;
use super::record::{Append, Link, VERSION, file_name, parse_name};
use crate::keys::Keys;
use crate::state::{ReplicaId, size_of_entry};

const MISSING: Error = Error::Tampered { offset: 0, reason: "a part of the log is missing" };

/// Where logs are kept, and their keys. Those do not depend on the store's MANIFEST, so the logs
/// can be read whatever has become of the store.
pub(super) struct Shelf {
    pub storage: Arc<dyn Storage>,
    pub key: Secret,
    /// During a key rotation, a segment may be under this key instead.
    other_key: Option<Secret>,
}

/// One replica's log on disk.
pub(super) struct Log {
    pub outline: Outline,
    /// They are in the order in which they were written.
    pub segments: Vec<Segment>,
}

pub(super) struct Segment {
    pub number: u64,
    /// The end of the last record that counts.
    pub end: End,
    /// No entry in it has a higher index.
    pub highest: u64,
}

impl Shelf {
    pub fn new(storage: Arc<dyn Storage>, keys: &Keys) -> Self {
        let derive = |key: &KeyFile| key.root().secret().derive("raft log", &[]);
        Self { storage, key: derive(keys.current()), other_key: keys.other().map(derive) }
    }

    /// The numbers of each replica's files.
    pub fn list(&self) -> io::Result<BTreeMap<ReplicaId, BTreeSet<u64>>> {
        let mut numbers = BTreeMap::<_, BTreeSet<_>>::new();
        for (replica, number) in self.storage.list()?.iter().filter_map(|it| parse_name(it)) {
            numbers.entry(replica).or_default().insert(number);
        }
        Ok(numbers)
    }

    /// Reads the log of `replica`, whose files have these `numbers`. Returns `None` if a crash
    /// came before its first record was synced.
    pub fn scan(&self, replica: ReplicaId, numbers: &BTreeSet<u64>) -> Result<Option<Log>, Error> {
        let Some((newest, mut link)) = self.newest_link(replica, numbers)? else { return Ok(None) };
        let mut log = Log { outline: Outline::new(link.owner), segments: Vec::new() };
        // Trimming removes the oldest files, so the chain ends at the first that is not there.
        let mut chain = vec![(newest, None)];
        let mut unlinked = numbers.clone();
        while link.previous != 0 && unlinked.remove(&link.previous) {
            let (number, end) = (link.previous, link.previous_end().ok_or(Error::NewerFormat)?);
            chain.push((number, Some(end)));
            link = self.open(replica, number, Some(end))?.ok_or(MISSING)?.0;
        }
        for (number, stop) in chain.into_iter().rev() {
            let mut highest = 0;
            let end = self.read(replica, number, stop, |append| {
                highest = highest.max(append.last_index());
                log.outline.add(append);
                ControlFlow::Continue(())
            })?;
            log.segments.push(Segment { number, end, highest });
        }
        Ok(Some(log))
    }

    fn newest_link(
        &self,
        replica: ReplicaId,
        numbers: &BTreeSet<u64>,
    ) -> Result<Option<(u64, Link)>, Error> {
        for &number in numbers.iter().rev() {
            match self.open(replica, number, None) {
                Ok(Some((link, _))) => return Ok(Some((number, link))),
                Ok(None) => {}
                // A header is synced before anything follows it, so a crash tears only a lone one.
                Err(Error::BadHeader) if !self.goes_past_header(replica, number)? => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    fn goes_past_header(&self, replica: ReplicaId, number: u64) -> io::Result<bool> {
        let file = self.storage.open(&file_name(replica, number))?;
        Ok(file.read_at(HEADER_LEN as u64, &mut [0])? > 0)
    }

    /// Reads the first entries of `wanted`, about `bytes` of them, and checks each against the
    /// outline. Entries that were replaced later are still in the files, but have another term.
    pub fn fetch(
        &self,
        log: &Log,
        wanted: RangeInclusive<u64>,
        bytes: usize,
    ) -> Result<Vec<Entry>, Error> {
        let (mut next, last) = wanted.into_inner();
        let first = next;
        let mut entries = Vec::new();
        let mut size = 0;
        for segment in log.segments.iter().filter(|segment| segment.highest >= first) {
            self.read(log.outline.owner.replica, segment.number, Some(segment.end), |append| {
                for entry in append.entries() {
                    let is_current = log.outline.at(next).is_some_and(|it| it.term == entry.term);
                    if entry.index == next && next <= last && is_current {
                        next += 1;
                        size += size_of_entry(&entry);
                        entries.push(entry);
                    }
                }
                match next > last || size >= bytes {
                    true => ControlFlow::Break(()),
                    false => ControlFlow::Continue(()),
                }
            })?;
            if next > last || size >= bytes {
                return Ok(entries);
            }
        }
        Err(MISSING)
    }

    /// Visits the appends of a segment, up to `stop` if its end is known. Returns how far it read.
    fn read(
        &self,
        replica: ReplicaId,
        number: u64,
        stop: Option<End>,
        mut visit: impl FnMut(&Append) -> ControlFlow<()>,
    ) -> Result<End, Error> {
        let (_, mut reader) = self.open(replica, number, stop)?.ok_or(MISSING)?;
        while let Some(record) = reader.next_record()? {
            let append = Append::decode(Bytes::copy_from_slice(record));
            if visit(&append.map_err(|_| Error::NewerFormat)?).is_break() {
                break;
            }
        }
        Ok(reader.end())
    }

    /// Opens a segment, and reads its link. Returns `None` if it has none.
    fn open(
        &self,
        replica: ReplicaId,
        number: u64,
        stop: Option<End>,
    ) -> Result<Option<(Link, Reader<Stream>)>, Error> {
        let name = file_name(replica, number);
        let open = |key| match self.storage.open(&name) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(MISSING),
            file => Reader::open(Stream { file: file?, position: 0 }, key, &name, stop),
        };
        let opened = match (open(&self.key), &self.other_key) {
            (Err(Error::WrongKey), Some(other)) => open(other),
            (opened, _) => opened,
        };
        let mut reader = match opened {
            // Any host can write that into a header. Only the version in the link is authentic.
            Err(Error::NewerFormat) => return Err(Error::BadHeader),
            reader => reader?,
        };
        let Some(record) = reader.next_record()? else { return Ok(None) };
        let link = Link::decode(record).ok().filter(|link| link.version <= VERSION);
        Ok(Some((link.ok_or(Error::NewerFormat)?, reader)))
    }
}

/// A file, read from front to back.
struct Stream {
    file: Box<dyn ReadFile>,
    position: u64,
}

impl io::Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // The host reports the count, so it is clamped before it is used.
        let count = self.file.read_at(self.position, buffer)?.min(buffer.len());
        self.position += count as u64;
        Ok(count)
    }
}
