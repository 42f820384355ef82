//! A store that has filled its disk, with witnesses and without, under every command. The disk
//! never grows.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use lsm::backup::Backups;
use lsm::{Batch, Db, Durability, ErrorKind, KeyFile, Options};
use simulator::{Disk, Files, Platform};

use super::site::Site;
use super::{IMMORTAL, key_with};
use crate::deferred::put_deferred;
use crate::machine::root_key;
use crate::seeds;

const SIZE: usize = 128 << 10;

type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Copy, Debug)]
enum Command {
    Open,
    Put,
    Delete,
    DeleteRange,
    Drop,
    Compact,
    Rekey,
    RotateKey,
    BackUp,
    Verify,
}

const COMMANDS: [Command; 10] = {
    use Command::*;
    [Open, Put, Delete, DeleteRange, Drop, Compact, Rekey, RotateKey, BackUp, Verify]
};

struct Full {
    site: Site,
    rng: Rng,
    /// What the keyspace `bulk` holds.
    entries: Entries,
}

fn durability(db: &Db) -> Durability {
    if db.is_witnessed() { Durability::Stable } else { Durability::Synced }
}

fn contents(db: &Db) -> Entries {
    db.keyspace("bulk").map(|it| it.iter().map(Result::unwrap).collect()).unwrap_or_default()
}

impl Full {
    fn new(seed: u64) -> Self {
        let key = if seed % 4 < 2 { KeyFile::from(&root_key()) } else { key_with("abc", 0) };
        let site = Site::new(seed, key);
        site.disk.resize(SIZE);
        site.opener().create(&site.key).unwrap();
        Self { site, rng: Rng::with_seed(seed), entries: Entries::new() }
    }

    /// Writes until the store refuses, and then closes it or cuts the power.
    fn fill(&mut self) {
        let db = self.site.open().unwrap();
        // A drop that was cut off may have left its tables.
        db.wait_for_compaction().unwrap();
        let mut put = || {
            let key = self.rng.u32(..).to_be_bytes();
            let value = vec![7; self.rng.usize(..400)];
            let mut batch = Batch::new();
            batch.put_in(&db.create_keyspace("bulk")?, key, &value);
            db.write(batch, durability(&db)).map(|_| drop(self.entries.insert(key.into(), value)))
        };
        let refusal = std::iter::repeat_with(&mut put).find_map(Result::err).unwrap();
        assert_eq!(refusal.kind(), ErrorKind::OutOfSpace, "{refusal}");
        if self.rng.bool() {
            db.close().unwrap();
        }
        self.site.disk = self.site.disk.cut_power();
    }

    /// Runs `command` in a process that dies after `calls`. Says whether it died.
    fn run(&mut self, command: Command, calls: u32) -> bool {
        let Self { site, rng, entries } = self;
        let key = site.key.clone();
        let mut next = entries.clone();
        let new_key = KeyFile::generate().unwrap().moving_from(&key);
        let died = site.crash_in(calls, |opener| {
            let db = opener.open(&key)?;
            act(command, &db, &new_key, rng, &mut next).map(|()| db)
        });
        // The recovery crashes too.
        let second = site.world.spawn(&site.disk, rng.u32(..150));
        drop(second.open(&key).or_else(|_| second.open(&new_key)));
        site.disk = site.disk.cut_power();

        let db = site.open().unwrap_or_else(|error| {
            assert_eq!(error.kind(), ErrorKind::WrongKey, "{command:?}: {error}");
            site.key = new_key;
            site.open().unwrap()
        });
        let found = contents(&db);
        assert!(found == next || (died && found == *entries), "{command:?} has lost something");
        db.verify().and(db.close()).unwrap();
        *entries = found;
        died
    }

    /// Deletes two thirds of what is there, which must make room.
    fn come_back(&mut self) {
        let db = self.site.open().unwrap();
        if let Ok(bulk) = db.keyspace("bulk") {
            self.entries
                .retain(|key, _| self.rng.u8(..3) == 0 || bulk.delete(key).map(|_| false).unwrap());
        }
        db.compact().unwrap();
        db.put("back", "again").and(db.health()).and(db.close()).unwrap();
    }
}

