//! An honest host with bad luck: nothing promised is lost, and no alarm is raised.

use simulator::{Fault, Files};

use crate::machine::Machine;
use crate::{audit, seeds};

const LIVES: usize = 100;

#[test]
fn random_crashes() {
    let goal = seeds::setting("SIM_CRASHES").unwrap_or(2000);
    seeds::until(goal, "crash points", |seed| run(seed).0);
}

#[test]
fn a_seed_replays_exactly() {
    let files = |seed| {
        let mut files = Files::new();
        audit::run(seed, || files = run(seed).1);
        files
    };
    assert!(files(1) == files(1) && files(1) != files(5));
}

/// Returns the number of crashes, and the files that are left.
fn run(seed: u64) -> (u64, Files) {
    let (mut machine, db) = Machine::with_store(seed);
    drop(db);
    let mut crashes = 0;
    for life in 0..LIVES {
        // A store that keeps values apart has that turned off for a while, now and then.
        let min_bytes = if life % 25 >= 20 { usize::MAX } else { seeds::apart_from(seed) };
        machine.options = machine.options.clone().separate_values(min_bytes);
        crashes += u64::from(machine.live());
    }
    machine.recover(false).unwrap().verify().unwrap();
    (crashes, machine.disk.files())
}

impl Machine {
    /// Runs one process, from its recovery to its end. Says whether it died in the middle of a
    /// call.
    pub fn live(&mut self) -> bool {
        let faults = [Fault::WriteError, Fault::WriteError, Fault::ReadError, Fault::Full];
        let fault = faults.get(self.rng.usize(..20)).copied().unwrap_or(Fault::Crash);
        let strikes_recovery = self.rng.usize(..3) == 0;
        if strikes_recovery {
            self.disk.plan(fault, self.rng.u64(..if fault == Fault::ReadError { 60 } else { 20 }));
        }
        let read_only = self.rng.usize(..12) == 0;
        let db = self.recover(read_only);
        if let Some(db) = db.as_ref().filter(|_| !read_only) {
            if !strikes_recovery {
                self.disk.plan(fault, self.rng.u64(..40));
            }
            self.work_until_struck(db);
        }
        let crashed = self.disk.struck() == Some(Fault::Crash);
        self.crash();
        crashed
    }

    fn work_until_struck(&mut self, db: &lsm::Db) {
        for _ in 0..self.rng.usize(..60) {
            if self.disk.struck().is_none() {
                self.work(db, 1);
            }
        }
        if self.disk.struck() != Some(Fault::Crash) {
            // A store that has met an error must not vouch for anything that it lost.
            self.work(db, 4);
            if self.rng.usize(..4) > 0 {
                self.close(db);
            }
        }
    }
}
