//! Imports that are overtaken, offered anew or given up.

use lsm::ErrorKind;
use simulator::{Disk, Fault, Files, Platform};

use super::{
    OLD, Old, Source, add_table, assert_tidy, entries, import_into, open, options, reopen, run,
    send, send_all, tables,
};

#[test]
fn the_old_store_moves_onto_new_files_beside_an_import() {
    let source = Source::new(0);
    let export = source.db.export().unwrap();
    let disk = source.disk(source.old_files(Old::Open), 0);
    let old = open(&disk).unwrap();
    let mut import = import_into(&disk);
    import.offer(export.catalog()).unwrap();
    send_all(&mut import, &export);
    assert_eq!(import.switch(options()).unwrap_err().kind(), ErrorKind::InUse);

    disk.plan(Fault::Full, 0);
    old.put("busy", "").and_then(|_| old.sync()).unwrap_err();
    disk.mend();
    old.put("busy", "").unwrap();
    old.compact().unwrap();
    old.close().unwrap();
    source.assert_copied_to(&import.switch(options()).unwrap());
}

#[test]
fn tables_that_an_open_of_the_old_store_has_removed_are_wanted_again() {
    let source = Source::new(0);
    let export = source.db.export().unwrap();
    let disk = source.disk(source.old_files(Old::Fork), 0);
    let mut import = import_into(&disk);
    import.offer(export.catalog()).unwrap();
    send_all(&mut import, &export);
    let before = reopen(&disk);

    assert_eq!(import.switch(options()).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(reopen(&source.disk(disk.files(), 0)), before);
    send_all(&mut import, &export);
    source.assert_copied_to(&import.switch(options()).unwrap());
}

#[test]
fn a_later_offer_from_another_member_keeps_the_tables_that_both_list() {
    let source = Source::new(0);
    let first = source.db.export().unwrap();
    let other = run(&mut import_into(&source.disk(Files::new(), 0)), &first, &mut None).unwrap();
    add_table(&other, "d");
    let second = other.export().unwrap();

    let disk = source.disk(Files::new(), 0);
    let mut import = import_into(&disk);
    import.offer(first.catalog()).unwrap();
    while tables(&disk).len() < 3 {
        send(&mut import, &first).unwrap();
    }
    let whole = &tables(&disk)[..2];
    import.offer(second.catalog()).unwrap();
    assert_eq!(tables(&disk), whole);
    send_all(&mut import, &second);
    assert_eq!((&tables(&disk)[..2], tables(&disk).len()), (whole, 4));

    other.rekey(|_| {}).unwrap();
    let third = other.export().unwrap();
    import.offer(third.catalog()).unwrap();
    assert!(tables(&disk).is_empty());
    send_all(&mut import, &third);
    let db = import.switch(options()).unwrap();
    assert_eq!(entries(&db), entries(&other));
    db.check_heartbeat(&source.early_heartbeat).unwrap();
    assert_tidy(&disk, &db);
}

#[test]
fn a_dropped_import_leaves_nothing_but_its_mark() {
    let source = Source::new(0);
    let export = source.db.export().unwrap();
    for old in OLD.into_iter().filter(|&old| old != Old::InventedNames) {
        let disk = source.disk(source.old_files(old), 0);
        let before = disk.files();
        let mut import = import_into(&disk);
        import.offer(export.catalog()).unwrap();
        (0..4).for_each(|_| assert!(send(&mut import, &export).unwrap()));
        drop(import);
        let mut after = disk.files();
        after.retain(|name, _| !name.ends_with(".importing"));
        assert!(after == before, "{old:?}");
    }
}

#[test]
fn a_power_cut_that_brings_back_a_dropped_imports_tables_shows_no_damage() {
    let source = Source::new(0);
    let export = source.db.export().unwrap();
    for seed in 0..16 {
        let disk = Disk::new(Platform::Gramine, seed, Files::new());
        let mut import = import_into(&disk);
        import.offer(export.catalog()).unwrap();
        send_all(&mut import, &export);
        drop(import);
        assert_eq!(reopen(&disk.cut_power()).err(), Some(ErrorKind::Unfinished));
    }
}
