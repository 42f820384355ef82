//! A member takes another's snapshot, over any old directory, and ends with all of it or none.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use lsm::backup::Export;
use lsm::storage::{AppendFile, ReadFile, Storage};
use lsm::witness::Witnesses;
use lsm::{Db, ErrorKind, Heartbeat, Import, KeyFile, Options, RootKey};
use simulator::{Disk, Fault, Files, MARKER, Network, Platform, Process, Scheduler};

use crate::machine::root_key;
use crate::{audit, seeds};

const CHUNK: usize = 500;
const RAFT_LOG: &str = "000001.raft";

type Entries = Vec<(Vec<u8>, Vec<u8>)>;

/// What the directory holds when the import begins.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Old {
    Nothing,
    /// A member's store that stays open, and is written to, until the switch.
    Open,
    Unflagged,
    /// A copy of the source that has gone on by itself, through more epochs.
    Fork,
    NoManifest,
    DamagedManifest,
    InventedNames,
}

const OLD: [Old; 7] = [
    Old::Nothing,
    Old::Open,
    Old::Unflagged,
    Old::Fork,
    Old::NoManifest,
    Old::DamagedManifest,
    Old::InventedNames,
];

/// The member that gives the snapshot.
struct Source {
    seed: u64,
    db: Db,
    /// Its files and its heartbeat from before it became a member.
    early_files: Files,
    early_heartbeat: Heartbeat,
}

fn key() -> KeyFile {
    KeyFile::from(&root_key())
}

fn options() -> Options {
    Options::default().manual_background().memory_budget(8 << 20).memtable_size(16 << 10)
}

fn open(disk: &Disk) -> lsm::Result<Db> {
    Db::open_in(Arc::new(disk.clone()), key(), options().member())
}

fn import_into(disk: &Disk) -> Import {
    Import::new(Arc::new(disk.clone()), &key())
}

/// Writes a table of keys that start with `prefix`.
fn add_table(db: &Db, prefix: &str) {
    (0..12).for_each(|at| _ = db.put(format!("data/{prefix}{at}"), MARKER.repeat(5)).unwrap());
    db.flush().unwrap();
}

fn entries(db: &Db) -> Entries {
    db.prefix("data/").map(Result::unwrap).collect()
}

/// What the next process finds, which must leave no file that its store does not need.
fn reopen(disk: &Disk) -> Result<Entries, ErrorKind> {
    let db = open(disk).map_err(|error| audit::error(&error))?;
    assert_tidy(disk, &db);
    Ok(entries(&db))
}

fn assert_tidy(disk: &Disk, db: &Db) {
    let files = disk.files();
    assert_eq!(files[RAFT_LOG], b"entries");
    assert_eq!(files.len() as u64, db.verify().unwrap().files + 1, "{:?}", files.keys());
}

fn tables(disk: &Disk) -> Vec<String> {
    disk.files().into_keys().filter(|name| name.ends_with(".sst")).collect()
}

/// Sends the wanted piece, if there is one.
fn send(import: &mut Import, export: &Export) -> lsm::Result<bool> {
    let Some((file, offset)) = import.wanted() else { return Ok(false) };
    let mut bytes = export.read(&file, offset).unwrap();
    bytes.truncate(CHUNK);
    import.write(&file, offset, &bytes).map(|()| true)
}

fn send_all(import: &mut Import, export: &Export) {
    while send(import, export).unwrap() {}
}

/// Imports `export`. The `old` store works beside that, whatever fails, and then closes.
fn run(import: &mut Import, export: &Export, old: &mut Option<Db>) -> lsm::Result<Db> {
    import.offer(export.catalog())?;
    let mut is_first = true;
    while send(import, export)? {
        if let Some(old) = old.as_ref().filter(|_| std::mem::take(&mut is_first)) {
            let _ = old.put("busy", "").and_then(|_| old.compact());
        }
    }
    *old = None;
    import.switch(options())
}

impl Source {
    fn new(seed: u64) -> Self {
        let disk = Disk::new(Platform::Posix, seed, Files::new());
        let db = Db::create_in(Arc::new(disk.clone()), key(), options()).unwrap();
        ["a", "b", "c"].into_iter().for_each(|prefix| add_table(&db, prefix));
        let early_heartbeat = db.heartbeat().unwrap();
        db.close().unwrap();
        let early_files = disk.files();
        let db = open(&disk).unwrap();
        db.become_member().unwrap();
        Self { seed, db, early_files, early_heartbeat }
    }

