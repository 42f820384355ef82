//! `transact` and `compare_and_swap`.

use std::thread;

use lsm::Durability::{Buffered, Synced};
use lsm::{ErrorKind, Options, Swap, TransactionOptions};

use super::{store, text};
use crate::support::{Dir, kind};

fn number(value: Option<Vec<u8>>) -> u32 {
    value.map_or(0, |value| u32::from_be_bytes(value.try_into().unwrap()))
}

#[test]
fn no_increment_is_lost_among_all_ways_to_make_one() {
    let dir = Dir::new();
    let db = dir.create(Options::default().lock_timeout(std::time::Duration::from_secs(600)));
    let increment = |way: usize| {
        let durability = [Buffered, Synced][way % 2];
        if way < 4 {
            let options = TransactionOptions::default().pessimistic(way < 2).durability(durability);
            return db.transact_with(options, |tx| {
                tx.put("n", (number(tx.get("n")?) + 1).to_be_bytes())
            });
        }
        let mut seen = None;
        loop {
            let next = (number(seen.clone()) + 1).to_be_bytes();
            match db.compare_and_swap("n", seen.as_deref(), Some(&next), durability)? {
                Swap::Done(_) => return Ok(()),
                Swap::Refused(current) => seen = current,
            }
        }
    };
    thread::scope(|scope| {
        for way in 0..6 {
            scope.spawn(move || (0..500).try_for_each(|_| increment(way)).unwrap());
        }
    });
    assert_eq!(number(db.get("n").unwrap()), 3000);
}

#[test]
fn a_conflict_runs_the_closure_again_and_the_callers_error_does_not() {
    let (_dir, db) = store();
    let mut runs = 0;
    let contended = db.transact_with(TransactionOptions::default().max_attempts(3), |tx| {
        runs += 1;
        tx.get("1").and_then(|_| db.put("1", "rival")).and_then(|_| tx.put("2", "lost"))
    });
    assert_eq!((kind(contended), runs), (Some(ErrorKind::Conflict), 3));

    let refused = db.transact_with::<(), Box<dyn std::error::Error>>(Default::default(), |tx| {
        runs += 1;
        tx.put("2", "discarded")?;
        Err("overdrawn".into())
    });
    assert_eq!((refused.unwrap_err().to_string(), runs), ("overdrawn".into(), 4));
    assert_eq!(text(db.iter()), "1=rival 2=20");
}

#[test]
fn a_swap_tells_an_absent_key_from_an_empty_value() {
    let (_dir, db) = store();
    let swap = |expected, new| db.compare_and_swap("k", expected, new, Buffered).unwrap();
    assert_eq!(swap(Some(b""), None), Swap::Refused(None));
    assert!(matches!(swap(None, Some(b"")), Swap::Done(_)));
    assert_eq!(swap(None, None), Swap::Refused(Some(Vec::new())));
    assert!(matches!(swap(Some(b""), None), Swap::Done(_)));
    assert_eq!(db.get("k").unwrap(), None);
}
