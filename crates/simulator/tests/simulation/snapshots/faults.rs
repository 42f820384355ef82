//! A fault at every call of an import.

use lsm::backup::Export;
use lsm::{Db, ErrorKind, Import};
use simulator::{Disk, Fault};

use super::{
    Entries, OLD, Old, Source, assert_tidy, entries, import_into, open, options, reopen, run,
    send_all,
};
use crate::{audit, seeds};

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
