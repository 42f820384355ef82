//! One machine: its disk, and the process that runs on it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use fastrand::Rng;
use lsm::storage::Storage;
use lsm::testing::Task;
use lsm::{Options, RootKey};
use machine::Machine;
use replication::{
    GroupId, LogFiles, LogJob, Rules, Settings, Status, Store, StoreJob, storage_of,
};
use rpc::{Pool, Quota};
use shards::{Driver, Event, Shards};
use simulator::{Disk, Files, MARKER, Platform};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::data;
use crate::executor::Executor;

/// A machine's place in the world's list.
pub type MemberId = usize;
pub type Message = shards::Message;

pub struct Member {
    pub platform: Platform,
    pub disk: Disk,
    pub settings: Settings,
    options: Options,
    pub process: Option<Process>,
    /// It rises with each start, so that the events of a dead process reach no later one.
    pub life: u64,
}

pub struct Process {
    pub executor: Executor,
    pub driver: Driver,
    pub events: UnboundedReceiver<Event>,
    pub shards: Shards,
    /// What the sessions on this member are charged to.
    pub memory: Pool,
    pub log_jobs: BTreeMap<GroupId, VecDeque<LogJob>>,
    pub store_jobs: BTreeMap<GroupId, VecDeque<StoreJob>>,
    logs: BTreeMap<GroupId, LogFiles>,
    stores: BTreeMap<GroupId, Store>,
    storage: Arc<dyn Storage>,
    settings: Settings,
    options: Options,
    /// The time between its ticks, which its host may change at will.
    pub tick: u64,
    pub is_clock_stopped: bool,
    pub paused_until: u64,
    /// Its stores do no jobs until then.
    pub stalled_until: u64,
    pub is_turn_due: bool,
}

pub fn address(member: MemberId) -> String {
    format!("member-{member}")
}

pub fn root_key() -> RootKey {
    RootKey::from_bytes(std::array::from_fn(|at| MARKER.as_bytes()[at % MARKER.len()]))
}

impl Member {
    /// A machine with an empty disk. Its sizes are tiny and its own, so that a few writes reach
    /// every limit, and no two members reach them together.
    pub fn new(rules: Rules, rng: &mut Rng) -> Self {
        let mut settings = Settings::new(16 << 20);
        settings.rules = rules;
        settings.batch_bytes = 200 << rng.usize(..4);
        settings.cache_bytes = [0, 1000, 1 << 20][rng.usize(..3)];
        settings.segment_bytes = 1000 << rng.usize(..4);
        settings.retained_bytes = [0, 3000, 1 << 20][rng.usize(..3)];
        settings.pinned_bytes = 1 << 20;
        let options = Options::default()
            .manual_background()
            .memory_budget(16 << 20)
            .memtable_size(8 << 10 << rng.usize(..3))
            .table_size(2 << 10 << rng.usize(..4))
            .separate_values([usize::MAX, usize::MAX, 20][rng.usize(..3)]);
        let platform = [Platform::Posix, Platform::Gramine][rng.usize(..2)];
        let disk = Disk::new(platform, rng.u64(..), Files::new());
        Self { platform, disk, settings, options, process: None, life: 0 }
    }

    pub fn start(&mut self, tick: u64) {
        assert!(self.process.is_none());
        let (settings, executor) = (self.settings.clone(), Executor::default());
        let (driver, events) = Driver::new(settings.clone()).unwrap();
        let quota = |most| Quota::new("units", most, 0).with_owner(most);
        let memory = Pool::new(quota(1 << 26));
        let calls = shards::Settings {
            memory: memory.clone(),
            threads: Pool::new(quota(4)),
            prepared: quota(1 << 20),
            patience: settings.patience,
            rules: settings.rules,
        };
        let shards = Shards::new(driver.handles().clone(), executor.outbox.clone(), calls).unwrap();
        shards.start();
        self.life += 1;
        let (log_jobs, store_jobs, logs, stores) = Default::default();
        self.process = Some(Process {
            executor,
            driver,
            events,
            shards,
            memory,
            log_jobs,
            store_jobs,
            logs,
            stores,
            storage: Arc::new(self.disk.clone()),
            settings,
            options: self.options.clone().shared().unwrap(),
            tick,
            is_clock_stopped: false,
            paused_until: 0,
            stalled_until: 0,
            is_turn_due: false,
        });
    }

    /// Ends the process, if there is one. A power cut also loses what was not synced.
    pub fn kill(&mut self, cuts_power: bool) {
        self.disk = if cuts_power { self.disk.cut_power() } else { self.disk.kill() };
        self.process.take().iter().for_each(|process| process.shards.stop());
    }

    /// Puts another disk in the machine, which must be off.
    pub fn set_files(&mut self, files: Files, rng: &mut Rng) {
        assert!(self.process.is_none());
        self.disk = Disk::new(self.platform, rng.u64(..), files);
    }

    pub fn status(&self, group: GroupId) -> Option<Status<'_>> {
        Some(self.process.as_ref()?.driver.groups().get(group)?.status())
    }

    pub fn machine(&self, group: GroupId) -> Option<&Arc<Machine>> {
        self.process.as_ref()?.stores.get(&group)?.machine()
    }

    /// Whether its store of `group` has the account in its range.
    pub fn has_account(&self, group: GroupId, account: u8) -> bool {
        self.machine(group).unwrap().shard().unwrap().range.contains(&data::place(account))
    }
}

impl Process {
    pub fn run_log_job(&mut self, id: GroupId) {
        let job = self.log_jobs.get_mut(&id).and_then(VecDeque::pop_front).unwrap();
        let new =
            || LogFiles::new(storage_of(&self.storage, id), &root_key(), self.settings.clone());
        let is_last = job.is_last();
        let done = self.logs.entry(id).or_insert_with(new).run(job);
        if is_last {
            self.logs.remove(&id);
        }
        self.driver.handles().send(Event::Log(id, done));
    }

    /// If it `verifies`, a store is verified when it is opened, so that damage shows at once.
    pub fn run_store_job(&mut self, id: GroupId, verifies: bool) {
        let job = self.store_jobs.get_mut(&id).and_then(VecDeque::pop_front).unwrap();
        let store = self.stores.entry(id).or_insert_with(|| {
            Store::new(self.storage.clone(), &root_key(), self.options.clone(), &self.settings)
                .of_group(id)
        });
        let had_store = store.machine().is_some();
        let done = store.run(job);
        let machine = store.machine().cloned();
        if let Some(machine) = machine.as_ref().filter(|_| verifies && !had_store) {
            let _ = machine.db().verify();
        }
        if done.is_last() {
            self.stores.remove(&id);
        }
        self.driver.handles().send(Event::Store(id, done, machine));
    }

    /// Does a step of what the engine's own threads would. The stores report what goes wrong.
    pub fn do_upkeep(&self, rng: &mut Rng) {
        if let Some(machine) = rng.choice(self.stores.values()).and_then(Store::machine) {
            let _ = machine.db().step([Task::Flush, Task::Compact, Task::Tidy][rng.usize(..3)]);
        }
    }
}
