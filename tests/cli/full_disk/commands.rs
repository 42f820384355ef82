//! Commands that open the store themselves.

use super::{FULL, Site};

fn records(count: usize) -> String {
    let line = |n| format!("{{\"key\":\"{n:05}\",\"value\":\"{}\"}}\n", "v".repeat(1000));
    (0..count).map(line).collect()
}

#[test]
fn commands_fail_on_a_full_disk_and_work_once_there_is_room() {
    let Some(site) = Site::without_store() else { return };
    let store = site.store();
    let records = records(4000);

    site.leave_free(0);
    site.sandbox.run("keygen disk/key").fails(6, "No space");
    store.run("init").fails(6, "No space");
    site.free_the_disk();
    site.sandbox.run("keygen disk/key").ok();
    store.run("init").ok();

    site.leave_free(3 << 20);
    store.feed("import -", &records).fails(6, FULL);
    let partial = store.run("export").ok();
    assert!(!partial.is_empty() && records.starts_with(&partial));
    site.free_the_disk();
    store.feed("import -", &records).ok();
    store.run("verify").ok();
    assert!(store.run("export").ok() == records);
}

#[test]
fn a_store_whose_disk_filled_while_it_was_closed_does_all_but_take_data() {
    let Some(site) = Site::new() else { return };
    let store = site.store();
    let records = records(4000);
    store.run("keyspace create spare").ok();
    store.feed("import -", &records).ok();
    store.run("put gone soon").ok();
    site.sandbox.run("keygen new-key").ok();

    site.leave_free(0);
    store.run("put lost write").fails(6, FULL);
    store.run("keyspace create lost").fails(6, FULL);
    for command in ["delete gone", "keyspace drop spare", "heartbeat", "stats", "verify"] {
        store.run(command).ok();
    }
    store.run("backup --to elsewhere").ok();
    store.run("compact").ok();
    store.run("rotate-key --new-key-file new-key").ok();

    let restored = site.sandbox.store("--dir restored --key-file key");
    restored.run("restore --from elsewhere").ok();
    assert!(restored.run("export").ok() == records);
    let rotated = site.sandbox.store("--dir disk/store --key-file new-key");
    assert!(rotated.run("export").ok() == records);
    site.free_the_disk();
    rotated.run("put k v").ok();
}

#[test]
fn a_store_that_has_filled_its_disk_is_backed_up_and_comes_back_by_a_drop() {
    let Some(site) = Site::new() else { return };
    let store = site.store();
    site.leave_free(24 << 20);
    store.run("keyspace create big").ok();
    store.feed("import - --keyspace big", records(30_000)).fails(6, FULL);
    let kept = store.run("export --keyspace big").ok();

    store.run("backup --to elsewhere").ok();
    let restored = site.sandbox.store("--dir restored --key-file key");
    restored.run("restore --from elsewhere").ok();
    assert!(restored.run("export --keyspace big").ok() == kept);

    store.run("keyspace drop big").ok();
    store.run("compact").ok();
    store.feed("import -", records(4000)).ok();
}