    fn disk(&self, mut files: Files, seed: u64) -> Disk {
        files.insert(RAFT_LOG.into(), b"entries".into());
        Disk::new(self.platform(), seed, files)
    }

    fn platform(&self) -> Platform {
        [Platform::Posix, Platform::Gramine][self.seed as usize % 2]
    }

    fn old_files(&self, old: Old) -> Files {
        let disk = self.disk(self.early_files.clone(), 0);
        for epoch in 0..if old == Old::Fork { 5 } else { 1 } {
            let db = open(&disk).unwrap();
            if old != Old::Unflagged {
                db.become_member().unwrap();
            }
            db.put("data/old", [epoch]).unwrap();
        }
        let mut files = disk.files();
        let manifest = files.keys().find(|name| name.ends_with(".manifest")).unwrap().clone();
        match old {
            Old::Nothing => files.clear(),
            Old::NoManifest => drop(files.remove(&manifest)),
            Old::DamagedManifest => files.get_mut(&manifest).unwrap()[200] ^= 1,
            Old::InventedNames => {
                for epoch in [77, u64::MAX] {
                    for kind in ["manifest", "wal", "sst", "importing"] {
                        files.insert(format!("{epoch:06}-000000.{kind}"), vec![1; 300]);
                    }
                }
                // Gramine may undo any removal, and no store opens beside a log newer than its own.
                if self.platform() == Platform::Gramine {
                    files.remove(&format!("{}-000000.wal", u64::MAX));
                }
            }
            Old::Open | Old::Unflagged | Old::Fork => {}
        }
        files
    }

    fn assert_copied_to(&self, db: &Db) {
        assert_eq!(entries(db), entries(&self.db));
        assert_eq!(db.stats().sequence, self.db.stats().sequence);
        assert!(db.is_member());
        assert_eq!(db.cluster_secret().expose(), self.db.cluster_secret().expose());
        db.check_heartbeat(&self.early_heartbeat).unwrap();
        db.check_heartbeat(&self.db.heartbeat().unwrap()).unwrap();
    }
}

/// An import over one kind of old directory, which a fault may have stopped.
struct Attempt<'a> {
    source: &'a Source,
    export: &'a Export,
    disk: Disk,
    import: Import,
    old: Option<Db>,
    /// What an open of the old directory gives.
    before: &'a Result<Entries, ErrorKind>,
    outcome: lsm::Result<Db>,
}

/// Runs an import over each kind of old directory, with `fault` at each call to the disk, and has
/// `check` go on from there.
fn sweep(fault: Fault, check: fn(Attempt<'_>)) {
    seeds::each(seeds::setting("SIM_SWEEPS").unwrap_or(2), move |seed| {
        let source = &Source::new(seed);
        let export = &source.db.export().unwrap();
        for kind in OLD {
            let files = source.old_files(kind);
            let before = &reopen(&source.disk(files.clone(), 0));
            seeds::at_every_step(15, |step| {
                let disk = source.disk(files.clone(), seed << 32 | u64::from(step));
                let mut old = (kind == Old::Open).then(|| open(&disk).unwrap());
                let mut import = import_into(&disk);
                disk.plan(fault, step.into());
                let outcome = run(&mut import, export, &mut old);
                let has_struck = disk.struck().is_some();
                if let Err(error) = &outcome {
                    use ErrorKind::{Io, OutOfSpace};
                    let is_accident = matches!(audit::error(error), Io | OutOfSpace);
                    // An invented log that could not be removed is rightly called tampering.
                    let is_excused = is_accident || kind == Old::InventedNames;
                    assert!(has_struck && is_excused, "{kind:?}, step {step}: {error}");
                }
                disk.mend();
                check(Attempt { source, export, disk, import, old, before, outcome });
                has_struck
            });
        }
    });
}

impl Attempt<'_> {
    /// Checks that `disk` holds the old store or the new one, and that a new import succeeds on it.
    fn assert_old_or_new(&self, disk: &Disk) {
        let found = reopen(&self.source.disk(disk.files(), 0));
        let is_absent = *self.before == Err(ErrorKind::NotAStore);
        let is_old = found == *self.before || (is_absent && found == Err(ErrorKind::Unfinished));
        let is_new = found == Ok(entries(&self.source.db));
        assert!(is_new || (is_old && self.outcome.is_err()), "{:?}", found.err());

        let db = run(&mut import_into(disk), self.export, &mut None).unwrap();
        self.source.assert_copied_to(&db);
        assert_tidy(disk, &db);
    }
}

