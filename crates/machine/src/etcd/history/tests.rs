//! The history against a map for each revision, with edits that are committed in pieces and fail.

use std::cell::Cell;
use std::collections::BTreeMap;

use lsm::{Committer, Db, Durability, Keyspace, Options, RootKey};

use super::read::Source;
use super::{Edit, Keyspaces, Lease, Reader, State, Version, undo};
use crate::error::Result;
use crate::etcd::Span;

/// Each key's value and lease.
type Contents = BTreeMap<Vec<u8>, (Vec<u8>, i64)>;

struct History {
    db: Db,
    keyspaces: Keyspaces,
    state: State,
    _dir: tempfile::TempDir,
}

impl History {
    /// With the leases 1 and 2.
    fn new(piece_bytes: usize) -> Self {
        Self::with(piece_bytes, Options::default())
    }

    fn with(piece_bytes: usize, options: Options) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let db = Db::create(&dir, &RootKey::from_bytes([7; 32]), options).unwrap();
        let keyspaces = Keyspaces { piece_bytes, ..Keyspaces::create(&db).unwrap() };
        let state = State { indexed_from: 2, ..State::NEW };
        let mut history = Self { db, keyspaces, state, _dir: dir };
        for id in [1, 2] {
            history.edit(|edit| edit.grant(id, Lease { ttl: 60, granted_at: 0 }));
        }
        history
    }

    fn committer(&self) -> Committer<'_> {
        self.db.committer(Durability::Buffered, None)
    }

    fn begin<'a>(&'a self, committer: &'a Committer<'a>) -> Edit<'a> {
        Edit::begin(&self.db, committer, &self.keyspaces, self.state).unwrap()
    }

    fn edit<T>(&mut self, work: impl FnOnce(&mut Edit<'_>) -> Result<T>) {
        let committer = self.committer();
        let mut edit = self.begin(&committer);
        work(&mut edit).unwrap();
        self.state = edit.commit().unwrap().state;
    }

    fn read<T>(&self, work: impl FnOnce(Reader<'_>) -> T) -> T {
        work(Reader::new(&self.keyspaces, Source::Snapshot(&self.db.snapshot()), self.state))
    }

    fn contents(&self, revision: i64) -> Contents {
        self.read(|reader| {
            let entry = |(key, it): (_, Version)| (key, (reader.value(it).unwrap(), it.lease));
            let contents: Contents =
                reader.versions(&Span::all(), revision).map(Result::unwrap).map(entry).collect();
            for (key, newest) in reader.newest_versions(&Span::all()).map(Result::unwrap) {
                let was_there = reader.was_there(&key, newest, revision).unwrap();
                assert_eq!(was_there, contents.contains_key(&key));
            }
            contents
        })
    }

    fn records(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let Keyspaces { keys, log, past, leases, .. } = &self.keyspaces;
        [keys, log, past, leases]
            .into_iter()
            .flat_map(Keyspace::iter)
            .map(|it| it.unwrap())
            .collect()
    }

    fn clean_up_to(&mut self, horizon: i64) {
        self.state =
            State { compacted: horizon, discarded: horizon, is_clean: false, ..self.state };
        let mut cleaned = 0;
        let piece = self.keyspaces.piece_bytes as u64;
        while !self.state.is_clean {
            self.edit(|edit| edit.clean(piece).map(|()| cleaned += edit.cleaned_bytes));
        }
        self.keyspaces.log.reclaim(..self.state.uncleaned.key(), cleaned as u64);
    }
}

fn change_at_random(edit: &mut Edit<'_>, contents: &mut Contents, random: &mut fastrand::Rng) {
    for _ in 0..random.usize(1..30) {
        let key = vec![random.u8(1..20)];
        match edit.reader().first_live_keys(&Span::key(&key)).unwrap().pop() {
            Some((key, version)) if random.bool() => {
                contents.remove(&key);
                edit.delete(key, version).unwrap();
            }
            _ => {
                let entry = (vec![random.u8(..); random.usize(..2000)], random.i64(0..3));
                edit.put(key.clone(), entry.0.clone(), entry.1).unwrap();
                contents.insert(key, entry);
            }
        }
    }
}

#[test]
fn every_revision_reads_as_it_was_and_an_unfinished_edit_leaves_no_trace() {
    let mut undone = 0;
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut history = History::new(8 << 10);
        let mut revisions = BTreeMap::from([(1, Contents::new())]);
        for step in 0..25 {
            let mut contents = revisions[&history.state.revision].clone();
            let records = history.records();
            let committer = history.committer();
            let mut edit = history.begin(&committer);
            change_at_random(&mut edit, &mut contents, &mut random);
            if random.u8(..3) > 0 {
                history.state = edit.commit().unwrap().state;
                revisions.insert(history.state.revision, contents);
            } else if edit.has_pieces() {
                drop(edit);
                // Only what is stored is left after a crash.
                let stored = history.keyspaces.stored_state().unwrap().unwrap();
                assert!(stored.is_unfinished && history.records() != records, "seed {seed}");
                assert_eq!(undo(&history.db, &history.keyspaces, stored).unwrap(), history.state);
                assert!(history.records() == records, "seed {seed}");
                undone += 1;
            }
            if step == 8 && seed % 2 == 0 {
                // Format 1 has written the history so far.
                history.keyspaces.past.delete_range(..).unwrap();
                history.edit(|edit| {
                    edit.state.indexed_from = edit.state.revision + 1;
                    Ok(())
                });
            }
            if step == 16 {
                let horizon = random.i64(1..=history.state.revision);
                history.clean_up_to(horizon);
                revisions = revisions.split_off(&horizon);
            }
        }
        for (revision, contents) in &revisions {
            assert!(history.contents(*revision) == *contents, "seed {seed}, revision {revision}");
        }
        history.clean_up_to(history.state.revision);
        assert_eq!(history.keyspaces.past.iter().count(), 0, "seed {seed}");
    }
    assert!(undone > 50);
}

