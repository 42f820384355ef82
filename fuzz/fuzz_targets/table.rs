//! Tables, as the host can change them and as only the key's holder could.
#![no_main]

use lsm::ErrorKind;
use sealstone_fuzz::edit::Edits;
use sealstone_fuzz::forge::table::{Forged, write_table_store};
use sealstone_fuzz::input::Input;
use sealstone_fuzz::store::{Store, check_reads, open, options, scan_both_ways};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| sealstone_fuzz::run(bytes, &[edited, sealed]));

/// No read is wrong, `verify` finds every change, and compaction launders none.
fn edited(mut input: Input<'_>) {
    let edits = Edits::take(&mut input);
    let compact = input.flag();
    let store = Store::build(input);
    let tables = store.disk.ending_in(".sst");
    let mut changed = false;
    for (number, (_, file)) in tables.iter().enumerate() {
        changed |= edits.apply(number, tables.len(), &mut file.bytes());
    }
    let reopen = |read_only| open(&store.disk, options().read_only(read_only)).unwrap();
    let check = |db| match check_reads(&db, &store.model, &store.probes()) {
        Ok(()) => {}
        Err(error) => assert!(changed && error.kind() == ErrorKind::Tampered, "{error}"),
    };
    check(reopen(true));
    // A killed store may hold tables that are obsolete, and so are not verified.
    let all_live = reopen(true).stats().levels.iter().map(|level| level.tables).sum::<u64>()
        == tables.len() as u64;
    match reopen(true).verify() {
        Ok(_) => assert!(!changed || !all_live, "a change went unseen"),
        Err(error) => assert!(changed && error.kind() == ErrorKind::Tampered, "{error}"),
    }
    if compact {
        assert!(reopen(false).compact().is_ok() || changed);
        check(reopen(true));
    }
}

/// Authentic units that say anything give an error, or answers that agree with each other.
fn sealed(mut input: Input<'_>) {
    let edits = Edits::take(&mut input);
    let compact = input.flag();
    let Forged { disk, model, probes, edited } = write_table_store(&edits, input);
    // A store that has found tampering fails every later read, so each way of reading opens it anew.
    let reopen = |read_only| open(&disk, options().read_only(read_only)).unwrap();
    if !edited {
        let db = reopen(true);
        check_reads(&db, &model, &probes).unwrap();
        db.verify().unwrap();
        return;
    }
    let found = reopen(true).multi_get(&probes);
    let scanned = scan_both_ways(&reopen(true));
    let verified = reopen(true).verify();
    let errors = [found.as_ref().err(), scanned.as_ref().err(), verified.as_ref().err()];
    assert!(errors.iter().flatten().all(|error| error.kind() == ErrorKind::Tampered));
    if let (Ok(found), Ok(scanned), Ok(_)) = (found, scanned, verified) {
        // An edited filter may hide a key from a get, but nothing may give it another value.
        for (key, value) in probes.iter().zip(found) {
            assert!(value.is_none() || value.as_ref() == scanned.get(key));
        }
    }
    if compact && reopen(false).compact().is_ok() {
        let _ = scan_both_ways(&reopen(true));
    }
}
