//! Backups on a real, small file system that fills up.

use std::fs::File;
use std::io::{self, Read};

use crate::support::Sandbox;

#[test]
fn a_full_disk_is_freed_by_keeping_fewer_or_by_pruning() {
    let sandbox = Sandbox::with_store("");
    let Some(_disk) = sandbox.mount_disk("3500k") else { return };
    let store = sandbox.local();
    // Each backup takes a megabyte, so the disk has room for three.
    store.feed("put k --value-file -", vec![1; 1_000_000]).ok();
    let back_up = |keep: u32| {
        store.run("compact --rekey").ok();
        store.run(&format!("backup --to disk/backups --keep {keep}"))
    };
    (0..3).for_each(|_| drop(back_up(7).ok()));
    let before = sandbox.files("disk/backups");
    back_up(7).fails(6, "keep fewer");
    assert!(sandbox.files("disk/backups") == before, "the failed backup has left files");
    back_up(3).ok();

    let mut ballast = File::create(sandbox.path("disk/ballast")).unwrap();
    io::copy(&mut io::repeat(1).take(1 << 30), &mut ballast).unwrap_err();
    let pruned = sandbox.run("backup prune --to disk/backups --keep 1 --key-file key").ok();
    assert!(pruned.contains("Kept the backups [4]. Removed the backups [2, 3]"), "{pruned}");
    back_up(7).ok();
    sandbox.run("verify-backup --from disk/backups --key-file key --number 4").ok();
}
