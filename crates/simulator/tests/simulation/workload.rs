//! Operations on a store, each mirrored in its model.

use std::sync::Arc;

use lsm::testing::Task;
use lsm::{Batch, Db, Durability, ErrorKind};
use simulator::{Answers, Contents, KEYS, KEYSPACES, MARKER};

use crate::machine::Machine;

impl Machine {
    /// Does `count` random operations on an honest host, which may have faults.
    pub fn work(&mut self, db: &Db, count: usize) {
        for _ in 0..count {
            let result = self.operate(db);
            self.excuse(result);
        }
    }

    /// Does one random operation. Whatever it reads must be right.
    pub fn operate(&mut self, db: &Db) -> lsm::Result<()> {
        match self.rng.usize(..100) {
            0..40 => self.write(db, Durability::Buffered),
            40..55 => self.write(db, Durability::Synced),
            55..58 => self.toggle_keyspace(db),
            58..63 => self.take_heartbeat(db),
            63..66 => db.flush().map(|()| self.history.sync()),
            66..74 => db.step(Task::Flush).map(drop),
            74..86 => db.step(Task::Compact).map(drop),
            86..94 => db.step(Task::Tidy).map(drop),
            94 => db.compact(),
            95 => db.verify().map(drop),
            96..98 => self.read_snapshot(db),
            _ => self.read(db),
        }
    }

    /// Writes a random batch.
    pub fn write(&mut self, db: &Db, durability: Durability) -> lsm::Result<()> {
        let mut batch = Batch::new();
        let mut next = self.history.current().clone();
        for _ in 0..self.rng.usize(1..4) {
            let name = *self.rng.choice(next.keys()).unwrap();
            let keyspace = db.keyspace(name)?;
            let entries = next.get_mut(name).unwrap();
            let at = self.rng.usize(..KEYS.len());
            let key = KEYS[at].as_str();
            match self.rng.usize(..16) {
                0 => {
                    let last = KEYS[self.rng.usize(at..KEYS.len())].as_str();
                    batch.delete_range_in(&keyspace, key..=last);
                    entries.retain(|held, _| !(key..=last).contains(held));
                }
                1..4 => {
                    batch.delete_in(&keyspace, key);
                    entries.remove(key);
                }
                _ => {
                    let value = self.value();
                    batch.put_in(&keyspace, key, &value);
                    entries.insert(key, value);
                }
            }
        }
        self.commit(next, durability, db.write(batch, durability))
    }

    /// Puts a new value at `KEYS[at]` in the default keyspace.
    pub fn put(&mut self, db: &Db, at: usize, durability: Durability) -> lsm::Result<()> {
        let mut batch = Batch::new();
        let mut next = self.history.current().clone();
        let value = format!("{MARKER}{:016x}", self.rng.u64(..)).into_bytes();
        batch.put(&KEYS[at], &value);
        next.get_mut(KEYSPACES[0]).unwrap().insert(&KEYS[at], value.into());
        self.commit(next, durability, db.write(batch, durability))
    }

    pub fn take_heartbeat(&mut self, db: &Db) -> lsm::Result<()> {
        self.heartbeat = Some(db.heartbeat()?);
        self.history.attest();
        Ok(())
    }

    pub fn read(&mut self, db: &Db) -> lsm::Result<()> {
        let answers = Answers::of(db, &mut self.rng);
        assert!(answers.fit(self.history.current()), "wrong answer: {answers:?}");
        answers.error.map_or(Ok(()), Err)
    }

    /// A snapshot must outlast writes and the compaction of what it sees.
    fn read_snapshot(&mut self, db: &Db) -> lsm::Result<()> {
        let snapshot = db.snapshot();
        let held = self.history.current()[KEYSPACES[0]].clone();
        self.write(db, Durability::Buffered)?;
        db.flush()?;
        db.wait_for_compaction()?;
        let seen = snapshot.iter().collect::<lsm::Result<Vec<_>>>()?;
        let held = held.iter().map(|(key, value)| (key.as_bytes().to_vec(), value.to_vec()));
        assert!(held.eq(seen), "a snapshot changed");
        Ok(())
    }

    fn toggle_keyspace(&mut self, db: &Db) -> lsm::Result<()> {
        let name = KEYSPACES[self.rng.usize(1..3)];
        let mut next = self.history.current().clone();
        let result = if next.remove(name).is_some() {
            db.drop_keyspace(name).map(drop)
        } else {
            next.insert(name, Default::default());
            db.create_keyspace(name).map(drop)
        };
        self.commit(next, Durability::Synced, result)
    }

    /// Only a write of unknown outcome may come back. Any other error means that it did not happen.
    fn commit<T>(
        &mut self,
        next: Contents,
        durability: Durability,
        result: lsm::Result<T>,
    ) -> lsm::Result<()> {
        // A store recovers by itself only from a lack of space. After any other failure, no write
        // may succeed.
        if result.is_ok() && self.disk.size().is_some() {
            self.history.rule_out();
        }
        match &result {
            Ok(_) => self.history.acknowledge(next),
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {
                self.history.leave_open(next)
            }
            Err(_) => {}
        }
        if result.is_ok() && durability == Durability::Synced {
            self.history.sync();
        }
        result.map(drop)
    }

    /// A random value. Most are short and unique, and some are empty or larger than a block or a
    /// MemTable.
    fn value(&mut self) -> Arc<[u8]> {
        let repeats = [0, 30, 1, 1, 1, 1, 1, 2, 2, 3][self.rng.usize(..10)];
        format!("{MARKER}{:08x}", self.rng.u32(..)).repeat(repeats).into_bytes().into()
    }
}
