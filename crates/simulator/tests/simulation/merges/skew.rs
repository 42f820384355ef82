//! Skewed loads beside cold data. With ten times as much cold data, compaction may write at most
//! twice as much.

use fastrand::Rng;
use lsm::{Db, Options, Snapshot};
use simulator::Disk;

use super::{KIB, cold_key, create, fill, open, options, tables, written};

const STEPS: usize = 3000;

/// A store, and what a load needs to know of it.
struct Site {
    disk: Disk,
    db: Db,
    options: Options,
    cold: usize,
    rng: Rng,
    snapshot: Option<Snapshot>,
    /// What compaction has written under the load.
    written: u64,
}

impl Site {
    fn put(&mut self, key: impl AsRef<[u8]>) {
        self.db.put(key, vec![2; self.rng.usize(300..700)]).unwrap();
    }

    /// A key after the cold one that is `percent` of the way through them.
    fn amid(&self, percent: usize, name: &str, i: usize) -> String {
        format!("{}/{name}/{i:08}", cold_key(self.cold * percent / 100))
    }

    /// Adds a message, and takes the one that has waited for `lag` others.
    fn queue(&mut self, i: usize, lag: usize, key: impl Fn(&Self, usize) -> String) {
        self.put(key(self, i));
        if let Some(due) = i.checked_sub(lag) {
            let first = self.db.range(key(self, 0)..).next().unwrap().unwrap().0;
            assert_eq!(first, key(self, due).as_bytes());
            self.db.delete(first).unwrap();
            self.db.put("consumed", due.to_string()).unwrap();
        }
    }

    /// Adds a point, and now and then deletes all but the last 500.
    fn series(&mut self, i: usize, from_start: bool, key: impl Fn(&Self, usize) -> String) {
        self.put(key(self, i));
        self.db.put("a head", i.to_string()).unwrap();
        if i >= 550 && i.is_multiple_of(50) {
            let start = if from_start { 0 } else { i - 550 };
            self.db.delete_range(key(self, start)..key(self, i - 500)).unwrap();
        }
    }
}

fn written_beside(cold: usize, options: &Options, load: fn(&mut Site, usize)) -> u64 {
    let (disk, db) = create(options.clone().memtable_size(1 << 20));
    fill(&db, cold);
    db.flush().unwrap();
    db.compact().unwrap();
    db.close().unwrap();
    let db = open(&disk, options.clone());
    let options = options.clone();
    let tables_before = tables(&db);
    let mut site =
        Site { disk, db, options, cold, rng: Rng::with_seed(7), snapshot: None, written: 0 };
    for i in 0..STEPS {
        load(&mut site, i);
        if i % 10 == 9 {
            let before = written(&site.db);
            site.db.wait_for_compaction().unwrap();
            site.written += written(&site.db) - before;
        }
    }
    // A hundred busy keyspaces may each have a table in two levels.
    assert!(tables(&site.db) < tables_before + 200, "{} tables", tables(&site.db));
    site.written
}

/// Checks `load` in stores of one, two and three levels, with tables of a fixed size and with ones
/// that grow.
fn check(load: fn(&mut Site, usize)) {
    let stores = [(400, 128, 64 << 10), (400, 64, 64), (800, 16, 64)];
    let costs = stores.map(|(cold, memtable, table)| {
        let options = options(memtable * KIB, table * KIB);
        [cold, 10 * cold].map(|cold| written_beside(cold, &options, load))
    });
    println!("bytes written: {costs:?}");
    assert!(costs.iter().all(|&[small, _]| small > 0), "the load has caused no compaction");
    assert!(costs.iter().all(|&[small, large]| large <= 2 * small));
}

#[test]
fn a_queue() {
    check(|site, i| site.queue(i, 0, |_, i| format!("queue/{i:08}")));
}

#[test]
fn a_long_queue() {
    check(|site, i| site.queue(i, 300, |_, i| format!("queue/{i:08}")));
}

#[test]
fn a_queue_amid_the_cold_keys() {
    check(|site, i| site.queue(i, 3, |site, i| site.amid(50, "queue", i)));
}

#[test]
fn a_hot_key_at_each_end() {
    check(|site, i| site.put(["a", "z"][i % 2]));
}

#[test]
fn a_hot_key_in_the_middle() {
    check(|site, _| site.put(cold_key(site.cold / 2)));
}

#[test]
fn scattered_hot_keys() {
    check(|site, _| {
        let which = site.rng.usize(..20);
        site.put(cold_key(site.cold * which / 20));
    });
}

/// Cutting the range out of the one or two tables that hold it is paid for once, and not counted.
#[test]
fn a_hot_range_of_the_cold_keys() {
    check(|site, i| {
        if i == STEPS / 2 {
            site.written = 0;
        }
        let which = site.rng.usize(..200);
        site.put(cold_key(site.cold / 3 + which));
    });
}

#[test]
fn a_time_series_with_a_sliding_window() {
    check(|site, i| site.series(i, false, |_, i| format!("series/{i:08}")));
}

#[test]
fn a_time_series_amid_the_cold_keys_that_is_trimmed_from_its_start() {
    check(|site, i| site.series(i, true, |site, i| site.amid(40, "series", i)));
}

#[test]
fn a_time_series_under_a_snapshot_that_is_held_for_long() {
    check(|site, i| {
        site.series(i, true, |_, i| format!("series/{i:08}"));
        if i % 1000 == 200 {
            site.snapshot = Some(site.db.snapshot());
        }
    });
}

#[test]
fn the_same_range_is_deleted_over_and_over() {
    check(|site, i| {
        site.put(site.amid(70, "scratch", i % 40));
        site.put("a head");
        if i % 40 == 20 {
            site.db
                .delete_range(site.amid(70, "scratch", 0)..site.amid(70, "scratch", 40))
                .unwrap();
        }
    });
}

#[test]
fn keyspaces_that_come_and_go() {
    check(|site, i| {
        let keyspace = site.db.create_keyspace(&(i / 50).to_string()).unwrap();
        keyspace.put(site.rng.u64(..).to_be_bytes(), [3; 500]).unwrap();
        if i >= 500 && i.is_multiple_of(50) {
            site.db.drop_keyspace(&(i / 50 - 10).to_string()).unwrap();
        }
    });
}

#[test]
fn many_small_keyspaces() {
    check(|site, _| {
        let keyspace = site.db.create_keyspace(&site.rng.u8(..100).to_string()).unwrap();
        keyspace.put([site.rng.u8(..2)], [3; 500]).unwrap();
    });
}

#[test]
fn short_processes_that_each_change_a_key_at_each_end() {
    check(|site, i| {
        if i.is_multiple_of(30) {
            ["a", "z"].into_iter().for_each(|key| site.put(key));
            site.db.close().unwrap();
            site.db = open(&site.disk, site.options.clone());
        }
    });
}
