//! One machine: its disk, and the process that runs on it.

use std::collections::VecDeque;
use std::sync::Arc;

use fastrand::Rng;
use lsm::testing::Task;
use lsm::{KeyFile, Options, RootKey};
use machine::Machine;
use replication::{
    Group, Keys, LogDone, LogFiles, LogJob, Rules, Settings, Store, StoreDone, StoreJob, Tenure,
};
use simulator::{Disk, Fault, Files, MARKER, Platform};

/// A machine's place in the world's list.
pub type MemberId = usize;

pub type Message = replication::Envelope;

pub struct Member {
    /// The slot's address that it answers at. A clone has the address of its original.
    pub address: String,
    pub platform: Platform,
    pub disk: Disk,
    pub settings: Settings,
    pub options: Options,
    /// What its next process is started with.
    pub keys: Keys,
    pub process: Option<Process>,
    /// It rises with each start, so that the events of a dead process reach no later one.
    pub life: u64,
}

/// What a real driver keeps on three threads.
pub struct Process {
    pub group: Group,
    pub log: Worker<LogFiles, LogJob, LogDone>,
    pub store: Worker<Store, StoreJob, StoreDone>,
    /// The time between its ticks, which its host may change at will.
    pub tick: u64,
    pub is_clock_stopped: bool,
    pub paused_until: u64,
    pub is_poll_due: bool,
}

/// Jobs are done in order, and their results reach the group in order, each after some time.
pub struct Worker<T, Job, Done> {
    pub part: T,
    pub jobs: VecDeque<Job>,
    pub results: VecDeque<Done>,
    pub stalled_until: u64,
}

impl<T, Job, Done> Worker<T, Job, Done> {
    fn new(part: T) -> Self {
        Self { part, jobs: VecDeque::new(), results: VecDeque::new(), stalled_until: 0 }
    }
}

pub fn root_key() -> RootKey {
    RootKey::from_bytes(std::array::from_fn(|at| MARKER.as_bytes()[at % MARKER.len()]))
}

/// The key that a rotation moves to.
pub fn new_key() -> KeyFile {
    let mut bytes = *root_key().secret().expose();
    bytes[31] ^= 1;
    KeyFile::from(&RootKey::from_bytes(bytes))
}

/// Both keys, of which either is the current one.
pub fn both_keys(is_new_current: bool) -> Keys {
    let (old, new) = (KeyFile::from(&root_key()), new_key());
    if is_new_current { Keys::new(new, Some(old)) } else { Keys::new(old, Some(new)) }
}

impl Member {
    /// A machine with an empty disk. Its sizes are tiny and its own, so that a few writes reach
    /// every limit, and no two members reach them together.
    pub fn new(address: String, rules: Rules, rng: &mut Rng) -> Self {
        let mut settings = Settings::new(8 << 20);
        settings.rules = rules;
        settings.batch_bytes = 200 << rng.usize(..4);
        settings.backlog_bytes = 2000 << rng.usize(..5);
        settings.cache_bytes = [0, 1000, 1 << 20][rng.usize(..3)];
        settings.segment_bytes = 500 << rng.usize(..4);
        settings.retained_bytes = [0, 3000, 1 << 20][rng.usize(..3)];
        settings.pinned_bytes = 1 << 20;
        let options = Options::default()
            .manual_background()
            .memory_budget(8 << 20)
            .memtable_size(8 << 10 << rng.usize(..3))
            .table_size(2 << 10 << rng.usize(..4))
            .separate_values([usize::MAX, 0, 20][rng.get_seed() as usize % 3]);
        let platform = [Platform::Posix, Platform::Gramine][rng.usize(..2)];
        let disk = Disk::new(platform, rng.u64(..), Files::new());
        let keys = Keys::from(&root_key());
        Self { address, platform, disk, settings, options, keys, process: None, life: 0 }
    }

    pub fn start(&mut self, tick: u64) {
        assert!(self.process.is_none());
        let storage = Arc::new(self.disk.clone());
        let (keys, settings) = (self.keys.clone(), self.settings.clone());
        self.life += 1;
        self.process = Some(Process {
            log: Worker::new(LogFiles::new(storage.clone(), keys.clone(), settings.clone())),
            store: Worker::new(Store::new(storage, keys, self.options.clone(), &settings)),
            group: Group::new(0, settings).unwrap(),
            tick,
            is_clock_stopped: false,
            paused_until: 0,
            is_poll_due: false,
        });
    }

    /// Ends the process, if there is one. A power cut also loses what was not synced.
    pub fn kill(&mut self, cuts_power: bool) {
        self.disk = if cuts_power { self.disk.cut_power() } else { self.disk.kill() };
        self.process = None;
    }

    /// Puts another disk in the machine, which must be off.
    pub fn set_files(&mut self, files: Files, rng: &mut Rng) {
        assert!(self.process.is_none());
        self.disk = Disk::new(self.platform, rng.u64(..), files);
    }

    /// Whether a planned crash has struck, so that the process is dead.
    pub fn has_crashed(&self) -> bool {
        self.disk.struck() == Some(Fault::Crash)
    }

    pub fn group(&self) -> Option<&Group> {
        self.process.as_ref().map(|process| &process.group)
    }

    pub fn machine(&self) -> Option<&Arc<Machine>> {
        self.process.as_ref()?.store.part.machine()
    }

    pub fn is_ready(&self) -> bool {
        self.group().is_some_and(|group| group.status().is_ready)
    }

    /// Whether its store is under another key, and no log that is whole says that this is tampering.
    /// Or whether it is damaged, in a new slot, and no log ties it to the cluster.
    pub fn has_only_anothers_files(&self) -> bool {
        let Some(status) = self.group().map(Group::status) else { return false };
        if status.obstacle.is_some_and(|it| it.contains("holds a damaged store")) {
            return true;
        }
        let has_log = || self.has_log_under(&root_key()) || self.has_log_under(new_key().root());
        status.disk_fault.is_some_and(|fault| fault.kind() == Some(lsm::ErrorKind::WrongKey))
            && (!has_log() || status.finding.is_some())
    }

    /// A file that ends before its first record does not count.
    pub fn has_log_under(&self, key: &RootKey) -> bool {
        let key = key.secret().derive("raft log", &[]);
        self.disk.files().iter().any(|(name, bytes)| {
            let reader = hashchain::Reader::open(&bytes[..], &key, name, None);
            reader.is_ok_and(|mut reader| matches!(reader.next_record(), Ok(Some(_))))
        })
    }

    pub fn tenure(&self) -> Option<Tenure> {
        self.group()?.status().tenure
    }

    /// Does a step of what the engine's own threads would. The store reports what goes wrong.
    pub fn do_upkeep(&self, rng: &mut Rng) {
        if let Some(machine) = self.machine() {
            let _ = machine.db().step([Task::Flush, Task::Compact, Task::Tidy][rng.usize(..3)]);
        }
    }
}
