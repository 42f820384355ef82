//! Instances that race for one store, on one directory without locks or on copies of it, while
//! they crash, the network loses and delays, and witnesses lie.

use std::collections::BTreeMap;

use fastrand::Rng;
use lsm::testing::Task;
use lsm::{Batch, Db, Durability, ErrorKind, KeyFile, Snapshot};
use parking_lot::Mutex;
use simulator::{Disk, Files, MARKER, Platform};

use super::{IMMORTAL, Opener, World, key_with};
use crate::{audit, seeds};

const INSTANCES: usize = 3;
const LIVES: usize = 6;
const KEYS: usize = 6;

#[test]
fn racing_instances() {
    let goal = seeds::setting("SIM_TAKEOVERS").unwrap_or(1500);
    seeds::until(goal, "takeovers", |seed| Race::new(seed).run());
}

/// Every write that was ever tried, as a tree: each follows the last one that its instance saw.
/// Write 0 stands for the empty store.
struct Writes {
    parents: Vec<usize>,
    /// The newest write that was acknowledged as stable, or shown by a fresh read.
    promised: usize,
}

impl Writes {
    fn history(&self, write: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(write), |&write| (write > 0).then(|| self.parents[write]))
    }

    fn holds(&self, state: usize, write: usize) -> bool {
        self.history(state).any(|earlier| earlier == write)
    }

    fn promise(&mut self, write: usize) {
        if !self.holds(self.promised, write) {
            assert!(self.holds(write, self.promised), "two forks both made promises");
            self.promised = write;
        }
    }
}

struct Race {
    seed: u64,
    world: World,
    key: KeyFile,
    liars: &'static [&'static str],
    may_copy: bool,
    disks: Mutex<Vec<Disk>>,
    writes: Mutex<Writes>,
    takeovers: Mutex<u64>,
}