/// Goes on after a fault with the same import.
fn finish(attempt: Attempt<'_>) {
    let Attempt { source, export, disk, mut import, old, outcome, .. } = attempt;
    let db = outcome.unwrap_or_else(|_| {
        send_all(&mut import, export);
        drop(old);
        // Only a failed offer needs another.
        import
            .switch(options())
            .or_else(|error| {
                assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
                run(&mut import, export, &mut None)
            })
            .unwrap()
    });
    drop(import);
    source.assert_copied_to(&db);
    assert_eq!(reopen(&disk.cut_power()), Ok(entries(&source.db)));
}

#[test]
fn a_crash_leaves_the_old_store_or_the_new() {
    sweep(Fault::Crash, |attempt| attempt.assert_old_or_new(&attempt.disk.cut_power()));
}

#[test]
fn an_import_that_is_given_up_after_a_fault_leaves_the_old_store_or_the_new() {
    sweep(Fault::WriteError, |mut attempt| {
        attempt.import = import_into(&attempt.disk);
        attempt.assert_old_or_new(&attempt.disk.kill());
    });
}

#[test]
fn an_import_goes_on_after_a_failed_write() {
    sweep(Fault::WriteError, finish);
}

#[test]
fn an_import_goes_on_after_a_failed_read() {
    sweep(Fault::ReadError, finish);
}

#[test]
fn an_import_goes_on_after_a_full_disk() {
    sweep(Fault::Full, finish);
}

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
    old.put("busy", "").unwrap_err();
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
fn a_dropped_import_leaves_the_directory_as_it_was() {
    let source = Source::new(0);
    let export = source.db.export().unwrap();
    for old in OLD.into_iter().filter(|&old| old != Old::InventedNames) {
        let disk = source.disk(source.old_files(old), 0);
        let before = disk.files();
        let mut import = import_into(&disk);
        import.offer(export.catalog()).unwrap();
        (0..4).for_each(|_| assert!(send(&mut import, &export).unwrap()));
        drop(import);
        assert!(disk.files() == before, "{old:?}");
    }
}

#[test]
fn a_table_with_an_edited_piece_starts_again_in_a_new_file() {
    let source = Source::new(0);
    let export = source.db.export().unwrap();
    let disk = source.disk(Files::new(), 0);
    let mut import = import_into(&disk);
    import.offer(export.catalog()).unwrap();
    let (file, _) = import.wanted().unwrap();
    let table = export.read(&file, 0).unwrap();

    let edited = (0..table.len()).step_by(7).map(|at| {
        let mut bytes = table.clone();
        bytes[at] ^= 1;
        (bytes, ErrorKind::Tampered)
    });
    let misshapen = [table[..10].to_vec(), [&table[..], &[0]].concat()];
    let mut names = Vec::new();
    for (bytes, kind) in edited.chain(misshapen.map(|it| (it, ErrorKind::InvalidInput))) {
        import.write(&file, 0, &bytes[..10]).unwrap();
        assert!(tables(&disk).iter().all(|name| !names.contains(name)));
        names.extend(tables(&disk));
        // A repeated piece, an early one and one of another file change nothing.
        for (file, offset) in [(&*file, 0), (&*file, 11), ("another", 10)] {
            import.write(file, offset, &bytes).unwrap();
        }
        assert_eq!(import.write(&file, 10, &bytes[10..]).unwrap_err().kind(), kind);
        assert_eq!(import.wanted(), Some((file.clone(), 0)));
        assert!(tables(&disk).is_empty());
    }
    assert_eq!(import.switch(options()).unwrap_err().kind(), ErrorKind::InvalidInput);
    send_all(&mut import, &export);
    source.assert_copied_to(&import.switch(options()).unwrap());
}