#[test]
fn a_read_at_an_old_revision_does_not_pass_through_the_later_ones() {
    let mut history = History::new(1 << 20);
    for round in 0..200 {
        let keys = if round < 100 { 0..10 } else { 0..20 };
        history
            .edit(|edit| keys.into_iter().try_for_each(|key| edit.put(vec![key], vec![round], 0)));
    }
    let reads = Cell::new(0);
    let count = |_| {
        reads.set(reads.get() + 1);
        Ok(())
    };
    history.read(|reader| {
        let reader = reader.metered(&count);
        let old: Vec<_> = reader.versions(&Span::all(), 2).map(Result::unwrap).collect();
        // Each of the twenty keys has its newest version read, and one record of its past.
        assert_eq!((old.len(), reads.get()), (10, 40));
        assert!(old.iter().all(|(_, version)| reader.value(*version).unwrap() == [0]));
    });
}

/// What compaction writes while twenty of `cold` keys change all the time.
fn cost_of_cleaning_beside(cold: u32) -> u64 {
    let options = Options::default().memtable_size(128 << 10).table_size(128 << 10);
    let mut history = History::with(1 << 20, options);
    let mut random = fastrand::Rng::with_seed(1);
    let put = |edit: &mut Edit<'_>, key: u32| edit.put(key.to_be_bytes().into(), vec![1; 1000], 0);
    for first in (0..cold).step_by(50) {
        history.edit(|edit| (first..first + 50).try_for_each(|key| put(edit, key)));
    }
    history.clean_up_to(history.state.revision);
    history.db.compact().unwrap();
    let before = history.db.stats().compaction_bytes_written;
    for round in 1..=500 {
        history.edit(|edit| (0..10).try_for_each(|_| put(edit, cold / 20 * random.u32(..20))));
        if round % 50 == 0 {
            history.clean_up_to(history.state.revision - 30);
        }
        history.db.wait_for_compaction().unwrap();
    }
    history.db.stats().compaction_bytes_written - before
}

#[test]
fn cleaning_beside_ten_times_the_cold_data_costs_at_most_twice_as_much() {
    let [small, large] = [1000, 10_000].map(cost_of_cleaning_beside);
    println!("{small} and {large} bytes");
    assert!(small > 0 && large <= 2 * small, "{small} and {large} bytes");
}

#[test]
fn a_lease_that_no_log_granted_is_stored_as_format_1_stores_it() {
    use prost::Message;
    assert_eq!(Lease { ttl: 60, granted_at: 0 }.encode_to_vec(), 60_i64.encode_to_vec());
}
