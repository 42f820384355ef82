//! Garbage collection may stop at any step, and no reader or writer notices that it has run.

use std::sync::Arc;

use lsm::backup::Restore;
use lsm::testing::Task;
use lsm::{Db, Options, TransactionOptions};
use simulator::{Disk, Fault, Files, Platform};

use super::{KIB, Store, check, key, open, options, variants};
use crate::attacks::names;
use crate::backups::backups;
use crate::machine::root_key;
use crate::{audit, seeds};

/// Makes a store in which value logs and value tables both hold much garbage that no step has
/// looked at yet.
fn littered(options: Options) -> Store {
    let mut store = Store::create(options);
    store.fill(40, KIB);
    store.db.compact().unwrap();
    (40..80).for_each(|i| store.put(i, KIB));
    (0..80).step_by(2).for_each(|i| store.delete(i));
    store.db.flush().unwrap();
    store
}

/// Does all the background work that is due, and says whether it has collected garbage.
fn collect(db: &Db) -> lsm::Result<bool> {
    let collections = || audit::log().matches("collected garbage").count();
    let before = collections();
    while db.step(Task::Compact)? || db.step(Task::Tidy)? {}
    Ok(collections() > before)
}

#[test]
fn a_collection_survives_a_fault_at_every_step() {
    for fault in [Fault::Crash, Fault::WriteError, Fault::Full, Fault::ReadError] {
        seeds::each_as_is(4, move |seed| {
            let options = variants(16 * KIB)[seed as usize % 4].clone();
            let platform = [Platform::Posix, Platform::Gramine][seed as usize % 3 % 2];
            let store = littered(options.clone());
            let heartbeat = store.db.heartbeat().unwrap();
            let files = store.disk.files();
            let options = options.expect(heartbeat);
            seeds::at_every_step(20, |step| {
                let disk = Disk::new(platform, step.into(), files.clone());
                let db = open(&disk, options.clone()).unwrap();
                disk.plan(fault, step.into());
                let collected = collect(&db);
                let struck = disk.struck().is_some();
                assert!(struck || collected.unwrap());
                if fault != Fault::Crash {
                    disk.mend();
                    assert!(db.iter().map(Result::unwrap).eq(store.map.clone()));
                }

                let disk = if step % 3 == 0 { disk.kill() } else { disk.cut_power() };
                let db = open(&disk, options.clone()).unwrap();
                collect(&db).unwrap();
                check(&db, &store.map);
                let stats = db.stats();
                assert!(stats.value_bytes_dead < stats.value_bytes_live / 4);
                let live = db.verify().unwrap().files;
                assert_eq!(disk.files().len() as u64, live, "a dead file was left behind");
                struck
            });
        });
    }
}

#[test]
fn a_collection_takes_no_sequence_number_and_disturbs_no_transaction() {
    seeds::each_as_is(1, |_| {
        let mut store = littered(options(16 * KIB));
        let sequence = store.db.stats().sequence;
        let transaction = store.db.begin(TransactionOptions::default()).unwrap();
        assert_eq!(transaction.range(key(0)..key(80)).map(Result::unwrap).count(), 40);
        assert!(collect(&store.db).unwrap());
        assert_eq!(store.db.stats().sequence, sequence);
        transaction.put(key(1), "small").unwrap();
        transaction.commit().unwrap();
        store.map.insert(key(1), b"small".to_vec());
        store.check();
    });
}

#[test]
fn snapshots_and_iterators_keep_their_values_through_collections() {
    let mut store = littered(options(16 * KIB));
    let (snapshot, held) = (store.db.snapshot(), store.map.clone());
    let mut iter = store.db.iter();
    for (round, entry) in held.clone().into_iter().enumerate() {
        assert_eq!(iter.next().unwrap().unwrap(), entry);
        if round % 8 == 0 {
            store.fill(80, KIB);
            store.db.rekey(|_| {}).unwrap();
        }
    }
    assert!(held.iter().all(|(key, value)| snapshot.get(key).unwrap().as_ref() == Some(value)));
    assert!(store.stored() > store.data() * 3 / 2);
    drop((snapshot, iter));
    store.settle();
    assert!(store.stored() < store.data() * 3 / 2);
    store.check();
}

#[test]
fn a_backup_in_progress_keeps_its_value_files_and_restores_twice_over() {
    for options in variants(16 * KIB) {
        let mut store = littered(options.clone());
        let (export, held) = (store.db.export().unwrap(), store.map.clone());
        store.fill(80, KIB);
        store.db.compact().unwrap();
        let empty = || Disk::new(Platform::Posix, 0, Files::new());
        let mut place = empty();
        let read = |file: &str, offset| export.read(file, offset);
        backups(&place).add(export.catalog(), Some(&(&root_key()).into()), read, |_| {}).unwrap();

        for _ in 0..2 {
            let target = empty();
            let plain = Options::default().manual_background();
            let how = Restore::default().as_new_store();
            let restored = backups(&place)
                .restore(Arc::new(target.clone()), &root_key(), plain, how, |_| {})
                .unwrap();
            check(&restored, &held);
            assert_eq!(restored.stats().separate_values, Some(100));
            assert!(!names(&target.files(), ".vlog").is_empty());
            place = empty();
            restored.back_up(&backups(&place), |_| {}).unwrap();
        }
    }
}

#[test]
fn a_collection_counts_its_copies_of_a_large_value_as_used_memory() {
    const LEN: usize = 4 << 20;
    let mut store = Store::create(options(32 << 20).memory_budget(128 << 20));
    (0..2).for_each(|i| store.put(i, LEN));
    store.db.flush().unwrap();
    store.delete(0);
    let mut most = 0;
    store.db.compact_with(|_| most = most.max(store.db.stats().memory_used)).unwrap();
    assert!(most >= 3 * LEN as u64, "{most}");
    assert!(store.db.stats().memory_used < LEN as u64);
}
