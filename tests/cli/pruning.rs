//! `backup prune` removes old backups, and harms none that it keeps.

use std::fs::File;
use std::thread;

use crate::support::{Run, S3, Sandbox, has};

fn prunes(sandbox: &Sandbox, place: &str) {
    sandbox.run("keygen key").ok();
    sandbox.local().run("init").ok();
    for value in 1..=4 {
        sandbox.local().run(&format!("put k {value}")).ok();
        sandbox.local().run("compact").ok();
        sandbox.local().run(&format!("backup --to {place}")).ok();
    }
    let prune = |more: &str| sandbox.run(&format!("backup prune --to {place} {more}"));
    assert!(prune("").ok().contains("Kept the backups [1, 2, 3, 4]"));
    let unverified = prune("--keep 3");
    assert!(unverified.stderr().contains("not verified"));
    assert!(unverified.ok().contains("Removed the backups [1], and unused tables: 1"));
    let verified = prune("--keep 1 --key-file key");
    assert_eq!(verified.stderr(), "");
    assert!(verified.ok().contains("Kept the backups [4]"));
    sandbox.run(&format!("restore --from {place} --dir copy --key-file key")).ok();
    assert_eq!(sandbox.run("get k --dir copy --key-file key").ok(), "4\n");
}

#[test]
fn a_directory_is_pruned_unless_a_backup_holds_it() {
    let sandbox = Sandbox::new();
    prunes(&sandbox, "backups");
    sandbox.run("backup prune --to store").fails(2, "holds a store");
    sandbox.run("backup prune --to nowhere").fails(6, "nowhere");
    sandbox.run("backup prune --to backups --keep 0").fails(2, "--keep");
    sandbox.run("backup --keep 1 prune --to backups").fails(2, "after `prune`");
    sandbox.local().run("backup").fails(2, "--to");

    let lock = File::open(sandbox.path("backups")).unwrap();
    lock.lock().unwrap();
    sandbox.run("backup prune --to backups").fails(6, "in use");
}

#[test]
fn a_bucket_is_pruned() {
    let Some(s3) = has("weed").then(S3::start) else { return };
    let sandbox = Sandbox::new().reaching(&s3);
    prunes(&sandbox, "s3://bucket/backups");

    // A backup and a pruning that run side by side raise no alarm.
    let ends_well = |run: Run| match run.0.status.success() {
        true => run.ok(),
        false => run.fails(6, "prun"),
    };
    let verify = || sandbox.run("verify-backup --from s3://bucket/backups --key-file key");
    let mut late_removals = 0;
    for _ in 0..10 {
        sandbox.local().run("compact --rekey").ok();
        thread::scope(|scope| {
            scope
                .spawn(|| ends_well(sandbox.run("backup prune --to s3://bucket/backups --keep 1")));
            ends_well(sandbox.local().run("backup --to s3://bucket/backups"));
        });
        // A removal that is under way for the whole length of a backup cannot be called back. That
        // is rare, it shows, and the next backup mends it.
        let verified = verify();
        if !verified.0.status.success() {
            verified.fails(3, "the file is missing");
            late_removals += 1;
            sandbox.local().run("backup --to s3://bucket/backups").ok();
            verify().ok();
        }
    }
    assert!(late_removals <= 1, "{late_removals} backups have lost a table");
}
