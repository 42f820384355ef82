//! Commands that are killed at each call that changes a file, and are then run again.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::support::{BINARY, LOCAL, Run, Sandbox, has, program};

/// The system calls that change a file. A question mark tells `strace` that some processors lack the call.
const CALLS: [&str; 7] = [
    "write",
    "pwrite64",
    "fsync",
    "fdatasync",
    "?rename,?renameat,renameat2",
    "?unlink,unlinkat",
    "?mkdir,mkdirat",
];

/// Kills `command` at each of its main thread's calls, in a new sandbox each time, and has `check` look
/// at what is left.
fn killed_at_every_call(prepare: fn() -> Sandbox, command: &str, check: impl Fn(&Sandbox)) {
    if !has("strace") {
        return;
    }
    let mut kills = 0;
    for calls in CALLS {
        for nth in 1.. {
            let sandbox = prepare();
            let mut strace = program("strace");
            strace.current_dir(sandbox.path("")).args(["-o", "/dev/null", "-e"]);
            strace.arg(format!("inject={calls}:signal=KILL:when={nth}"));
            let run = Run::of(strace.arg(BINARY).args(command.split(' ')), b"");
            if run.0.status.signal().is_none() {
                run.ok();
                break;
            }
            kills += 1;
            check(&sandbox);
        }
    }
    assert!(kills > 3, "only {kills} kills");
}

fn names(sandbox: &Sandbox, dir: &str) -> String {
    let entries = fs::read_dir(sandbox.path(dir)).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names.join(" ")
}

fn store() -> Sandbox {
    let sandbox = Sandbox::with_store("");
    sandbox.local().run("put k v").ok();
    sandbox
}

/// Makes a store under a witness, and a key file `new` that names no witness.
fn witnessed_store() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("trusted")).unwrap();
    sandbox.run("keygen key --witness file:trusted").ok();
    sandbox.run("keygen new").ok();
    sandbox.local().run("init").ok();
    sandbox.local().run("put k v").ok();
    sandbox
}

#[test]
fn a_key_file_is_whole_or_absent_and_no_draft_outlives_the_next_run() {
    killed_at_every_call(Sandbox::new, "keygen key", |sandbox| {
        match sandbox.path("key").exists() {
            true => sandbox.run("keygen key").fails(6, "never overwritten"),
            false => sandbox.run("keygen key").ok(),
        };
        lsm::KeyFile::load(sandbox.path("key")).unwrap();
        assert_eq!(names(sandbox, ""), "key");
    });
}

#[test]
fn of_keygens_that_race_just_one_wins() {
    let sandbox = Sandbox::new();
    let start = |_| sandbox.command("keygen key").stderr(Stdio::null()).spawn().unwrap();
    let racers: Vec<_> = (0..8).map(start).collect();
    let wins = racers.into_iter().map(|mut racer| racer.wait().unwrap().success());
    assert_eq!(wins.filter(|&has_won| has_won).count(), 1);
    assert_eq!(names(&sandbox, ""), "key");
}

#[test]
fn a_killed_rotation_is_finished_by_the_next() {
    let command = format!("rotate-key --new-key-file new {LOCAL}");
    for (prepare, left) in
        [(store as fn() -> _, "key new store"), (witnessed_store, "key new store trusted")]
    {
        killed_at_every_call(prepare, &command, |sandbox| {
            sandbox.run(&command).ok();
            assert_eq!(sandbox.run("get k --dir store --key-file new").ok(), "v\n");
            assert_eq!(names(sandbox, ""), left);
        });
    }
}

#[test]
fn a_killed_enrolment_is_finished_by_the_next() {
    let command = format!("witness set --new-key-file moved --witness file:trusted {LOCAL}");
    killed_at_every_call(witnessed_store, &command, |sandbox| {
        sandbox.run(&command).ok();
        assert_eq!(sandbox.run("get k --dir store --key-file moved").ok(), "v\n");
        assert_eq!(names(sandbox, ""), "key moved new store trusted");
    });
}

#[test]
fn an_empty_file_is_no_key_that_must_be_kept() {
    let sandbox = store();
    fs::create_dir(sandbox.path("trusted")).unwrap();
    ["fresh", "new", "moved"].iter().for_each(|name| sandbox.write(name, ""));
    sandbox.run("keygen fresh").ok();
    sandbox.local().run("rotate-key --new-key-file new").ok();
    let enrol = "witness set --new-key-file moved --witness file:trusted";
    sandbox.store("--dir store --key-file new").run(enrol).ok();
    assert_eq!(sandbox.run("get k --dir store --key-file moved").ok(), "v\n");

    sandbox.write("half", "sealstone-key 1\nsecret = 12");
    sandbox.run("keygen half").fails(6, "never overwritten");
}

#[test]
fn a_rotation_spares_a_key_file_that_is_named_like_a_draft() {
    let sandbox = witnessed_store();
    fs::rename(sandbox.path("key"), sandbox.path("new.new")).unwrap();
    let old = fs::read(sandbox.path("new.new")).unwrap();
    sandbox.run("rotate-key --dir store --key-file new.new --new-key-file new").ok();
    assert_eq!(fs::read(sandbox.path("new.new")).unwrap(), old);
}