impl Race {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let sets: [(_, &[_]); 5] =
            [("a", &[]), ("abc", &[]), ("abc", &[]), ("abcd", &["b"]), ("abcdefg", &["a", "e"])];
        let (urls, liars) = sets[rng.usize(..sets.len())];
        let platform = [Platform::Posix, Platform::Gramine][rng.usize(..2)];
        let world = World::new(seed);
        world.network.lose([0, 3, 10, 20][rng.usize(..4)]);
        Self {
            seed,
            world,
            key: key_with(urls, liars.len()),
            liars,
            may_copy: rng.usize(..3) == 0,
            disks: Mutex::new(vec![Disk::new(platform, seed, Files::new())]),
            writes: Mutex::new(Writes { parents: vec![0], promised: 0 }),
            takeovers: Mutex::new(0),
        }
    }

    fn run(self) -> u64 {
        self.world.scheduler.run(INSTANCES, |id| {
            let seed = (self.seed << 8) + id as u64 + 1;
            let mut rng = Rng::with_seed(seed);
            audit::run(!seed, || (0..LIVES).for_each(|_| self.live(&mut rng)));
        });

        // Delayed requests still arrive, and liars still lie.
        self.world.network.lose(0);
        let reopen = |disk: &Disk| {
            let opener = self.world.spawn(&disk.cut_power(), IMMORTAL);
            let db = self.excuse(&opener, opener.open_or_create(&self.key))?;
            Some((self.state_of(&db.snapshot()).unwrap(), db.verify().unwrap()))
        };
        let disks = self.disks.lock().iter().map(Disk::cut_power).collect::<Vec<_>>();
        // Each disk is tried twice. A delayed request may show only in an open's own claim, which
        // then refuses its copy in favour of one that was tried earlier.
        let (state, _) =
            disks.iter().chain(&disks).find_map(reopen).expect("the store is locked out");
        let writes = self.writes.lock();
        assert!(writes.holds(state, writes.promised), "a stable write was lost");
        *self.takeovers.lock()
    }

    /// Runs one process, from its open to its end.
    fn live(&self, rng: &mut Rng) {
        let (number, disk) = self.choose_disk(rng);
        let calls = [rng.u32(..150), rng.u32(..1000), IMMORTAL][rng.usize(..3)];
        let opener = self.world.spawn(&disk, calls);
        let promised = self.writes.lock().promised;
        let db = self.excuse(&opener, opener.open_or_create(&self.key));
        if let Some(db) = &db
            && let Some(mut state) = self.excuse(&opener, self.state_of(&db.snapshot()))
        {
            assert!(self.writes.lock().holds(state, promised), "opened without a stable write");
            self.liars.iter().for_each(|url| self.world.network.corrupt(url));
            *self.takeovers.lock() += 1;
            for _ in 0..rng.usize(..40) {
                self.excuse(&opener, self.operate(db, &mut state, rng));
            }
            if rng.bool() {
                let is_closed = self.excuse(&opener, db.close()).is_some();
                is_closed.then(|| self.writes.lock().promise(state));
            }
        }
        opener.process.kill();
        if rng.usize(..8) == 0 {
            let disk = &mut self.disks.lock()[number];
            *disk = disk.cut_power();
        }
    }

    fn choose_disk(&self, rng: &mut Rng) -> (usize, Disk) {
        let mut disks = self.disks.lock();
        let mut number = rng.usize(..disks.len());
        if self.may_copy && disks.len() < 4 && *self.takeovers.lock() > 0 && rng.usize(..3) == 0 {
            let copy = Disk::new(Platform::Posix, rng.u64(..), disks[number].files());
            number = disks.len();
            disks.push(copy);
        }
        (number, disks[number].clone())
    }

    fn operate(&self, db: &Db, state: &mut usize, rng: &mut Rng) -> lsm::Result<()> {
        match rng.usize(..20) {
            0..4 => self.write(db, state, Durability::Buffered).map(drop),
            4..10 => self
                .write(db, state, Durability::Stable)
                .map(|_| self.writes.lock().promise(*state)),
            10 => {
                db.wait_stable(self.write(db, state, Durability::Buffered)?)?;
                self.writes.lock().promise(*state);
                Ok(())
            }
            11..14 => {
                let promised = self.writes.lock().promised;
                let seen = self.state_of(&db.fresh()?)?;
                let mut writes = self.writes.lock();
                assert!(writes.holds(seen, promised), "a fresh read was stale");
                writes.promise(seen);
                Ok(())
            }
            14..16 => db.wait_for_compaction(),
            16 => db.compact(),
            17 => db.step(Task::Flush).and_then(|_| db.step(Task::Tidy)).map(drop),
            _ => db.step(Task::Witness).map(drop),
        }
    }

    fn write(&self, db: &Db, state: &mut usize, level: Durability) -> lsm::Result<lsm::Position> {
        let write = {
            let parents = &mut self.writes.lock().parents;
            parents.push(*state);
            parents.len() - 1
        };
        let mut batch = Batch::new();
        let before = db.stats().sequence;
        batch.put([(write % KEYS) as u8], value(write));
        let written = db.write(batch, level);
        if db.stats().sequence > before {
            let is_unknown = |error: &lsm::Error| error.kind() == ErrorKind::OutcomeUnknown;
            assert!(written.as_ref().err().is_none_or(is_unknown), "a refused write took effect");
            *state = write;
        }
        written
    }

    /// The last write that a snapshot shows. It must show exactly that write's history.
    fn state_of(&self, snapshot: &Snapshot) -> lsm::Result<usize> {
        let entries = snapshot.iter().collect::<lsm::Result<BTreeMap<_, _>>>()?;
        let number = |value: &Vec<u8>| str::from_utf8(&value[..8]).unwrap().parse().unwrap();
        let state = entries.values().map(number).max().unwrap_or(0);
        let mut expected = BTreeMap::new();
        for write in self.writes.lock().history(state).filter(|&write| write > 0) {
            expected.entry(vec![(write % KEYS) as u8]).or_insert_with(|| value(write));
        }
        assert!(entries == expected, "the store holds a mix of histories");
        Ok(state)
    }

    /// Turns an error into `None`, after checking that it is no false alarm. No one edits a file
    /// here, so the only true alarm is that a copy is out of date.
    fn excuse<T>(&self, opener: &Opener, result: lsm::Result<T>) -> Option<T> {
        use ErrorKind::*;
        let check = |error: &lsm::Error| {
            let is_true = match audit::error(error) {
                Fenced | NoQuorum | OutcomeUnknown => true,
                // Two creators chose one file name, or one has overtaken the other.
                Io | AlreadyExists if self.writes.lock().promised == 0 => true,
                AlreadyExists => true,
                WritesHalted if error.to_string().contains("a later owner") => true,
                Io | WritesHalted => opener.process.is_dead(),
                RolledBack | Forked => self.may_copy || opener.process.is_dead(),
                Tampered => opener.process.is_dead(),
                _ => false,
            };
            assert!(is_true, "false alarm: {error:?}");
        };
        result.inspect_err(check).ok()
    }
}

fn value(write: usize) -> Vec<u8> {
    format!("{write:08}{}", MARKER.repeat(20)).into_bytes()
}
