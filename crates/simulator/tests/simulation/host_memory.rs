//! The host reads, scribbles on and replays the memory that it lends to a running store.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use lsm::Durability::Buffered;
use lsm::{Db, ErrorKind, Options};
use simulator::{Disk, Files, KEYS, Lie, MARKER, Platform, has_marker};

use crate::attacks::kind;
use crate::machine::{Machine, root_key};
use crate::seeds;

const SIZE: usize = 1 << 20;
/// How much of the host memory is attacked. The MemTables' arenas come first, and a small store
/// uses only the start of the cache.
const WATCHED: usize = 64 << 10;

/// The host's descriptor, which outlives the file's name.
struct Memory(File);

impl Memory {
    fn read(&self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.0.read_exact_at(&mut bytes, 0).unwrap();
        assert!(!has_marker(&bytes), "a secret leaked into host memory");
        bytes
    }

    fn write(&self, bytes: &[u8]) {
        self.0.write_all_at(bytes, 0).unwrap();
    }

    fn flip_all_that_is_used(&self) {
        let mut bytes = self.read(SIZE);
        assert!(bytes.iter().any(|&byte| byte != 0), "host memory is not used");
        bytes.iter_mut().filter(|byte| **byte != 0).for_each(|byte| *byte ^= 1);
        self.write(&bytes);
    }
}

fn start(seed: u64) -> (Machine, Db, Memory) {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("memory");
    let memory = Memory(File::create_new(&path).unwrap());
    let mut machine = Machine::new(seed);
    let plain = machine.options.clone();
    machine.options = plain.clone().host_memory(path, SIZE);
    let db = machine.create().unwrap();
    machine.options = plain;
    (machine, db, memory)
}

#[test]
fn a_damaged_cache_is_read_again_from_the_file() {
    seeds::each(2, |seed| {
        let (mut machine, db, memory) = start(seed);
        (0..KEYS.len()).for_each(|at| machine.put(&db, at, Buffered).unwrap());
        db.flush().unwrap();
        (0..3).for_each(|_| machine.read(&db).unwrap());
        assert!(db.stats().cache_hits > 0);
        memory.flip_all_that_is_used();
        machine.read(&db).unwrap();
    });
}

/// The cache takes a value at its second miss, and forgets some first misses. So each of several
/// keys has its turn.
#[test]
fn a_read_that_fills_nothing_puts_no_earlier_value_into_the_cache() {
    for apart_from in [1, usize::MAX] {
        for victim in 0..4 {
            let scratch = tempfile::tempdir().unwrap();
            let path = scratch.path().join("memory");
            let memory = Memory(File::create_new(&path).unwrap());
            let disk = Disk::new(Platform::Posix, 0, Files::new());
            let options = Options::default().manual_background().host_memory(path, SIZE);
            let options = options.memtable_size(64 << 10).separate_values(apart_from);
            let db = Db::create_in(Arc::new(disk.clone()), &root_key(), options).unwrap();
            (0..5).for_each(|key| _ = db.put([key], MARKER.repeat(500)).unwrap());
            db.flush().unwrap();
            let missed = if apart_from == 1 { 0 } else { 4 };
            (missed..5).for_each(|key| _ = db.get([key]).unwrap());
            disk.lie(Lie::Unread);
            assert_eq!(kind(db.get([victim])), Some(ErrorKind::Tampered));
            memory.read(SIZE);
        }
    }
}

#[test]
fn a_damaged_memtable_value_is_tampering_and_the_log_still_has_it() {
    seeds::each(2, |seed| {
        let (mut machine, db, memory) = start(seed);
        machine.put(&db, 0, Buffered).unwrap();
        memory.flip_all_that_is_used();
        assert_eq!(kind(db.get(&KEYS[0])), Some(ErrorKind::Tampered));
        drop(db);
        machine.recover(false).unwrap();
    });
}

#[test]
fn scribbled_and_replayed_memory_gives_no_wrong_answer() {
    seeds::until(40, "detections", |seed| {
        let (mut machine, db, memory) = start(seed);
        let mut copies = Vec::new();
        let outcome = (0..12).try_for_each(|_| {
            (0..8).try_for_each(|_| machine.operate(&db))?;
            machine.read(&db)?;
            let mut bytes = memory.read(WATCHED);
            let rng = &mut machine.rng;
            copies.push(bytes.clone());
            let used: Vec<_> = (0..WATCHED - 128).filter(|&at| bytes[at] != 0).collect();
            let [at, other] = [(); 2].map(|()| rng.choice(&used).copied().unwrap_or(0));
            match rng.usize(..3) {
                0 => rng.fill(&mut bytes[at..at + 32]),
                1 => bytes.copy_within(other / 8 * 8..other + 120, at / 8 * 8),
                _ => bytes.clone_from(rng.choice(&copies).unwrap()),
            }
            memory.write(&bytes);
            machine.read(&db)
        });
        let detected = kind(outcome).inspect(|kind| assert_eq!(*kind, ErrorKind::Tampered));
        drop(db);
        machine.recover(false).unwrap().verify().unwrap();
        u64::from(detected.is_some())
    });
}
