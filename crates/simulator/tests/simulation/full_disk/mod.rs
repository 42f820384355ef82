//! A disk that fills up. Stores that fill it themselves are in `witnesses::full_disk`.

mod failures;
mod rule;
mod threads;

use std::sync::Arc;

use lsm::Durability::{Buffered, Synced};
use lsm::backup::{Backups, Restore};
use lsm::storage::Storage;
use lsm::{Batch, Db, Durability, ErrorKind, TransactionOptions};
use simulator::{Answers, Disk, Fault, Files, KEYS};

use crate::attacks::{kind, single_log_store};
use crate::machine::Machine;
use crate::seeds;

const ENOUGH: usize = 1 << 30;

impl Machine {
    /// Puts new data until the store refuses it.
    fn put_until_refused(&mut self, db: &Db, durability: Durability) {
        let refusal = (0..100_000).find_map(|at| self.put(db, at % KEYS.len(), durability).err());
        assert_eq!(refusal.map(|it| it.kind()), Some(ErrorKind::OutOfSpace));
        assert_eq!(kind(db.health()), Some(ErrorKind::OutOfSpace));
        assert!(db.stats().out_of_space);
    }

    /// Backs the store up to another disk, and checks what a restore from there holds.
    fn back_up_elsewhere(&mut self, db: &Db) {
        let backups = Backups::new(Arc::new(self.disk_with(Files::new())));
        db.back_up(&backups, |_| {}).unwrap();
        let to = Arc::new(self.disk_with(Files::new()));
        let options = self.options.clone();
        let restored = backups.restore(to, &self.key, options, Restore::default(), |_| {}).unwrap();
        let answers = Answers::of(&restored, &mut self.rng);
        assert!(answers.error.is_none() && answers.fit(self.history.current()), "{answers:?}");
    }
}

/// On this disk, as in an enclave, no room can be set aside. Zeros may be a copy's hole.
#[test]
fn a_reserve_of_zeros_is_written_anew() {
    let (mut machine, db) = Machine::with_store(0);
    db.close().unwrap();
    let read = |disk: &Disk| {
        let mut bytes = vec![0; 1 << 20];
        let len = disk.open("reserve-0").unwrap().read_at(0, &mut bytes).unwrap();
        bytes[..len].to_vec()
    };
    let zeros = vec![0; read(&machine.disk).len()];
    let mut files = machine.disk.files();
    files.insert("reserve-0".into(), zeros.clone());
    let disk = machine.disk_with(files);
    let db = Db::open_in(Arc::new(disk.clone()), &machine.key, machine.options.clone()).unwrap();
    db.put("k", "v").unwrap();
    assert!(read(&disk).len() == zeros.len() && read(&disk) != zeros);
}

/// Someone else takes what is free, again and again, and processes die meanwhile.
#[test]
fn random_crashes_on_a_disk_that_others_fill() {
    let goal = seeds::setting("SIM_CRASHES").unwrap_or(2000) / 4;
    seeds::until(goal, "crash points", |seed| {
        let (mut machine, mut db) = Machine::with_store(seed);
        let mut crashes = 0;
        for _ in 0..10 {
            machine.disk.resize(ENOUGH);
            machine.put(&db, 0, Synced).unwrap();
            machine.work(&db, 15);
            machine.disk.resize(machine.disk.used() + machine.rng.usize(..4) * 300);
            machine.disk.plan(Fault::Crash, machine.rng.u64(..200));
            machine.work(&db, 20);
            if machine.rng.bool() {
                machine.close(&db);
            }
            crashes += u64::from(machine.disk.struck().is_some());
            machine.crash();
            machine.disk.plan(Fault::Crash, machine.rng.u64(..60));
            machine.recover(false);
            crashes += u64::from(machine.disk.struck().is_some());
            machine.crash();
            db = machine.recover(false).expect("the store does not open");
            db.verify().unwrap();
        }
        crashes
    });
}

#[test]
fn a_store_that_was_closed_when_the_disk_filled_is_backed_up_and_emptied() {
    seeds::each(24, |seed| {
        let (mut machine, db) = Machine::with_store(seed);
        machine.work(&db, 60);
        machine.close(&db);
        machine.disk.fill();
        let db = machine.recover(false).unwrap();
        machine.back_up_elsewhere(&db);
        db.delete(&KEYS[0]).unwrap();
        db.delete_range(..).unwrap();
        for name in db.keyspaces().unwrap().iter().filter(|name| *name != "default") {
            db.drop_keyspace(name).unwrap();
        }
        db.compact().unwrap();
        db.close().unwrap();
        assert_eq!(machine.open(false, true).unwrap().iter().count(), 0);
    });
}

#[test]
fn new_data_is_refused_by_name_and_taken_again_with_no_restart() {
    seeds::each(8, |seed| {
        let (mut machine, db) = single_log_store(seed);
        machine.work(&db, 20);
        for durability in [Buffered, Synced] {
            machine.disk.fill();
            machine.put_until_refused(&db, durability);
            assert_eq!(kind(db.create_keyspace("new")), Some(ErrorKind::OutOfSpace));
            machine.read(&db).unwrap();
            machine.back_up_elsewhere(&db);
            machine.take_heartbeat(&db).unwrap();

            machine.disk.resize(ENOUGH);
            machine.put(&db, 0, durability).unwrap();
            db.health().unwrap();
        }
        machine.cut_power();
        machine.recover(false).unwrap();
    });
}

