//! What the owner does with witnesses, each with a crash at every step, and what is refused.

use std::sync::Arc;

use lsm::ErrorKind::{self, *};
use lsm::testing::Task;
use lsm::witness::Reading;
use lsm::{Batch, Db, Durability, KeyFile, Options};
use simulator::{Disk, Platform};

use super::site::{Site, sweep_process_calls};
use super::{IMMORTAL, Opener, key_with};
use crate::machine::root_key;

fn kind<T>(result: lsm::Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

fn value(db: lsm::Result<Db>) -> String {
    String::from_utf8(db.unwrap().get("k").unwrap().unwrap()).unwrap()
}

fn put_stable(db: &Db, value: &str) -> lsm::Result<lsm::Position> {
    let mut batch = Batch::new();
    batch.put("k", value);
    db.write(batch, Durability::Stable)
}

#[test]
fn a_first_start_that_crashes_is_finished_by_the_second() {
    sweep_process_calls(|seed, calls| {
        let mut site = Site::new(seed, key_with("abc", 0));
        let key = site.key.clone();
        let died = site.crash_in(calls, |opener| opener.create(&key));
        put_stable(&site.opener().open_or_create(&key).unwrap(), "v").unwrap();
        assert_eq!(value(site.open()), "v");
        died
    });
}

#[test]
fn a_crash_in_an_open_or_a_stable_write_locks_no_one_out() {
    for (urls, liars) in [("abc", 0), ("abcd", 1)] {
        sweep_process_calls(|seed, calls| {
            let (mut site, old) = Site::with_history(seed, key_with(urls, liars));
            let mut is_stable = false;
            let key = site.key.clone();
            (liars > 0).then(|| site.world.network.corrupt("a"));
            let died = site.crash_in(calls, |opener| {
                let db = opener.open(&key)?;
                is_stable = put_stable(&db, "newer").is_ok();
                db.compact().map(|()| db)
            });
            let newest = site.disk.files();
            let disk = site.disk.clone();
            disk.replace(old);
            assert_eq!(kind(site.open()), Some(RolledBack));
            disk.replace(newest);
            let found = value(site.open());
            assert!(found == "newer" || (found == "new" && !is_stable));
            died
        });
    }
}

#[test]
fn enrolling_and_replacing_witnesses_survive_a_crash_and_never_leave_two_keys_working() {
    for old_key in [KeyFile::from(&root_key()), key_with("abc", 0)] {
        sweep_process_calls(|seed, calls| {
            let (mut site, old) = Site::with_history(seed, old_key.clone());
            let new_key = key_with("abd", 0);
            site.world.network.cut_off(&["c"]);
            let before = site.disk.files();
            let enroll =
                |opener: &Opener| opener.open_with(&new_key, |it| it.enroll(old_key.witnesses()));
            let died = site.crash_in(calls, enroll);
            assert_eq!(value(enroll(&site.opener())), "new");
            assert_eq!(kind(site.open()), Some(WrongKey));
            assert_eq!(value(site.opener().open(&new_key)), "new");
            if old_key.witnesses().is_some() {
                site.disk.replace(before);
                assert_eq!(kind(site.open()), Some(WrongKey), "the old register is retired");
            }
            site.disk.replace(old);
            assert!(matches!(kind(enroll(&site.opener())), Some(RolledBack | WrongKey)));
            died
        });
    }
}

#[test]
fn leaving_the_witnesses_survives_a_crash_and_leaves_no_old_copy_working() {
    sweep_process_calls(|seed, calls| {
        let (mut site, old) = Site::with_history(seed, key_with("abc", 0));
        let (key, plain) = (site.key.clone(), site.key.clone().without_witnesses());
        let leave = |opener: &Opener| {
            Db::leave_witnesses(Arc::new(opener.process.clone()), &key, opener.options.clone())?;
            opener.open(&plain)
        };
        let before = site.disk.files();
        site.disk.replace(old.clone());
        assert_eq!(kind(leave(&site.opener())), Some(RolledBack));
        site.disk.replace(before.clone());

        let died = site.crash_in(calls, leave);
        if site.opener().open(&plain).is_ok() {
            assert!(site.survey().retired);
        }
        assert_eq!(value(leave(&site.opener())), "new");
        assert_eq!(kind(site.open()), Some(WrongKey));
        for copy in [before, old] {
            site.disk.replace(copy);
            assert_eq!(kind(site.open()), Some(WrongKey));
            assert_eq!(kind(site.opener().open(&plain)), Some(WrongKey));
            assert_eq!(kind(leave(&site.opener())), Some(RolledBack));
        }
        died
    });
}

#[test]
fn witnesses_are_not_replaced_for_an_old_copy() {
    let (site, old) = Site::with_history(0, key_with("abc", 0));
    site.disk.replace(old.clone());
    let enroll =
        |from| site.opener().open_with(&key_with("def", 0), |options| options.enroll(from));
    assert_eq!(kind(enroll(site.key.witnesses())), Some(RolledBack));
    assert_eq!(kind(enroll(None)), Some(WrongKey));
    assert!(site.disk.files() == old);
}

#[test]
fn a_loss_is_accepted_once_whatever_crashes() {
    sweep_process_calls(|seed, calls| {
        let (mut site, old) = Site::with_history(seed, key_with("abc", 0));
        let key = site.key.clone();
        let lost = site.survey().heartbeat.unwrap();
        let newest = site.disk.files();
        site.disk.replace(old.clone());
        let accept = |opener: &Opener| opener.open_with(&key, |it| it.accept_loss(lost.clone()));
        let died = site.crash_in(calls, accept);
        let db = site.open().or_else(|_| accept(&site.opener())).unwrap();
        assert!(db.stats().sequence > lost.sequence() + 1_000_000);
        assert_eq!(kind(db.check_heartbeat(&lost)), Some(Restored));
        assert_eq!(value(Ok(db)), "old");

        for files in [old, newest] {
            site.disk.replace(files);
            assert_eq!(kind(accept(&site.opener())), Some(InvalidInput));
            assert!(matches!(kind(site.open()), Some(RolledBack | Forked)));
        }
        died
    });
}

#[test]
fn a_stale_copy_fences_no_one_and_a_reader_claims_nothing() {
    let (site, old) = Site::with_history(0, key_with("abc", 0));
    let live = site.open().unwrap();
    let stale = Disk::new(Platform::Posix, 0, old.clone());
    for read_only in [false, true] {
        let opened =
            site.world.spawn(&stale, IMMORTAL).open_with(&site.key, |it| it.read_only(read_only));
        assert_eq!(kind(opened), Some(RolledBack));
    }
    assert!(stale.files() == old);
    assert_eq!(value(site.opener().open_with(&site.key, |options| options.read_only(true))), "new");
    put_stable(&live, "still the owner").unwrap();
}

#[test]
fn a_fenced_instance_deletes_nothing_and_promises_nothing() {
    let (site, _) = Site::with_history(0, key_with("abc", 0));
    let first = site.open().unwrap();
    let copy = Disk::new(Platform::Posix, 0, site.disk.files());
    let _second = site.world.spawn(&copy, IMMORTAL).open(&site.key).unwrap();

    let before = site.disk.files();
    first.put("k", "unaware").unwrap();
    assert_eq!(kind(first.compact()), Some(Fenced));
    assert_eq!(kind(put_stable(&first, "late")), Some(Fenced));
    assert_eq!(kind(first.fresh()), Some(Fenced));
    assert_eq!(kind(first.close()), Some(Fenced));
    assert!(before.keys().all(|name| site.disk.files().contains_key(name)));
}

#[test]
fn without_a_quorum_nothing_is_promised_or_deleted_until_it_returns() {
    let (site, _) = Site::with_history(0, key_with("abc", 0));
    let db = site.open().unwrap();
    let before = site.disk.files();
    site.world.network.cut_off(&["a", "b"]);
    assert_eq!(kind(put_stable(&db, "in doubt")), Some(OutcomeUnknown));
    assert_eq!(kind(put_stable(&db, "refused")), Some(NoQuorum));
    assert_eq!(kind(db.fresh()), Some(NoQuorum));
    assert_eq!(kind(site.open()), Some(NoQuorum));
    db.compact().unwrap();
    assert!(before.keys().all(|name| site.disk.files().contains_key(name)));
    let stats = db.stats();
    assert_eq!((stats.sequence - stats.stable_sequence, stats.witnesses_failing), (1, 2));

    site.world.network.cut_off(&["a"]);
    db.step(Task::Witness).unwrap();
    db.wait_for_compaction().unwrap();
    assert_eq!(db.fresh().unwrap().get("k").unwrap().unwrap(), b"in doubt");
    assert!(!before.keys().all(|name| site.disk.files().contains_key(name)));
}

/// If a wiped witness counted, it would make a quorum with one that has missed the newest
/// heartbeat.
#[test]
fn a_wiped_witness_never_counts_again() {
    let site = Site::new(0, key_with("abc", 0));
    site.opener().create(&site.key).unwrap().put("k", "old").unwrap();
    let old = site.disk.files();
    site.world.network.cut_off(&["c"]);
    site.open().unwrap().put("k", "new").unwrap();
    site.world.network.wipe("a");
    site.world.network.cut_off(&[]);
    assert_eq!(value(site.open()), "new");
    assert!(matches!(site.survey().readings[0], Reading::Empty));

    site.disk.replace(old);
    site.world.network.cut_off(&["b"]);
    assert_eq!(kind(site.open()), Some(NoQuorum));
}

#[test]
fn witnesses_cannot_be_left_out() {
    let (site, _) = Site::with_history(0, key_with("abc", 0));
    let unreachable = site.opener().open_with(&site.key, |_| Options::default());
    assert_eq!(kind(unreachable), Some(InvalidInput));
    assert_eq!(kind(site.opener().open(&KeyFile::from(&root_key()))), Some(WrongKey));
    let text = site.key.to_text().replace("witness = c\n", "");
    assert_eq!(kind(site.opener().open(&KeyFile::parse(&text).unwrap())), Some(NoQuorum));

    let (plain, _) = Site::with_history(0, KeyFile::from(&root_key()));
    let db = plain.open().unwrap();
    assert_eq!(
        (kind(put_stable(&db, "v")), kind(db.fresh())),
        (Some(InvalidInput), Some(InvalidInput))
    );
    assert_eq!(value(Ok(db)), "new");
}

#[test]
fn a_write_that_a_fresh_read_showed_as_absent_never_comes_back() {
    let (mut site, _) = Site::with_history(0, key_with("abc", 0));
    let db = site.open().unwrap();
    let without = site.disk.files();
    site.world.network.cut_off(&["a", "b", "c"]);
    assert_eq!(kind(put_stable(&db, "in doubt")), Some(OutcomeUnknown));
    site.disk = site.disk.kill();
    drop(db);
    let with = site.disk.files();

    site.world.network.cut_off(&[]);
    site.disk.replace(without);
    assert_eq!(site.open().unwrap().fresh().unwrap().get("k").unwrap().unwrap(), b"new");
    site.disk.replace(with);
    assert_eq!(kind(site.open()), Some(RolledBack));
}

#[test]
fn one_witness_that_answers_for_all_counts_once() {
    let (site, _) = Site::with_history(0, key_with("abc", 0));
    let connect = site.world.network.connector(&site.opener().process);
    let rerouted = |options: Options| options.connector(move |_| connect(&"c".parse().unwrap()));
    assert_eq!(kind(site.opener().open_with(&site.key, rerouted)), Some(NoQuorum));
}

#[test]
fn a_stray_claim_and_an_outage_do_not_fence_the_owner() {
    let (site, _) = Site::with_history(0, key_with("abc", 0));
    let db = site.open().unwrap();
    let is_claimed = |at: usize| matches!(site.survey().readings[at], Reading::Register { term, .. } if term > db.stats().epoch);
    for calls in 0.. {
        let copy = Disk::new(Platform::Posix, 0, site.disk.files());
        assert!(site.world.spawn(&copy, calls).open(&site.key).is_err());
        if is_claimed(0) {
            break;
        }
    }
    assert!(!is_claimed(1));
    site.world.network.cut_off(&["b"]);
    assert_eq!(kind(db.fresh()), Some(NoQuorum));
    site.world.network.cut_off(&[]);
    db.step(Task::Witness).unwrap();
    put_stable(&db, "still the owner").unwrap();
}
