//! The data commands mean the same on a directory and on a server.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use crate::support::{Sandbox, both_ways};

#[test]
fn put_get_delete_and_scan() {
    both_ways(|store| {
        for record in ["b/2 two", "a -1", "b/1 one", "c gone", "b/3 three"] {
            assert_eq!(store.run(&format!("put {record}")).ok(), "");
        }
        store.run("delete c").ok();
        store.run("delete never-there").ok();

        assert_eq!(store.run("get a").ok(), "-1\n");
        store.run("get c").fails(1, "not found");
        assert_eq!(store.run("scan").ok(), "a\t-1\nb/1\tone\nb/2\ttwo\nb/3\tthree\n");
        assert_eq!(
            store.run("scan --prefix b/ --reverse --limit 2").ok(),
            "b/3\tthree\nb/2\ttwo\n"
        );
        assert_eq!(store.run("scan --limit 0").ok(), "");
    });
}

#[test]
fn any_bytes_go_in_and_come_out() {
    both_ways(|store| {
        let value = b"\x1b[2J\n\\\xff\xc2\x9b\xc3\xa9";
        store.feed("put --hex ff00 --value-file -", value).ok();
        store.feed("put empty --value-file -", "").ok();

        assert_eq!(store.run("get --raw empty").ok(), "");
        assert_eq!(store.run("get --hex 0xFF00").ok(), format!("{}\n", hex::encode(value)));
        assert_eq!(
            store.run("scan").ok(),
            "empty\t\n\\xff\\x00\t\\x1b[2J\\n\\\\\\xff\\xc2\\x9bé\n"
        );
        store.run("get --hex f").fails(2, "hexadecimal");
    });
}

#[test]
fn the_largest_value_fits_and_a_larger_one_is_refused() {
    both_ways(|store| {
        let mut value = vec![0xff; lsm::MAX_VALUE_LEN];
        store.feed("put large --value-file -", &value).ok();
        assert!(store.run("get --raw large").bytes() == value);
        value.push(0);
        store.feed("put large --value-file -", &value).fails(2, "16.0 MiB");
        store.run(&format!("put {} v", "k".repeat(lsm::MAX_KEY_LEN + 1))).fails(2, "key");
    });
}

#[test]
fn keyspaces_are_separate() {
    both_ways(|store| {
        store.run("put k v --keyspace users").fails(2, "keyspace");
        store.run("keyspace create users").ok();
        store.run("put k inner --keyspace users").ok();
        store.run("put k outer").ok();
        assert_eq!(store.run("keyspace list").ok(), "default\nusers\n");
        assert_eq!(store.run("scan --keyspace users").ok(), "k\tinner\n");

        store.run("keyspace drop users").ok();
        store.run("get k --keyspace users").fails(2, "keyspace");
        store.run("keyspace create users").ok();
        store.run("get k --keyspace users").fails(1, "not found");
        assert_eq!(store.run("get k --keyspace default").ok(), "outer\n");
    });
}

#[test]
fn a_closed_pipe_ends_quietly_and_a_full_device_does_not() {
    both_ways(|store| {
        store.feed("put k --value-file -", "more than a pipe holds".repeat(50_000)).ok();
        for arguments in ["get k", "scan", "export"] {
            let mut command = store.command(arguments);
            let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
            child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
            let output = child.wait_with_output().unwrap();
            assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));

            let full = File::options().write(true).open("/dev/full").unwrap();
            assert_eq!(command.stdout(full).output().unwrap().status.code(), Some(6));
        }
    });
}

#[test]
fn reading_changes_no_file() {
    let sandbox = Sandbox::with_store("--suite tweezer --compression lz4");
    let store = sandbox.local();
    store.run("put k v").ok();
    let before = sandbox.files("store");
    for command in ["get k", "scan", "export", "heartbeat", "verify", "keyspace list"] {
        store.run(command).ok();
    }
    let stats = store.run("stats").ok();
    assert!(stats.contains(" tweezer\n") && stats.contains(" lz4\n"), "{stats}");
    assert!(sandbox.files("store") == before);
}

#[test]
fn values_are_kept_apart_from_the_size_that_was_last_given() {
    let sandbox = Sandbox::with_store("--separate-values 1KiB");
    let store = sandbox.local();
    let value = "v".repeat(1024);
    store.run(&format!("put k {value}")).ok();
    let stat = |stats: String, name: &str| {
        let mut lines = stats.lines().filter_map(|line| line.split_once(' '));
        lines.find(|(found, _)| *found == name).map(|(_, figure)| figure.trim().to_owned())
    };
    assert_eq!(stat(store.run("stats").ok(), "separate_values").unwrap(), "1024");
    assert_eq!(stat(store.run("stats").ok(), "value_files").unwrap(), "1");

    let server = sandbox.serve(&format!("{} --separate-values off", crate::support::LOCAL));
    let remote = sandbox.remote(&server);
    assert_eq!(stat(remote.run("stats").ok(), "separate_values").unwrap(), "off");
    remote.run("compact").ok();
    assert_eq!(stat(remote.run("stats").ok(), "value_files"), None);
    assert_eq!(remote.run("get k").ok(), value + "\n");
    sandbox.run("init --dir other --key-file key --separate-values some").fails(2, "or say `off`");
}
