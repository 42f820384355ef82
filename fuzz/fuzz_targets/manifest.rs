//! The MANIFEST, as the host can change it and as only the root key's holder could.
#![no_main]

use lsm::{Db, Result};
use sealstone_fuzz::disk::Disk;
use sealstone_fuzz::edit::{Edits, repair_checksum};
use sealstone_fuzz::forge::write_log;
use sealstone_fuzz::input::Input;
use sealstone_fuzz::store::{Store, check_reads, open, options, root_key, scan_both_ways};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| sealstone_fuzz::run(bytes, &[raw, edited, sealed]));

/// Bytes made without the key are no store, under any file name, and a failed open writes nothing.
fn raw(mut input: Input<'_>) {
    let disk = Disk::default();
    let repair = input.flag();
    disk.write(&String::from_utf8_lossy(input.bytes()), input.0);
    let file = disk.write("000001-000002.manifest", input.0);
    if repair {
        repair_checksum(&mut file.bytes());
    }
    let files = disk.ending_in("").len();
    assert!(open(&disk, options()).is_err());
    assert_eq!(disk.ending_in("").len(), files);
}

/// With a heartbeat, a store whose MANIFEST was changed gives an error or all of its data.
fn edited(mut input: Input<'_>) {
    let edits = Edits::take(&mut input);
    let repair = input.flag();
    let read_only = input.flag();
    let store = Store::build(input);
    let (_, file) = store.disk.ending_in(".manifest").pop().unwrap();
    let original = file.bytes().clone();
    edits.apply(0, 1, &mut file.bytes());
    if repair {
        repair_checksum(&mut file.bytes());
    }
    let changed = *file.bytes() != original;
    let closed = store.disk.ending_in(".wal").is_empty();
    match open(&store.disk, options().read_only(read_only).expect(store.heartbeat.clone())) {
        Ok(db) => {
            assert!(!(changed && closed), "a change to a closed store went unseen");
            check_reads(&db, &store.model, &store.probes()).unwrap();
        }
        Err(error) => assert!(changed, "{error}"),
    }
}

/// Authentic records that say anything give an error, or only pairs that were once written.
fn sealed(mut input: Input<'_>) {
    let edits = Edits::take(&mut input);
    let read_only = input.flag();
    let store = Store::build(input);
    let (name, file) = store.disk.ending_in(".manifest").pop().unwrap();
    let bytes = file.bytes().clone();
    let key = root_key();
    let mut reader = hashchain::Reader::open(&*bytes, key.secret(), &name, None).unwrap();
    let mut records: Vec<_> =
        std::iter::from_fn(|| reader.next_record().unwrap().map(<[u8]>::to_vec)).collect();
    records.push(Vec::new());
    let parts = records.len();
    let mut changed = false;
    for (number, record) in records.iter_mut().enumerate() {
        changed |= edits.apply(number, parts, record);
    }
    write_log(&store.disk, &name, key.secret(), &records);

    let used = open(&store.disk, options().read_only(read_only)).and_then(|db| {
        if !changed {
            check_reads(&db, &store.model, &store.probes())?;
        }
        read(&db, &store)?;
        if read_only { Ok(()) } else { write(&db, &store) }
    });
    assert!(changed || used.is_ok(), "{used:?}");
}

fn read(db: &Db, store: &Store) -> Result<()> {
    std::hint::black_box(db.stats());
    let _ = db.check_heartbeat(&store.heartbeat);
    for key in store.probes() {
        assert!(db.get(&key)?.is_none_or(|value| store.history.contains(&(key, value))));
    }
    assert!(scan_both_ways(db)?.into_iter().all(|pair| store.history.contains(&pair)));
    db.verify().map(drop)
}

fn write(db: &Db, store: &Store) -> Result<()> {
    db.put("new", "value")?;
    assert_eq!(db.get("new")?.as_deref(), Some(&b"value"[..]));
    let heartbeat = db.heartbeat()?;
    db.wait_for_compaction()?;
    db.compact()?;
    db.close()?;
    open(&store.disk, options().read_only(true).expect(heartbeat)).map(drop)
}
