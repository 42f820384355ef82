//! A host that edits and lies at random: the right answer or an error, and never a panic.

use lsm::{Db, Durability, ErrorKind};
use simulator::{Answers, Files, History, Host, Lie};

use crate::bucket::Bucket;
use crate::machine::Machine;
use crate::{audit, seeds};

const TRIALS: usize = 150;

#[test]
fn random_edits() {
    seeds::until(seeds::setting("SIM_EDITS").unwrap_or(3000), "host edits", |seed| {
        let mut scene = Scene::new(seed);
        (0..TRIALS).map(|_| u64::from(scene.trial(false))).sum()
    });
}

#[test]
fn random_edits_in_a_bucket() {
    seeds::until(seeds::setting("SIM_EDITS").unwrap_or(1000), "host edits", |seed| {
        let mut scene = Scene::new(seed);
        (0..TRIALS).map(|_| u64::from(scene.trial(true))).sum()
    });
}

#[test]
fn a_log_that_lacks_a_segment_does_not_pass_for_a_shorter_one() {
    let mut machine = Machine::new(0);
    machine.bucket = Some(Bucket::new(&Files::new(), &mut machine.rng));
    let db = machine.create().unwrap();
    (0..3).for_each(|at| machine.put(&db, at, Durability::Synced).unwrap());
    let bucket = machine.bucket.as_ref().unwrap();
    let mut objects = bucket.objects();
    let middle = objects.keys().rev().filter(|path| path.contains(".wal")).nth(1).unwrap().clone();
    objects.remove(&middle);
    bucket.set(objects);
    assert_eq!(machine.open(true, false).err().unwrap().kind(), ErrorKind::Tampered);
}

#[test]
fn a_lying_fsync_is_caught_by_the_heartbeat() {
    seeds::until(60, "losses caught", |seed| {
        let (mut machine, db) = Machine::with_store(seed);
        machine.work(&db, 20);
        machine.disk.lie(Lie::Sync);
        machine.work(&db, 20);
        machine.take_heartbeat(&db).unwrap();
        machine.cut_power();
        let fresh = machine.question(true, true);
        if let Some(answers) = &fresh {
            assert!(machine.history.is_fresh(answers), "lost writes went unseen: {answers:?}");
        }
        if let Some(answers) = machine.question(false, false) {
            assert!(machine.history.is_genuine(&answers), "no true state: {answers:?}");
        }
        u64::from(fresh.is_none())
    });
}

/// A store that has older copies and a fork. Its files are kept both as a crash left them and as a
/// clean close did.
struct Scene {
    machine: Machine,
    host: Host,
    fork: History,
    crashed: Files,
    closed: Files,
    /// The model for `crashed` and `closed`. The heartbeat covers all of it.
    history: History,
}

impl Scene {
    fn new(seed: u64) -> Self {
        let (mut machine, db) = Machine::with_store(seed);
        let mut host = Host::default();
        machine.work(&db, 30);
        drop(db);
        for _ in 0..3 {
            machine.live();
            host.remember(machine.disk.files());
        }

        // Both sides go on from the same files, so they use the same names and sequence numbers.
        let mut fork = machine.copy(machine.disk.files());
        let [_, db] = [&mut fork, &mut machine].map(|side| {
            let db = side.recover(false).unwrap();
            for _ in 0..3 {
                side.work(&db, 8);
                host.remember(side.disk.files());
            }
            db
        });
        host.remember(fork.disk.files());
        machine.put(&db, 0, Durability::Synced).unwrap();
        machine.take_heartbeat(&db).unwrap();
        let history = machine.history.clone();
        let crashed = machine.disk.files();
        db.verify().unwrap();
        host.watch(&machine.disk);
        machine.close(&db);
        let closed = machine.disk.files();
        Self { machine, host, fork: fork.history, crashed, closed, history }
    }

    /// Runs one attack, and says whether the host changed or lied about anything.
    fn trial(&mut self, in_bucket: bool) -> bool {
        let rng = &mut self.machine.rng;
        let files = if rng.bool() { &self.crashed } else { &self.closed }.clone();
        let running = rng.usize(..4) == 0;
        self.machine.bucket = in_bucket.then(|| Bucket::new(&files, rng));
        self.machine.disk = self.machine.disk_with(files);
        if running { self.attack_running() } else { self.attack_stopped() }
    }

