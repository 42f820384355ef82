//! The anomalies of Martin Kleppmann's Hermitage suite, under every mix of the two kinds.
//!
//! A schedule is played step by step. A step that would wait for a lock ends its transaction. What
//! the committed transactions saw, and the final state, must be those of some serial order.

use std::collections::BTreeMap;

use lsm::ErrorKind::{Conflict, LockTimeout};

use self::Step::*;
use super::{begin, store, text};

#[derive(Clone, Copy)]
enum Step {
    Get(&'static str),
    Put(&'static str, &'static str),
    Scan,
    Commit,
    Abort,
}

type Schedule = [(usize, Step)];

fn check(schedule: &Schedule) {
    let count = schedule.iter().map(|(who, _)| who + 1).max().unwrap();
    // With a flush before each step, validation finds the changes in tables.
    for (kinds, flushes) in (0..1 << count).flat_map(|kinds| [(kinds, false), (kinds, true)]) {
        let (_dir, db) = store();
        let mut open: Vec<_> =
            (0..count).map(|who| Some(begin(&db, kinds >> who & 1 == 1))).collect();
        let mut seen = vec![Vec::new(); count];
        let mut committed = Vec::new();
        for &(who, step) in schedule {
            if flushes {
                db.flush().unwrap();
            }
            let Some(tx) = &open[who] else { continue };
            let outcome = match step {
                Get(key) => {
                    tx.get(key).map(|it| seen[who].push(String::from_utf8(it.unwrap()).unwrap()))
                }
                Put(key, value) => tx.put(key, value),
                Scan => {
                    let entries = tx.range(..).collect::<lsm::Result<Vec<_>>>();
                    entries.map(|entries| seen[who].push(text(entries.into_iter().map(Ok))))
                }
                Commit => open[who].take().unwrap().commit().map(|_| committed.push(who)),
                Abort => {
                    open[who] = None;
                    Ok(())
                }
            };
            if let Err(error) = outcome {
                assert!(matches!(error.kind(), Conflict | LockTimeout), "{error}");
                open[who] = None;
            }
        }
        let end = text(db.iter());
        assert!(!committed.is_empty(), "kinds {kinds:b}: nothing committed");
        let is_serial =
            orders(&committed).iter().any(|order| explains(schedule, order, &seen, &end));
        assert!(is_serial, "kinds {kinds:b}: {committed:?} saw {seen:?} and left {end}");
    }
}

fn orders(items: &[usize]) -> Vec<Vec<usize>> {
    let starting_with = |first: usize| {
        let rest: Vec<_> = items.iter().copied().filter(|&item| item != first).collect();
        orders(&rest).into_iter().map(move |order| [vec![first], order].concat())
    };
    if items.is_empty() {
        vec![Vec::new()]
    } else {
        items.iter().copied().flat_map(starting_with).collect()
    }
}

fn explains(schedule: &Schedule, order: &[usize], seen: &[Vec<String>], end: &str) -> bool {
    let mut map = BTreeMap::from([("1", "10"), ("2", "20")]);
    let all =
        |map: &BTreeMap<&str, &str>| text(map.iter().map(|(&k, &v)| Ok((k.into(), v.into()))));
    let sees_the_same = |&who: &usize| {
        let mut reads = Vec::new();
        for (_, step) in schedule.iter().filter(|(actor, _)| *actor == who) {
            match *step {
                Get(key) => reads.push(map[key].to_owned()),
                Put(key, value) => drop(map.insert(key, value)),
                Scan => reads.push(all(&map)),
                Commit | Abort => {}
            }
        }
        reads == seen[who]
    };
    order.iter().all(sees_the_same) && all(&map) == end
}

macro_rules! anomalies {
    ($($name:ident: $($who:literal $step:expr),+;)*) => {$(
        #[test]
        fn $name() {
            check(&[$(($who, $step)),+]);
        }
    )*};
}

anomalies! {
    g0_write_cycles:
        0 Put("1", "11"), 1 Put("1", "12"), 1 Put("2", "22"), 0 Put("2", "21"), 0 Commit, 1 Commit;
    g1a_aborted_reads:
        0 Put("1", "101"), 1 Scan, 0 Abort, 1 Scan, 1 Commit, 2 Get("1"), 2 Commit;
    g1b_intermediate_reads:
        0 Put("1", "101"), 1 Get("1"), 0 Put("1", "11"), 0 Commit, 1 Get("1"), 1 Commit;
    g1c_circular_information_flow:
        0 Put("1", "11"), 1 Put("2", "22"), 0 Get("2"), 1 Get("1"), 0 Commit, 1 Commit;
    otv_observed_transaction_vanishes:
        0 Put("1", "11"), 0 Put("2", "19"), 1 Put("1", "12"), 0 Commit, 2 Get("1"),
        1 Put("2", "18"), 2 Get("2"), 1 Commit, 2 Get("2"), 2 Get("1"), 2 Commit;
    pmp_predicate_many_preceders:
        0 Scan, 1 Put("3", "30"), 1 Commit, 0 Scan, 0 Commit;
    p4_lost_update:
        0 Get("1"), 1 Get("1"), 0 Put("1", "11"), 1 Put("1", "12"), 0 Commit, 1 Commit;
    g_single_read_skew:
        0 Get("1"), 1 Get("1"), 1 Get("2"), 1 Put("1", "12"), 1 Put("2", "18"), 1 Commit,
        0 Get("2"), 0 Commit;
    g2_item_write_skew:
        0 Get("1"), 0 Get("2"), 1 Get("1"), 1 Get("2"), 0 Put("1", "11"), 1 Put("2", "21"),
        0 Commit, 1 Commit;
    g2_anti_dependency_cycles:
        0 Scan, 1 Scan, 0 Put("3", "30"), 1 Put("4", "42"), 0 Commit, 1 Commit;
    g2_with_a_reader:
        0 Scan, 1 Get("2"), 1 Put("2", "25"), 1 Commit, 2 Scan, 2 Commit, 0 Put("1", "0"), 0 Commit;
}

#[test]
fn the_check_tells_write_skew_from_a_serial_run() {
    let schedule = [(0, Get("2")), (1, Get("1")), (0, Put("1", "11")), (1, Put("2", "21"))];
    let is_serial = |first: &str| {
        let seen = [vec!["20".into()], vec![first.into()]];
        orders(&[0, 1]).iter().any(|order| explains(&schedule, order, &seen, "1=11 2=21"))
    };
    assert!(is_serial("11") && !is_serial("10"));
}
