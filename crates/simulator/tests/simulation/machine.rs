//! One store on one simulated disk, through the lives of many processes, beside its model.

use std::io::ErrorKind::StorageFull;
use std::sync::Arc;

use fastrand::Rng;
use lsm::storage::Storage;
use lsm::{Compression, Db, ErrorKind, Heartbeat, KeyFile, Options, RootKey, Suite};
use simulator::{Answers, Disk, Fault, Files, History, MARKER, Platform};

use crate::bucket::Bucket;
use crate::{audit, seeds};

pub struct Machine {
    pub rng: Rng,
    pub platform: Platform,
    pub disk: Disk,
    /// If present, the store is here and not on the disk.
    pub bucket: Option<Bucket>,
    pub key: KeyFile,
    pub options: Options,
    pub history: History,
    /// The newest heartbeat that the store has issued.
    pub heartbeat: Option<Heartbeat>,
    /// Whether a write has failed since the last writable open. If so, reads may see pages that no
    /// sync will ever write.
    cache_is_suspect: bool,
}

pub fn root_key() -> RootKey {
    RootKey::from_bytes(std::array::from_fn(|at| MARKER.as_bytes()[at % MARKER.len()]))
}

/// Runs `scenario` [at every step](seeds::at_every_step), each time on a new store with some
/// history. A step is a call to the disk, at which the scenario plans its fault.
pub fn sweep_disk_calls(scenario: fn(Machine, Db, u64) -> bool) {
    seeds::each(seeds::setting("SIM_SWEEPS").unwrap_or(4), move |seed| {
        seeds::at_every_step(5, |step| {
            let (mut machine, db) = Machine::with_store(seed);
            machine.work(&db, 40);
            machine.put(&db, 0, lsm::Durability::Buffered).unwrap();
            scenario(machine, db, step.into())
        });
    });
}

impl Machine {
    /// A machine with an empty disk. Its store's sizes are tiny, so that a few writes reach every
    /// level.
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(!seed);
        let options = Options::default()
            .manual_background()
            .memory_budget(8 << 20)
            .suite([Suite::Fast, Suite::Tweezer][seed as usize % 2])
            .compression([Compression::None, Compression::Lz4][rng.usize(..2)])
            .memtable_size(512 << rng.usize(..4))
            .table_size(512 << rng.usize(..4))
            .block_size([1, 200, 1024][rng.usize(..3)])
            .max_open_files([2, 512][rng.usize(..2)])
            .separate_values(seeds::apart_from(seed));
        let platform = [Platform::Posix, Platform::Gramine][seed as usize / 2 % 2];
        let disk = Disk::new(platform, rng.u64(..), Files::new());
        let history = History::default();
        let key = KeyFile::from(&root_key());
        Self {
            rng,
            platform,
            disk,
            bucket: None,
            key,
            options,
            history,
            heartbeat: None,
            cache_is_suspect: false,
        }
    }

    /// A new store, and the process that has it open.
    pub fn with_store(seed: u64) -> (Self, Db) {
        let machine = Self::new(seed);
        let db = machine.create().unwrap();
        (machine, db)
    }

    /// Another machine with the same past, whose disk holds `files`.
    pub fn copy(&mut self, files: Files) -> Self {
        Self {
            rng: self.rng.fork(),
            disk: self.disk_with(files),
            bucket: None,
            key: self.key.clone(),
            options: self.options.clone(),
            history: self.history.clone(),
            heartbeat: self.heartbeat.clone(),
            ..*self
        }
    }

    pub fn disk_with(&mut self, files: Files) -> Disk {
        Disk::new(self.platform, self.rng.u64(..), files)
    }

    pub fn storage(&self) -> Arc<dyn Storage> {
        self.bucket.as_ref().map_or_else(|| Arc::new(self.disk.clone()) as _, Bucket::storage)
    }

    pub fn create(&self) -> lsm::Result<Db> {
        Db::create_in(self.storage(), &self.key, self.options.clone())
    }

    /// Opens the store, and demands the newest heartbeat if `fresh`.
    pub fn open(&self, read_only: bool, fresh: bool) -> lsm::Result<Db> {
        let mut options = self.options.clone().read_only(read_only);
        if let Some(heartbeat) = self.heartbeat.clone().filter(|_| fresh) {
            options = options.expect(heartbeat);
        }
        Db::open_in(self.storage(), &self.key, options)
    }

    /// Opens the store on an honest host, and checks that it holds all that was promised.
    /// `None` if a fault got in the way.
    pub fn recover(&mut self, read_only: bool) -> Option<Db> {
        let db = self.excuse(self.open(read_only, true))?;
        let answers = Answers::of(&db, &mut self.rng);
        self.excuse(answers.error.clone().map_or(Ok(()), Err))?;
        assert!(self.history.recover(&answers), "recovered to a state not allowed: {answers:?}");
        self.cache_is_suspect &= read_only;
        if !self.cache_is_suspect {
            self.history.attest();
            self.heartbeat = Some(db.synced_heartbeat().unwrap());
        }
        Some(db)
    }

    /// Turns an error into `None`, after checking that an injected fault explains it. An honest
    /// host must never be accused of tampering.
    pub fn excuse<T>(&self, result: lsm::Result<T>) -> Option<T> {
        use ErrorKind::{Io, OutOfSpace, OutcomeUnknown, WritesHalted};
        let check = |error: &lsm::Error| {
            let is_accident =
                matches!(audit::error(error), Io | OutcomeUnknown | OutOfSpace | WritesHalted);
            let is_full = self.disk.size().is_some() && error.io_kind() == Some(StorageFull);
            assert!(
                is_accident && (is_full || self.disk.struck().is_some()),
                "false alarm: {error}"
            );
        };
        result.inspect_err(check).ok()
    }

    pub fn close(&mut self, db: &Db) {
        if self.excuse(db.close()).is_some() {
            self.history.sync();
        }
    }

    pub fn kill(&mut self) {
        self.cache_is_suspect |=
            matches!(self.disk.struck(), Some(Fault::WriteError | Fault::Full));
        self.disk = self.disk.kill();
    }

    pub fn cut_power(&mut self) {
        self.cache_is_suspect = false;
        self.disk = self.disk.cut_power();
        self.history.lose_power();
    }

    /// Kills the process or cuts the power.
    pub fn crash(&mut self) {
        if self.rng.usize(..3) == 0 { self.kill() } else { self.cut_power() }
    }
}
