//! Stores under witnesses.

mod assembly;
mod forks;
mod full_disk;
mod leaked_key;
mod owner;
mod protocol_model;
mod races;
mod site;
mod unfinished_rotation;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use lsm::witness::Witnesses;
use lsm::{Db, KeyFile, Options};
use simulator::{Disk, Network, Process, Scheduler};

use crate::machine::root_key;

/// More calls than any scenario makes.
const IMMORTAL: u32 = u32::MAX;

/// A key for a new register at the witnesses with these one-letter URLs.
fn key_with(urls: &str, liars: usize) -> KeyFile {
    let addresses = urls.chars().map(|url| url.to_string().parse().unwrap()).collect();
    KeyFile::from(&root_key()).with_witnesses(Witnesses::new(addresses, liars).unwrap())
}

/// What all processes of a scenario share.
struct World {
    network: Network,
    scheduler: Scheduler,
    apart_from: usize,
}

/// A process, and the options with which it reaches the witnesses.
struct Opener {
    process: Process,
    options: Options,
}

impl World {
    fn new(seed: u64) -> Self {
        Self {
            network: Network::new(seed),
            scheduler: Scheduler::new(!seed),
            apart_from: crate::seeds::apart_from(seed),
        }
    }

    fn spawn(&self, disk: &Disk, calls: u32) -> Opener {
        self.spawn_with(Options::default().manual_background(), disk, calls)
    }

    fn spawn_with(&self, options: Options, disk: &Disk, calls: u32) -> Opener {
        let process = Process::new(disk, &self.scheduler, calls);
        let options = options
            .memory_budget(8 << 20)
            .memtable_size(1024)
            .table_size(1024)
            .max_open_files(2)
            .separate_values(self.apart_from)
            .witness_timeout(Duration::from_secs(3600))
            .connector(self.network.connector(&process));
        Opener { process, options }
    }
}

impl Opener {
    fn create(&self, key: &KeyFile) -> lsm::Result<Db> {
        Db::create_in(Arc::new(self.process.clone()), key, self.options.clone())
    }

    fn open(&self, key: &KeyFile) -> lsm::Result<Db> {
        self.open_with(key, |options| options)
    }

    fn open_with(&self, key: &KeyFile, set: impl FnOnce(Options) -> Options) -> lsm::Result<Db> {
        Db::open_in(Arc::new(self.process.clone()), key, set(self.options.clone()))
    }

    /// What `serve --create` does.
    fn open_or_create(&self, key: &KeyFile) -> lsm::Result<Db> {
        match self.open(key) {
            Err(error) if error.kind() == lsm::ErrorKind::NotAStore => self.create(key),
            opened => opened,
        }
    }
}