/// Runs `command` on the store, and makes the same change to the expected contents in `next`.
fn act(
    command: Command,
    db: &Db,
    new_key: &KeyFile,
    rng: &mut Rng,
    next: &mut Entries,
) -> lsm::Result<()> {
    let bulk = db.keyspace("bulk")?;
    let mut batch = Batch::new();
    match command {
        Command::Open => Ok(()),
        Command::Put => {
            batch.put_in(&bulk, "new", [7; 300]);
            let old = next.insert(b"new".into(), vec![7; 300]);
            match db.write(batch, durability(db)) {
                Err(error) if error.kind() == ErrorKind::OutOfSpace => {
                    next.retain(|key, _| key != b"new" || old.is_some());
                    Ok(())
                }
                written => written.map(drop),
            }
        }
        Command::Delete => {
            for key in rng.choose_multiple(next.keys().cloned(), 10) {
                next.remove(&key);
                batch.delete_in(&bulk, key);
            }
            db.write(batch, durability(db)).and_then(|_| db.wait_for_compaction())
        }
        Command::DeleteRange => {
            let start = rng.u8(..200);
            next.retain(|key, _| !(start..start + 40).contains(&key[0]));
            batch.delete_range_in(&bulk, [start]..[start + 40]);
            db.write(batch, durability(db)).and_then(|_| db.wait_for_compaction())
        }
        Command::Drop => {
            next.clear();
            db.drop_keyspace("bulk").and_then(|_| db.wait_for_compaction())
        }
        Command::Compact => db.compact(),
        Command::Rekey => db.rekey(|_| {}),
        Command::RotateKey => db.rotate_key(new_key),
        Command::Verify => db.verify().map(drop),
        Command::BackUp => {
            let other = Disk::new(Platform::Posix, 0, Files::new());
            db.back_up(&Backups::new(Arc::new(other)), |_| {}).map(drop)
        }
    }
}

#[test]
fn every_command_works_and_may_crash() {
    let goal = seeds::setting("SIM_CRASHES").unwrap_or(2000) / 8;
    seeds::until(goal, "crash points", |seed| {
        let mut full = Full::new(seed);
        let mut crashes = 0;
        for command in COMMANDS {
            // With few calls the process dies in the open, and with many in the command or the
            // close.
            for longest in [100, 400, 3000] {
                full.fill();
                let calls = full.rng.u32(..longest);
                crashes += u64::from(full.run(command, calls));
            }
            full.fill();
            assert!(!full.run(command, IMMORTAL));
        }
        full.fill();
        let data: usize = full.entries.values().map(Vec::len).sum();
        assert!(data > SIZE / 8, "the store is full at {data} bytes of values");
        full.come_back();
        crashes
    });
}

/// The old log may be deleted only after a witness round, and the thread that runs rounds has not
/// started yet.
#[test]
fn a_store_with_threads_makes_room_while_it_opens() {
    let (mut site, _) = Site::with_history(0, key_with("abc", 0));
    let roomy = |options: Options| options.memtable_size(1 << 20);
    let db = site.opener().open_with(&site.key, roomy).unwrap();
    db.put("k", [7; 20_000]).and(db.confirm().wait()).unwrap();
    let mut files = site.disk.files();
    files.insert("000001-000900.sst".into(), vec![0; 2 << 20]);
    site.disk = Disk::new(Platform::Posix, 0, files);
    site.disk.resize(site.disk.used() + 2000);

    let opener = site.world.spawn_with(Options::default(), &site.disk, IMMORTAL);
    let reopened = opener.open_with(&site.key, roomy).unwrap();
    assert_eq!(reopened.get("k").unwrap().unwrap(), [7; 20_000]);
    reopened.put("k", "new").and(reopened.confirm().wait()).unwrap();
}

/// A fresh read would otherwise depend on a write for which the disk may have no room.
#[test]
fn a_store_with_witnesses_defers_no_commit() {
    let site = Site::new(0, key_with("abc", 0));
    let db = site.opener().create(&site.key).unwrap();
    db.put("first", "").unwrap();
    let before = site.disk.changes();
    put_deferred(&db, 0);
    assert_eq!(site.disk.changes(), before + 1);
}