    fn attack_stopped(&mut self) -> bool {
        let (what, edited) = self.attack();
        let read_only = self.machine.rng.usize(..3) > 0;
        let fresh = self.machine.rng.bool();
        if let Some(answers) = self.machine.question(read_only, fresh) {
            let allowed = if fresh {
                self.history.is_fresh(&answers)
            } else {
                self.history.is_genuine(&answers) || self.fork.is_genuine(&answers)
            };
            assert!(allowed, "wrong answer after `{what}` (heartbeat: {fresh}): {answers:?}");
        }
        edited || self.machine.disk.lies_told() > 0
    }

    /// A running store needs no heartbeat, and must not pass damage on to the next process.
    fn attack_running(&mut self) -> bool {
        let heartbeat = self.machine.heartbeat.clone();
        self.machine.history = History::starting_at(self.history.current().clone());
        let db = self.machine.open(false, true).unwrap();
        self.machine.work(&db, 3);
        self.machine.take_heartbeat(&db).unwrap();
        let (what, edited) = self.attack();
        let used = self.machine.use_under_attack(&db);
        // In a bucket, a name that the host has taken shows only when the upload fails.
        let is_failed_upload = |error: &lsm::Error| {
            matches!(error.kind(), ErrorKind::OutcomeUnknown | ErrorKind::WritesHalted)
        };
        if !(self.machine.bucket.is_some() && used.as_ref().is_err_and(is_failed_upload)) {
            refusal(used);
        }
        let lied = self.machine.disk.lies_told() > 0;

        self.machine.kill();
        if let Some(answers) = self.machine.question(true, true) {
            let allowed = self.machine.history.is_fresh(&answers);
            assert!(allowed, "wrong answer on reopening after `{what}`: {answers:?}");
        }
        self.machine.heartbeat = heartbeat;
        edited || lied
    }

    /// Makes or plans an attack. Returns its description, and whether it has taken effect already.
    fn attack(&mut self) -> (String, bool) {
        let Machine { disk, bucket, rng, .. } = &mut self.machine;
        if let Some(bucket) = bucket {
            if rng.usize(..3) == 0 {
                return (bucket.edit_an_object(rng), true);
            }
            let (files, what) = self.host.edit(&bucket.files(), rng);
            bucket.replace(&files, rng);
            return (what, true);
        }
        let lies = [Lie::SecondRead, Lie::ReadCount, Lie::Listing];
        if let Some(&lie) = lies.get(rng.usize(..24)) {
            disk.lie(lie);
            return (format!("{lie:?}"), false);
        }
        let (mut files, mut what) = self.host.edit(&disk.files(), rng);
        if rng.usize(..5) == 0 && !files.is_empty() {
            let (again, second) = self.host.edit(&files, rng);
            files = again;
            what = format!("{what}; {second}");
        }
        if rng.usize(..6) == 0 {
            disk.replace_after(rng.u64(..20), files);
            return (format!("between two reads, {what}"), false);
        }
        disk.replace(files);
        (what, true)
    }
}

impl Machine {
    /// Opens the store and asks for everything. `None` if it refuses to open.
    pub fn question(&mut self, read_only: bool, fresh: bool) -> Option<Answers> {
        let db = refusal(self.open(read_only, fresh))?;
        if !read_only && self.rng.usize(..4) == 0 {
            // Compaction must not turn damaged data into tables that authenticate.
            refusal(db.compact());
        }
        let answers = Answers::of(&db, &mut self.rng);
        // A bucket refuses a range past an object's end, as it may any request.
        let is_refused =
            |error: &lsm::Error| self.bucket.is_some() && error.kind() == ErrorKind::Io;
        if let Some(error) = answers.error.clone().filter(|error| !is_refused(error)) {
            assert_eq!(audit::error(&error), ErrorKind::Tampered, "{error}");
            assert!(db.get("any").is_err() && db.health().is_err(), "tampering must stick");
        }
        Some(answers)
    }

    fn use_under_attack(&mut self, db: &Db) -> lsm::Result<()> {
        (0..4).try_for_each(|_| self.operate(db))?;
        if self.rng.usize(..4) == 0 {
            db.compact()?;
        }
        self.read(db)?;
        if self.rng.bool() { db.close() } else { Ok(()) }
    }
}

/// A hostile host may cause an error, but not one that blames the caller or a later release.
fn refusal<T>(result: lsm::Result<T>) -> Option<T> {
    use ErrorKind::{Forked, Io, NotAStore, RolledBack, Tampered, WrongKey};
    let check = |error: &lsm::Error| {
        // `WrongKey` is allowed: a log under a MANIFEST's name is an intact file under another key.
        let kind = audit::error(error);
        assert!(
            matches!(kind, Tampered | RolledBack | Forked | NotAStore | WrongKey | Io),
            "{error}"
        );
    };
    result.inspect_err(check).ok()
}
