//! A backup's catalog, as its place or a server can change it and as only the key's holder could.
#![no_main]

use std::sync::Arc;

use lsm::backup::{Backups, Restore};
use lsm::{Db, Result};
use sealstone_fuzz::disk::Disk;
use sealstone_fuzz::edit::{Edits, repair_checksum};
use sealstone_fuzz::forge::write_log;
use sealstone_fuzz::input::Input;
use sealstone_fuzz::store::{Store, check_reads, open, options, root_key, scan_both_ways};
use xxhash_rust::xxh3::xxh3_64;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| sealstone_fuzz::run(bytes, &[raw, edited, sealed]));

const CATALOG: &str = "000001.backup";

fn backups(place: &Disk) -> Backups {
    Backups::new(Arc::new(place.clone()))
}

fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    [bytes, &xxh3_64(bytes).to_le_bytes()].concat()
}

/// Backs `store` up. Returns the backup's storage, and the plaintext lines and the log of its catalog.
fn back_up(store: &Store) -> (Disk, Vec<u8>, Vec<u8>) {
    let place = Disk::default();
    let db = open(&store.disk, options().read_only(true)).unwrap();
    db.back_up(&backups(&place), |_| {}).unwrap();
    let catalog = place.ending_in(CATALOG).pop().unwrap().1.bytes().clone();
    let lines_len = catalog.windows(2).position(|pair| pair == b"\n\n").unwrap() + 2;
    (place, catalog[..lines_len].to_vec(), catalog[lines_len..catalog.len() - 8].to_vec())
}

fn restore(place: &Disk, target: &Disk) -> Result<Db> {
    let target = Arc::new(target.clone());
    backups(place).restore(target, &root_key(), options(), Restore::default(), |_| {})
}

/// A catalog made without the key restores nothing, and has only tables and itself written.
fn raw(mut input: Input<'_>) {
    let lines = format!("sealstone-backup 1 {0}\n{0}.table 100\n\n", "ab".repeat(16));
    let is_summed = input.flag();
    let mut catalog = Vec::new();
    if input.flag() {
        catalog.extend(lines.as_bytes());
        Edits::take(&mut input).apply(0, 1, &mut catalog);
    }
    catalog.extend(input.0);
    let catalog = if is_summed { with_checksum(&catalog) } else { catalog };

    let place = Disk::default();
    let target = Disk::default();
    let read = |_: &str, offset| Ok::<_, lsm::Error>(vec![0; if offset < 200 { 100 } else { 0 }]);
    let _ = backups(&place).add(&catalog, None, read, |_| {});
    for (name, _) in place.ending_in("") {
        let id = name.strip_suffix(".table").unwrap_or("?");
        assert!(name == CATALOG || id.bytes().all(|byte| byte.is_ascii_hexdigit()));
    }
    place.write(CATALOG, &catalog);
    backups(&place).prune(1).unwrap();
    assert!(backups(&place).verify(None, &root_key(), |_| {}).is_err());
    assert!(restore(&place, &target).is_err() && target.ending_in("").is_empty());
}

/// Any change is refused before anything is written, and does not harm the next backup.
fn edited(mut input: Input<'_>) {
    let edits = Edits::take(&mut input);
    let repair = input.flag();
    let store = Store::build(input);
    let (place, mut lines, mut log) = back_up(&store);
    let original = [&lines[..], &log].concat();
    edits.apply(0, 2, &mut lines);
    edits.apply(1, 2, &mut log);
    if repair {
        repair_checksum(&mut log);
    }
    let catalog = [lines, log].concat();
    let target = Disk::default();
    place.write(CATALOG, &with_checksum(&catalog));

    let changed = catalog != original;
    assert_eq!(backups(&place).verify(None, &root_key(), |_| {}).is_err(), changed);
    match restore(&place, &target) {
        Ok(db) if !changed => check_reads(&db, &store.model, &store.probes()).unwrap(),
        Ok(_) => panic!("a change to a catalog went unseen"),
        Err(error) => assert!(changed && target.ending_in("").is_empty(), "{error}"),
    }
    let db = open(&store.disk, options().read_only(true)).unwrap();
    match db.back_up(&backups(&place).keeping(1), |_| {}) {
        Ok(_) => {
            let db = restore(&place, &Disk::default()).unwrap();
            check_reads(&db, &store.model, &store.probes()).unwrap();
        }
        Err(error) => assert!(changed && error.to_string().contains("another store"), "{error}"),
    }
}

/// An authentic state that says anything gives an error, or only pairs that were once written.
fn sealed(mut input: Input<'_>) {
    let edits = Edits::take(&mut input);
    let store = Store::build(input);
    let key = root_key();
    let (place, lines, log) = back_up(&store);
    let lines = String::from_utf8(lines).unwrap();
    let mut reader = hashchain::Reader::open(&*log, key.secret(), &lines, None).unwrap();
    let mut state = reader.next_record().unwrap().unwrap().to_vec();
    let changed = edits.apply(0, 1, &mut state);

    // The lines take the place of the log's name.
    let scratch = Disk::default();
    write_log(&scratch, &lines, key.secret(), &[state]);
    let log = scratch.ending_in("").pop().unwrap().1.bytes().clone();
    place.write(CATALOG, &with_checksum(&[lines.as_bytes(), &log].concat()));

    let verified = backups(&place).verify(None, &key, |_| {});
    match restore(&place, &Disk::default()).and_then(|db| scan_both_ways(&db)) {
        Ok(pairs) if !changed => assert!(verified.is_ok() && pairs == store.model),
        Ok(pairs) => assert!(pairs.into_iter().all(|pair| store.history.contains(&pair))),
        Err(error) => assert!(changed, "{error}"),
    }
}
