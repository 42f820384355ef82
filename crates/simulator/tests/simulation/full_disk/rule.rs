//! The rule of `docs/disk-space.md` on how much free disk a store needs.

use std::sync::Arc;

use fastrand::Rng;
use lsm::{Batch, Db, Durability, Options};
use simulator::{Disk, Files, Platform};

use crate::machine::root_key;

const MEMTABLE: usize = 1 << 20;
const VALUE: usize = 16 << 10;
/// So many records that the rule's tenth of the tables outweighs its fixed amount.
const RECORDS: u32 = 16_000;

/// Leaves the store just what the rule asks for.
fn ration(disk: &Disk, db: &Db) {
    let stats = db.stats();
    let values = stats.value_bytes_live + stats.value_bytes_dead;
    let tables = (stats.levels.iter().map(|level| level.bytes).sum::<u64>() + values) as usize;
    disk.resize(tables + 6 * MEMTABLE + (16 << 20) + tables / 10);
}

#[test]
fn six_memtables_16_mib_and_a_tenth_of_the_tables_are_enough() {
    keep_to_the_rule(Options::default());
}

#[test]
fn the_same_is_enough_beside_value_files() {
    keep_to_the_rule(Options::default().separate_values(VALUE));
}

fn keep_to_the_rule(options: Options) {
    let disk = Disk::new(Platform::Posix, 0, Files::new());
    let mut rng = Rng::with_seed(0);
    let options = options.manual_background().memtable_size(MEMTABLE);
    let open = |disk: &Disk| Db::open_in(Arc::new(disk.clone()), &root_key(), options.clone());
    let db = Db::create_in(Arc::new(disk.clone()), &root_key(), options.clone()).unwrap();
    let overwrites = Vec::from_iter((0..RECORDS / 8).map(|_| rng.u32(..RECORDS)));
    for keys in Vec::from_iter((0..RECORDS).chain(overwrites)).chunks(8) {
        ration(&disk, &db);
        let mut batch = Batch::new();
        keys.iter().for_each(|key| _ = batch.put(key.to_be_bytes(), [7; VALUE]));
        db.write(batch, Durability::Synced).unwrap();
    }
    ration(&disk, &db);
    let db = open(&disk.kill()).unwrap();
    db.rekey(|_| {}).and(db.health()).unwrap();
    assert!(db.stats().compaction_bytes_written > RECORDS as u64 * VALUE as u64);
    db.put("one", "more").and(db.close()).unwrap();
}
