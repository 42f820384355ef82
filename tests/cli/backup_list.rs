//! `backup list` says what a place holds.

use std::fs;

use crate::support::Sandbox;

/// Three backups, of which the first is from before a rotation from `key` to `new`.
fn three_backups() -> Sandbox {
    let sandbox = Sandbox::with_store("");
    for command in ["put a 1", "backup --to copies", "rotate-key --new-key-file new"] {
        sandbox.local().run(command).ok();
    }
    for command in ["backup --to copies", "put b 2", "backup --to copies"] {
        sandbox.store("--dir store --key-file new").run(command).ok();
    }
    sandbox
}

fn states(list: &[u8]) -> Vec<&str> {
    str::from_utf8(list).unwrap().lines().map(|line| line.split('\t').nth(1).unwrap()).collect()
}

#[test]
fn a_key_adds_the_heartbeat_that_verify_backup_prints() {
    let sandbox = three_backups();
    let keyless = sandbox.run("backup list --to copies").ok();
    assert_eq!(states(keyless.as_bytes()), ["finished"; 3]);
    assert!(keyless.starts_with("1\t") && keyless.lines().all(|line| line.ends_with("\t-")));

    let list = "backup list --from copies --key-file new";
    assert_eq!(states(&sandbox.run(list).bytes()), ["other-key", "finished", "finished"]);
    let listed = sandbox.run(&format!("{list} --json")).json_lines().pop().unwrap();
    let verified = sandbox.run("verify-backup --from copies --key-file new --json").json();
    for field in ["number", "bytes", "heartbeat"] {
        assert!(listed[field] == verified[field] && !listed[field].is_null(), "{field}");
    }
}

#[test]
fn an_unfinished_backup_is_no_alarm_but_a_damaged_one_is() {
    let sandbox = three_backups();
    let files = sandbox.files("copies");
    sandbox.write("copies/000003.backup", &files["000003.backup"][..30]);
    let list = || sandbox.run("backup list --to copies");
    assert_eq!(states(&list().bytes()), ["finished", "finished", "unfinished"]);

    for table in files.keys().filter(|name| name.ends_with(".table")) {
        fs::remove_file(sandbox.path("copies").join(table)).unwrap();
    }
    assert_eq!(states(&list().0.stdout), ["damaged", "damaged", "unfinished"]);
    list().fails(3, "damaged");
}

#[test]
fn a_place_without_backups_is_named() {
    let sandbox = Sandbox::with_store("");
    fs::create_dir(sandbox.path("empty")).unwrap();
    let empty = sandbox.run("backup list --to empty");
    assert_eq!((empty.stderr().as_str(), empty.ok().as_str()), ("empty holds no backup.\n", ""));
    sandbox.run("backup list --to store").fails(2, "holds a store");
    sandbox.run("backup --to empty list --to empty").fails(2, "after `list`");
    sandbox.run("backup list --to missing").fails(6, "missing");
}
