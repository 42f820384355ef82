//! A transaction reads its own writes as a sorted map would.

use std::collections::BTreeMap;

use super::begin;
use crate::support::{Dir, tiny};

#[test]
fn a_transaction_matches_a_sorted_map() {
    let dir = Dir::new();
    let db = dir.create(tiny());
    let mut rng = fastrand::Rng::with_seed(1);
    let mut committed = BTreeMap::<Vec<u8>, Vec<u8>>::new();
    for _ in 0..500 {
        let tx = begin(&db, rng.bool());
        let mut map = committed.clone();
        for _ in 0..rng.usize(..24) {
            let mut keys = [(); 2].map(|()| vec![rng.u8(..12); rng.usize(..3)]);
            let key = keys[0].clone();
            let value = vec![rng.u8(..); rng.usize(..40)];
            keys.sort();
            let [start, end] = keys;
            match rng.usize(..12) {
                0..6 => {
                    tx.put(&key, &value).unwrap();
                    map.insert(key, value);
                }
                6 => {
                    tx.delete(&key).unwrap();
                    map.remove(&key);
                }
                7 => {
                    tx.delete_range(&start..&end).unwrap();
                    map.retain(|key, _| !(&start..&end).contains(&key));
                }
                8 => assert_eq!(tx.get(&key).unwrap().as_ref(), map.get(&key)),
                _ => {
                    let mut ours = tx.range(&start..=&end);
                    let mut theirs = map.range(start..=end);
                    loop {
                        let (found, expected) = match rng.bool() {
                            true => (ours.next(), theirs.next()),
                            false => (ours.next_back(), theirs.next_back()),
                        };
                        assert_eq!(
                            found.map(Result::unwrap),
                            expected.map(|(k, v)| (k.clone(), v.clone()))
                        );
                        if expected.is_none() {
                            break;
                        }
                    }
                }
            }
        }
        if rng.usize(..4) > 0 {
            tx.commit().unwrap();
            committed = map;
        }
        assert!(db.iter().map(Result::unwrap).eq(committed.clone()));
    }
}
