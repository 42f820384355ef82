//! Each kind of failure has its own exit status, and a refused command changes nothing.

use std::{fs, io};

use crate::support::{LOCAL, Sandbox};

const COMMANDS: [&str; 11] = [
    "get k",
    "put k v",
    "delete k",
    "scan",
    "import -",
    "export",
    "heartbeat",
    "verify",
    "compact",
    "stats",
    "keyspace list",
];

#[test]
fn bad_usage_is_2() {
    let sandbox = Sandbox::with_store("");
    for (arguments, words) in [
        ("frobnicate", "frobnicate"),
        ("get k", "--dir"),
        ("get k --dir store", "--key-file"),
        ("get k --dir store --key-file missing", "missing"),
        ("get k --endpoint nonsense", "http://"),
        (LOCAL, "need a command"),
    ] {
        sandbox.run(arguments).fails(2, words);
    }
    for (arguments, words) in [
        ("put k", "VALUE"),
        ("get k --expect nonsense", "heartbeat"),
        ("get k --memory-budget lots", "MiB"),
        ("get k --host-memory-size 1G", "--host-memory FILE"),
        ("get k --endpoint nonsense", "the server's"),
        ("init --suite rot13", "tweezer"),
        ("serve --listen 127.0.0.1:0", "--insecure-no-tls"),
    ] {
        sandbox.local().run(arguments).fails(2, words);
    }
}

#[test]
fn tampering_is_3() {
    let sandbox = Sandbox::with_store("");
    sandbox.local().feed("put k --value-file -", "v".repeat(10_000)).ok();
    let mut files = sandbox.files("store").into_iter();
    let (name, mut table) = files.find(|(name, _)| name.ends_with(".sst")).unwrap();
    table[5000] ^= 1;
    sandbox.write(&format!("store/{name}"), table);

    for command in ["get k", "scan", "export", "verify"] {
        sandbox.local().run(command).fails(3, &name);
    }
    let server = sandbox.serve(LOCAL);
    for command in ["get k", "scan", "export", "verify"] {
        sandbox.remote(&server).run(command).fails(3, &name);
    }
}

#[test]
fn an_old_copy_and_a_fork_are_4() {
    let sandbox = Sandbox::with_store("");
    sandbox.local().run("put k old").ok();
    sandbox.copy("store", "old");
    sandbox.copy("store", "fork");
    sandbox.local().run("put k new").ok();
    let heartbeat = sandbox.local().run("heartbeat").ok();
    for _ in 0..3 {
        sandbox.run("put k forked --dir fork --key-file key").ok();
    }

    for copy in ["old", "fork"] {
        let options = format!("--dir {copy} --key-file key");
        let before = sandbox.files(copy);
        for command in COMMANDS {
            sandbox.run(&format!("{command} {options} --expect {heartbeat}")).fails(4, "");
        }
        assert!(sandbox.files(copy) == before);

        let server = sandbox.serve(&options);
        for command in COMMANDS {
            sandbox.remote(&server).run(&format!("{command} --expect {heartbeat}")).fails(4, "");
        }
    }
    let older = sandbox.run("heartbeat --dir old --key-file key").ok();
    let both = format!("--expect {heartbeat} get k --dir old --key-file key --expect={older}");
    sandbox.run(&both).fails(2, "given twice");
    assert_eq!(sandbox.local().run(&format!("get k --expect {heartbeat}")).ok(), "new\n");
}

#[test]
fn the_wrong_key_is_5() {
    let sandbox = Sandbox::with_store("");
    sandbox.run("keygen other").ok();
    let before = sandbox.files("store");
    for command in COMMANDS {
        sandbox.run(&format!("{command} --dir store --key-file other")).fails(5, "key");
    }
    assert!(sandbox.files("store") == before);
}

#[test]
fn anything_else_is_6() {
    let sandbox = Sandbox::with_store("");
    let key = fs::read(sandbox.path("key")).unwrap();
    sandbox.run("keygen key").fails(6, "key");
    assert_eq!(fs::read(sandbox.path("key")).unwrap(), key);

    sandbox.local().run("init").fails(6, "already");
    sandbox.run("put k v --dir missing --key-file key").fails(6, "missing");
    assert!(!sandbox.path("missing").exists());

    let _server = sandbox.serve(LOCAL);
    sandbox.local().run("put k v").fails(6, "in use");
}

#[test]
fn a_reader_that_has_left_changes_no_status() {
    let sandbox = Sandbox::with_store("");
    let server = sandbox.serve(LOCAL);
    for key in 0..20 {
        sandbox.remote(&server).run(&format!("put {key} value")).ok();
    }
    server.kill();
    sandbox.copy("store", "damaged");
    let logs = sandbox.files("store").into_iter().filter(|(name, _)| name.ends_with(".wal"));
    let (name, mut log) = logs.max_by_key(|(_, bytes)| bytes.len()).unwrap();
    let middle = log.len() / 2;
    log[middle] ^= 1;
    sandbox.write(&format!("damaged/{name}"), log);
    sandbox.run("keygen witnessed --witness file:missing").ok();

    for (arguments, status) in [
        ("salvage --dir damaged --key-file key --to saved", 3),
        ("verify --dir damaged --key-file key", 3),
        ("witness status --key-file witnessed --witness-timeout 0.1", 6),
        ("get missing --dir store --key-file key", 1),
        ("get --no-such-option", 2),
        ("get 1 --dir store --key-file key", 0),
        ("export --dir store --key-file key", 0),
        ("stats --dir store --key-file key", 0),
    ] {
        let (_, closed) = io::pipe().unwrap();
        let mut command = sandbox.command(arguments);
        command.stdout(closed.try_clone().unwrap()).stderr(closed);
        assert_eq!(command.status().unwrap().code(), Some(status), "{arguments}");
    }
    for arguments in ["export", "stats"] {
        let full = fs::File::create("/dev/full").unwrap();
        let output = sandbox.local().command(arguments).stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(6));
    }
}