/// This happens when another program takes each byte that the reserve gives up.
#[test]
fn a_store_with_no_room_even_to_flush_is_backed_up_and_opens_for_reads() {
    seeds::each(4, |seed| {
        let (mut machine, db) = single_log_store(seed);
        (0..400).for_each(|_| machine.write(&db, Buffered).unwrap());
        machine.disk.resize(0);
        assert_eq!(kind(machine.write(&db, Buffered)), Some(ErrorKind::OutcomeUnknown));
        assert_eq!(kind(db.delete(&KEYS[0])), Some(ErrorKind::OutOfSpace));
        machine.back_up_elsewhere(&db);
        machine.take_heartbeat(&db).unwrap();
        machine.cut_power();

        // A MANIFEST fits, and the tables for the log do not.
        machine.disk.resize(machine.disk.used() + 700);
        let db = machine.recover(false).unwrap();
        assert_eq!(kind(machine.put(&db, 0, Synced)), Some(ErrorKind::OutOfSpace));
        assert_eq!(db.stats().flush_bytes_written, 0);
        db.verify().unwrap();
        machine.back_up_elsewhere(&db);
        machine.disk.resize(ENOUGH);
        machine.put(&db, 0, Synced).unwrap();
        machine.cut_power();
        machine.recover(false).unwrap();
    });
}

/// The store has no reserve, as one from an earlier release has none.
#[test]
fn tables_that_a_killed_merge_has_left_make_room_for_the_next_open() {
    seeds::each(4, |seed| {
        let (mut machine, db) = single_log_store(seed);
        (0..20).for_each(|_| machine.write(&db, Synced).unwrap());
        let mut files = machine.disk.files();
        files.insert("000001-000900.sst".into(), vec![0; 20_000]);
        machine.disk = machine.disk_with(files);
        machine.disk.fill();
        machine.recover(false).unwrap();
        assert!(!machine.disk.files().contains_key("000001-000900.sst"));
    });
}

#[test]
fn leftover_tables_make_room_for_a_log_that_a_smaller_budget_cannot_hold() {
    let (mut machine, db) = single_log_store(0);
    (0..400).for_each(|_| machine.write(&db, Synced).unwrap());
    let mut files = machine.disk.files();
    machine.options = machine.options.memtable_size(4 << 10);
    machine.disk = machine.disk_with(files.clone());
    machine.disk.fill();
    let refusal = machine.open(false, false).unwrap_err().to_string();
    assert!(refusal.contains("that it had"), "{refusal}");
    assert!(machine.disk.files() == files);

    files.insert("000001-000900.sst".into(), vec![0; 500_000]);
    machine.disk = machine.disk_with(files);
    machine.disk.fill();
    machine.recover(false).unwrap();
}

#[test]
fn a_promise_is_kept_and_a_delete_with_a_request_id_is_taken() {
    seeds::each(2, |seed| {
        let (mut machine, db) = single_log_store(seed);
        let begin = |key| {
            let tx = db.begin(TransactionOptions::default().pessimistic(true)).unwrap();
            tx.put(key, "value").map(|()| tx).unwrap()
        };
        begin("promised").prepare("early").unwrap();
        machine.disk.fill();
        machine.put_until_refused(&db, Synced);
        assert_eq!(kind(begin("other").prepare("late")), Some(ErrorKind::OutOfSpace));
        db.commit_prepared("early", Synced).unwrap();
        assert!(db.get("promised").unwrap().is_some());
        db.write_once(Batch::new().delete("promised"), Synced, "id").unwrap();
        assert!(db.get("promised").unwrap().is_none());
    });
}

/// If so many deletes were logged, there would be no room to flush them, and the store would be
/// stuck.
#[test]
fn more_deletes_than_the_reserve_covers_are_refused_and_fewer_are_taken() {
    seeds::each(2, |seed| {
        let (mut machine, db) = single_log_store(seed);
        machine.disk.fill();
        machine.put_until_refused(&db, Synced);
        let deletes = |keys: std::ops::Range<u32>| {
            let mut batch = Batch::new();
            keys.for_each(|n| _ = batch.delete(n.to_be_bytes().repeat(10)));
            db.write(batch, Synced)
        };
        assert_eq!(kind(deletes(0..20_000)), Some(ErrorKind::OutOfSpace));
        (0..200).for_each(|n| _ = deletes(n * 100..n * 100 + 100).unwrap());
    });
}

#[test]
fn a_reserve_that_is_damaged_or_gone_is_no_alarm_and_is_made_again() {
    seeds::each(2, |seed| {
        let (mut machine, db) = Machine::with_store(seed);
        machine.close(&db);
        let disk = machine.disk.clone();
        let reserve = disk.list().unwrap().into_iter().filter(|name| name.starts_with("reserve"));
        reserve.for_each(|name| disk.remove(&name).unwrap());
        disk.create("reserve-1").unwrap().append(b"short").unwrap();
        let db = machine.recover(false).unwrap();
        db.verify().unwrap();
        assert!(disk.open("reserve-1").unwrap().read_at(100, &mut [0]).unwrap() > 0);
        assert!(db.stats().reserve_bytes > 0);
    });
}

#[test]
fn a_reserve_that_is_left_alone_keeps_no_new_store_out() {
    let (mut machine, db) = Machine::with_store(0);
    machine.close(&db);
    machine.disk.files().keys().for_each(|name| machine.disk.remove(name).unwrap());
    assert!(machine.disk.used() > 0);
    machine.create().unwrap();
}