#[test]
fn certificates_appear_all_together_or_not_at_all() {
    let finish = |sandbox: &Sandbox, command: &str, dir: &str| {
        match sandbox.path(dir).exists() {
            true => sandbox.run(command).fails(2, "never overwritten"),
            false => sandbox.run(command).ok(),
        };
    };
    let check_client = |sandbox: &Sandbox, dir: &str| {
        let files = sandbox.files(dir);
        assert!(files.len() == 3 && files.values().all(|bytes| !bytes.is_empty()));
    };
    killed_at_every_call(Sandbox::new, "ca init ca", |sandbox| {
        finish(sandbox, "ca init ca", "ca");
        check_client(sandbox, "ca/owner");
        sandbox.run("ca client ca app").ok();
        assert_eq!(names(sandbox, ""), "ca");
    });
    let with_ca = || {
        let sandbox = Sandbox::new();
        sandbox.run("ca init ca").ok();
        sandbox
    };
    killed_at_every_call(with_ca, "ca client ca app", |sandbox| {
        finish(sandbox, "ca client ca app", "ca/app");
        check_client(sandbox, "ca/app");
        assert!(!names(sandbox, "ca").contains("unfinished"));
    });
}

#[test]
fn a_draft_that_others_can_enter_gets_no_key() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path(".ca.unfinished")).unwrap();
    let open = std::os::unix::fs::PermissionsExt::from_mode(0o777);
    std::fs::set_permissions(sandbox.path(".ca.unfinished"), open).unwrap();
    sandbox.run("ca init ca").fails(6, "not yours alone");
    assert_eq!(names(&sandbox, ".ca.unfinished"), "");
}

#[test]
fn a_killed_salvage_or_restore_is_whole_or_says_that_it_did_not_finish() {
    let backed_up = || {
        let sandbox = store();
        sandbox.local().run("backup --to backups").ok();
        sandbox
    };
    let salvage = format!("salvage --to copy {LOCAL}");
    for command in [&salvage, "restore --from backups --dir copy --key-file key"] {
        killed_at_every_call(backed_up, command, |sandbox| {
            let copy = sandbox.store("--dir copy --key-file key");
            let verified = copy.run("verify");
            if !verified.0.status.success() {
                let is_begun = sandbox.path("copy").exists() && !sandbox.files("copy").is_empty();
                verified.fails(6, if is_begun { "did not finish" } else { "no store" });
                sandbox.run(command).ok();
            }
            assert_eq!(copy.run("get k").ok(), "v\n");
        });
    }
}

#[test]
fn a_killed_init_or_backup_is_finished_by_the_next() {
    let with_key = || {
        let sandbox = Sandbox::new();
        sandbox.run("keygen key").ok();
        sandbox
    };
    killed_at_every_call(with_key, &format!("init {LOCAL}"), |sandbox| {
        let verified = sandbox.local().run("verify");
        if !verified.0.status.success() {
            verified.fails(6, "no store");
            sandbox.local().run("init").ok();
        }
        sandbox.local().run("put k v").ok();
    });

    let backed_up = || {
        let sandbox = store();
        for command in ["backup --to backups", "compact --rekey"] {
            sandbox.local().run(command).ok();
        }
        sandbox
    };
    let command = format!("backup --to backups --keep 1 {LOCAL}");
    killed_at_every_call(backed_up, &command, |sandbox| {
        sandbox.run("verify-backup --from backups --key-file key").ok();
        sandbox.run(&command).ok();
        assert_eq!(sandbox.files("backups").len(), 2, "{}", names(sandbox, "backups"));
    });
}

#[test]
fn a_backup_that_did_not_finish_is_skipped_aloud() {
    let sandbox = store();
    sandbox.local().run("backup --to backups").ok();
    sandbox.local().run("put k newer").ok();
    sandbox.local().run("backup --to backups").ok();
    let heartbeat = sandbox.local().run("heartbeat").ok();
    let catalog = fs::read(sandbox.path("backups/000002.backup")).unwrap();
    let copy = sandbox.store("--dir copy --key-file key");
    for len in [0, catalog.len() / 2] {
        sandbox.write("backups/000002.backup", &catalog[..len]);
        for command in ["verify-backup --from backups", "restore --from backups --replace"] {
            let run = copy.run(command);
            assert!(run.stderr().contains("skipped backup 2"), "{}", run.stderr());
            assert!((run.stderr() + &run.ok()).to_lowercase().contains("backup 1"));
            copy.run(&format!("{command} --number 2")).fails(6, "did not finish");
        }
        assert_eq!(copy.run("get k").ok(), "v\n");
        copy.run(&format!("restore --from backups --replace --expect {heartbeat}")).fails(4, "");
    }
    fs::remove_file(sandbox.path("backups/000001.backup")).unwrap();
    copy.run("verify-backup --from backups").fails(6, "no backup in backups has finished");
}
