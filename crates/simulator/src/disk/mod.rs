//! An in-memory disk that fills up, fails, loses power and lies when it is told to.

mod calls;
mod inode;
mod space;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use self::inode::Inode;

/// The files of a directory, by name.
pub type Files = BTreeMap<String, Vec<u8>>;

/// Which calls the engine can rely on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Platform {
    /// Creations and removals are durable once the directory is synced.
    Posix,
    /// No locks and no directory sync. A file's sync keeps its name; any removal may be undone.
    Gramine,
}

/// A failure of an honest host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The process dies in a call that changes the disk.
    Crash,
    /// One call that changes the disk fails, perhaps after doing part of its work.
    WriteError,
    /// One read, open or listing fails.
    ReadError,
    /// Nothing more can be created, written or synced, whatever is removed, until it is mended.
    Full,
}

/// A way in which calls mislead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lie {
    /// Some syncs do nothing.
    Sync,
    /// What was read once comes back with a bit flipped.
    SecondRead,
    /// Some reads claim another length than they filled, and so another size of the file.
    ReadCount,
    /// Every read claims to have filled its buffer, and leaves it as it was.
    Unread,
    /// Listings leave out, repeat and invent names.
    Listing,
}

/// The disk as one process sees it. Clones share it.
#[derive(Clone)]
pub struct Disk(Arc<Mutex<State>>);

#[derive(Clone)]
struct State {
    platform: Platform,
    rng: Rng,
    size: Option<usize>,
    inodes: BTreeMap<usize, Inode>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    process: Process,
}

/// The state that belongs to the current process, and is reset when it ends.
#[derive(Clone, Default)]
struct Process {
    /// The planned fault, and how many calls of the kind that it strikes will succeed first.
    planned: Option<(Fault, u64)>,
    struck: Option<Fault>,
    lie: Option<Lie>,
    lies_told: u64,
    /// Files that take the place of all others after this many reads.
    switch: Option<(Files, u64)>,
    changes: u64,
    syncs: u64,
    reads: Vec<(usize, Range<usize>)>,
    /// Whether each lock that is held is a shared one.
    locks: Vec<bool>,
}

impl Disk {
    /// A disk on which `files` are durable.
    pub fn new(platform: Platform, seed: u64, files: Files) -> Self {
        let mut state = State {
            platform,
            rng: Rng::with_seed(seed),
            size: None,
            inodes: BTreeMap::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            process: Process::default(),
        };
        state.replace(files);
        Self(Arc::new(Mutex::new(state)))
    }

    /// Lets `fault` strike after `calls` more calls of the kind that it strikes.
    pub fn plan(&self, fault: Fault, calls: u64) {
        self.0.lock().process.planned = Some((fault, calls));
    }

    /// The fault that has struck this process.
    pub fn struck(&self) -> Option<Fault> {
        self.0.lock().process.struck
    }

    /// Ends a [`Fault::Full`], and lets no other fault strike.
    pub fn mend(&self) {
        let process = &mut self.0.lock().process;
        process.planned = None;
        process.struck.take_if(|fault| *fault == Fault::Full);
    }

    /// Tells this lie from now on.
    pub fn lie(&self, lie: Lie) {
        self.0.lock().process.lie = Some(lie);
    }

    /// How often this process was lied to, or had its files switched.
    pub fn lies_told(&self) -> u64 {
        self.0.lock().process.lies_told
    }

    /// How many calls this process has made to change the disk.
    pub fn changes(&self) -> u64 {
        self.0.lock().process.changes
    }

    /// How often this process has synced a file.
    pub fn syncs(&self) -> u64 {
        self.0.lock().process.syncs
    }

    /// The parts of the file `name` that this process has read, in order of offset.
    pub fn reads(&self, name: &str) -> Vec<Range<usize>> {
        let state = self.0.lock();
        let reads = state.process.reads.iter().filter(|(id, _)| state.names.get(name) == Some(id));
        let distinct: BTreeSet<_> = reads.map(|(_, read)| (read.start, read.end)).collect();
        distinct.into_iter().map(|(start, end)| start..end).collect()
    }

    /// The files as reads see them. A store's reserve is left out, as it holds no data.
    pub fn files(&self) -> Files {
        let state = self.0.lock();
        state
            .names
            .iter()
            .filter(|(name, _)| !name.starts_with("reserve-"))
            .map(|(name, id)| (name.clone(), state.inodes[id].bytes.clone()))
            .collect()
    }

    /// Changes the files in place, under any process that has them open.
    pub fn replace(&self, files: Files) {
        self.0.lock().replace(files);
    }

    /// Like [`replace`](Self::replace), once `reads` more reads have been answered.
    pub fn replace_after(&self, reads: u64, files: Files) {
        self.0.lock().process.switch = Some((files, reads));
    }

    /// Ends the process, and returns the disk as the next one finds it, page cache and all.
    pub fn kill(&self) -> Self {
        let mut state = self.0.lock();
        state.process = Process::default();
        let mut next = state.clone();
        state.process.struck = Some(Fault::Crash);
        let named: BTreeSet<_> = next.names.values().chain(next.durable_names.values()).collect();
        next.inodes.retain(|id, _| named.contains(id));
        Self(Arc::new(Mutex::new(next)))
    }

    /// Like [`kill`](Self::kill), but whatever was not synced may be lost.
    pub fn cut_power(&self) -> Self {
        let next = self.kill();
        next.0.lock().lose_power();
        next
    }
}

impl State {
    fn add(&mut self, name: &str) -> usize {
        let id = self.inodes.last_key_value().map_or(0, |(id, _)| id + 1);
        self.inodes.insert(id, Inode::default());
        self.names.insert(name.into(), id);
        id
    }

    fn replace(&mut self, files: Files) {
        self.names.retain(|name, _| files.contains_key(name));
        for (name, bytes) in files {
            let id = self.names.get(&name).copied().unwrap_or_else(|| self.add(&name));
            self.inodes.insert(id, Inode::durable(bytes));
        }
        self.durable_names = self.names.clone();
    }

    /// Each unsynced creation and removal is kept or lost on its own.
    fn lose_power(&mut self) {
        let all: BTreeSet<_> = self.names.keys().chain(self.durable_names.keys()).collect();
        let survivor = |name: &String| {
            let names = if self.rng.bool() { &self.names } else { &self.durable_names };
            Some((name.clone(), *names.get(name)?))
        };
        self.names = all.into_iter().filter_map(survivor).collect();
        self.durable_names = self.names.clone();
        self.inodes.values_mut().for_each(|inode| inode.lose_power(&mut self.rng));
    }
}