#[test]
fn only_an_authentic_catalog_of_a_member_is_taken() {
    let source = Source::new(0);
    let catalog = source.db.export().unwrap().catalog().to_vec();
    let disk = source.disk(Files::new(), 0);
    let refusal = |catalog: &[u8]| import_into(&disk).offer(catalog).unwrap_err().kind();
    assert_eq!(refusal(&catalog[1..]), ErrorKind::Tampered);
    let unflagged = open(&source.disk(source.early_files.clone(), 0)).unwrap();
    assert_eq!(refusal(unflagged.export().unwrap().catalog()), ErrorKind::InvalidInput);
    source.db.rotate_key(&RootKey::from_bytes([1; 32])).unwrap();
    assert_eq!(refusal(source.db.export().unwrap().catalog()), ErrorKind::WrongKey);
    assert_eq!(disk.changes(), 0);
}

#[test]
fn no_other_store_passes_for_the_new_one_at_the_switch() {
    let source = Source::new(0);
    let export = source.db.export().unwrap();
    let twin = source.disk(Files::new(), 0);
    run(&mut import_into(&twin), &export, &mut None).unwrap().close().unwrap();
    // Each of these satisfies every heartbeat that the snapshot does.
    for files in [source.early_files.clone(), source.old_files(Old::Fork), twin.files()] {
        let disk = source.disk(Files::new(), 0);
        let host = Swapping { disk: disk.clone(), files, locks: 0.into() };
        let mut import = Import::new(Arc::new(host), &key());
        let refused = run(&mut import, &export, &mut None).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Forked, "{refused}");
        source.assert_copied_to(&run(&mut import, &export, &mut None).unwrap());
    }
}

/// A host that puts `files` in place when the directory is locked for the second time, which is
/// after the switch has written its MANIFEST.
struct Swapping {
    disk: Disk,
    files: Files,
    locks: AtomicU32,
}

impl Storage for Swapping {
    fn lock(&self, shared: bool) -> io::Result<Box<dyn Send + Sync>> {
        if self.locks.fetch_add(1, Relaxed) == 1 {
            self.disk.replace(self.files.clone());
        }
        self.disk.lock(shared)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.disk.list()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn AppendFile>> {
        self.disk.create(name)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadFile>> {
        self.disk.open(name)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.disk.remove(name)
    }

    fn sync_names(&self) -> io::Result<()> {
        self.disk.sync_names()
    }
}

#[test]
fn a_store_that_fails_to_become_a_member_loses_nothing() {
    let source = Source::new(0);
    for fault in [Fault::Crash, Fault::WriteError, Fault::Full] {
        seeds::at_every_step(5, |step| {
            let disk = source.disk(source.early_files.clone(), step.into());
            let db = open(&disk).unwrap();
            db.put("data/last", "").and_then(|_| db.sync()).unwrap();
            let before = entries(&db);
            disk.plan(fault, step.into());
            let is_done = db.become_member().is_ok();
            let has_struck = disk.struck().is_some();
            disk.mend();
            let is_done = is_done || db.become_member().is_ok();
            assert!(is_done || fault != Fault::Full, "step {step}");
            let db = open(&disk.cut_power()).unwrap();
            assert!(entries(&db) == before && (db.is_member() || !is_done), "{fault:?} {step}");
            has_struck
        });
    }
}

#[test]
fn witnesses_and_membership_exclude_each_other() {
    let source = Source::new(0);
    let witnessed = key().with_witnesses(Witnesses::new(vec!["a".parse().unwrap()], 0).unwrap());
    let enroll = |old| {
        let disk = source.disk(source.old_files(old), 0);
        let process = Process::new(&disk, &Scheduler::new(0), u32::MAX);
        let options = options().member().connector(Network::new(0).connector(&process));
        Db::open_in(Arc::new(process), &witnessed, options.enroll(None))
    };
    assert_eq!(enroll(Old::Fork).unwrap_err().kind(), ErrorKind::InvalidInput);
    let db = enroll(Old::Unflagged).unwrap();
    assert_eq!(db.become_member().unwrap_err().kind(), ErrorKind::InvalidInput);
    assert!(!db.is_member());
}
