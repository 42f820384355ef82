//! Backup, restore, key rotation and salvage.

use std::{fs, thread};

use crate::serve::certify;
use crate::support::{BINARY, LOCAL, Run, S3, Sandbox, Server, Workload, both_ways, has, program};

#[test]
fn backups_are_incremental_and_restore_elsewhere() {
    both_ways(|store| {
        let sandbox = store.sandbox;
        store.run("put k first").ok();
        assert!(store.run("backup --to backups").ok().starts_with("Backup 1"));
        let server = store.command("").get_args().any(|it| it == "--endpoint");
        let first = sandbox.files("backups");
        let again = store.run("backup --to backups").ok();
        // A server has recorded the second backup, and that entry is the one new table.
        assert_eq!(sandbox.files("backups").len(), first.len() + 1 + usize::from(server));
        assert!(server || again.contains("of which 0 B new"));
        store.run("put k second").ok();
        store.run("backup --to backups").ok();
        let kept = "backup --to backups --keep 3";
        if server {
            store.run(kept).fails(2, "--key-file");
        }
        store.run(&format!("{kept} {}", if server { "--key-file key" } else { "" })).ok();
        sandbox.run("verify-backup --from backups --key-file key").ok();
        sandbox.run("verify-backup --from backups --key-file key --number 1").fails(2, "[2, 3, 4]");

        let copy = sandbox.store("--dir copy --key-file key");
        copy.run("restore --from backups").ok();
        assert_eq!(copy.run("get k").ok(), "second\n");
        copy.run("restore --from backups --number 2").fails(6, "--replace");
        copy.run("restore --from backups --number 2 --replace").ok();
        assert_eq!(copy.run("get k").ok(), "first\n");

        let other = sandbox.store("--dir other --key-file key");
        other.run("restore --from nowhere").fails(6, "nowhere");
        assert!(!sandbox.path("other").exists());
        other.run("restore --from backups --as-new").ok();
        other.run("backup --to backups --keep 1").fails(2, "another store");

        let table = sandbox.files("backups").into_keys().find(|name| name.ends_with(".table"));
        fs::remove_file(sandbox.path("backups").join(table.as_ref().unwrap())).unwrap();
        let before = sandbox.files("copy");
        copy.run("restore --from backups --replace").fails(3, &table.unwrap());
        assert!(sandbox.files("copy") == before);
    });
}

#[test]
fn a_running_server_is_backed_up_rekeyed_and_rotated() {
    let sandbox = Sandbox::with_store("");
    let mut workload = Workload::new();
    let server = sandbox.serve(LOCAL);
    let remote = sandbox.remote(&server);
    let failures = workload.write(&server.url, 200, || {
        remote.run("backup --to backups --key-file key").ok();
        remote.run("compact --rekey").ok();
    });
    assert!(failures.is_empty(), "{failures:?}");
    remote.run("rotate-key --new-key-file new").fails(6, "mutual TLS");
    server.kill();

    ["server", "owner"].iter().for_each(|name| certify(&sandbox, name));
    let server = Server::start(sandbox.local().command(
        "serve --listen 127.0.0.1:0 --tls-cert server.pem --tls-key server.key \
         --client-ca owner-ca.pem --owner-cert owner.pem",
    ));
    let identity = "--tls-ca server-ca.pem --tls-cert owner.pem --tls-key owner.key";
    let owner = sandbox.store(&format!("--endpoint {} {identity}", server.url));
    (0..2).for_each(|_| drop(owner.run("rotate-key --new-key-file new").ok()));
    owner.run("put k v").ok();
    server.kill();

    sandbox.local().run("stats").fails(5, "key");
    workload.check(&sandbox.serve("--dir store --key-file new"));
    let copy = sandbox.store("--dir copy --key-file new");
    copy.run("restore --from backups").fails(5, "--backup-key-file");
    copy.run("restore --from backups --backup-key-file key").ok();
    copy.run("verify").ok();
}

#[test]
fn a_rotation_keeps_heartbeats_and_can_be_repeated() {
    let sandbox = Sandbox::with_store("");
    sandbox.local().run("put k v").ok();
    let heartbeat = sandbox.local().run("heartbeat").ok();
    for _ in 0..2 {
        let rotation = sandbox.local().run("rotate-key --new-key-file new");
        assert!(rotation.stderr().contains("leaked, run `compact --rekey`"));
        rotation.ok();
    }
    let rotated = sandbox.store("--dir store --key-file new");
    assert_eq!(rotated.run(&format!("get k --expect {heartbeat}")).ok(), "v\n");
    rotated.run("rotate-key --new-key-file new").fails(2, "same key");
}

#[test]
fn verify_names_what_is_at_risk_and_salvage_leaves_it_out() {
    let sandbox = Sandbox::with_store("");
    let store = sandbox.local();
    let saved = sandbox.store("--dir saved --key-file key");
    for command in [
        "put kept v",
        "put overwritten old",
        "compact",
        "put overwritten new",
        "backup --to backups",
    ] {
        store.run(command).ok();
    }
    let (name, mut bytes) =
        sandbox.files("store").into_iter().rfind(|it| it.0.ends_with(".sst")).unwrap();
    bytes[0] ^= 1;
    sandbox.write(&format!("store/{name}"), bytes);
    assert!(store.run("verify").fails(3, &name).contains("may be missing from"));
    let salvage = store.run("salvage --to saved");
    assert!(String::from_utf8_lossy(&salvage.0.stdout).contains("Salvaged 1 record"));
    salvage.fails(3, "keys may be missing");
    assert_eq!(saved.run("get kept").ok(), "v\n");
    saved.run("get overwritten").fails(1, "");
}

/// Makes a store that holds `k = old`, under a witness in the directory `trusted`.
fn witnessed_store() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("trusted")).unwrap();
    sandbox.run("keygen key --witness file:trusted").ok();
    sandbox.local().run("init").ok();
    sandbox.local().run("put k old").ok();
    sandbox
}

/// Changes a byte of the last of these files in `dir`, and returns its name.
fn damage(sandbox: &Sandbox, dir: &str, is_wanted: impl Fn(&str) -> bool) -> String {
    let (name, mut bytes) = sandbox.files(dir).into_iter().rfind(|it| is_wanted(&it.0)).unwrap();
    bytes[70] ^= 1;
    sandbox.write(&format!("{dir}/{name}"), bytes);
    name
}

#[test]
fn a_salvage_that_no_witness_vouches_for_says_so_in_its_status() {
    let sandbox = witnessed_store();
    sandbox.run("keygen plain").ok();
    sandbox.copy("store", "old");
    sandbox.local().run("put k new").ok();
    let salvage = |dir: &str, key: &str, to: &str| {
        sandbox.run(&format!("salvage --dir {dir} --key-file {key} --new-key-file plain --to {to}"))
    };
    salvage("store", "key", "whole").ok();
    salvage("old", "key", "stale").fails(4, "out of date");
    assert_eq!(sandbox.run("get k --dir stale --key-file plain").ok(), "old\n");

    // The old register still holds a heartbeat that these copies satisfy.
    sandbox.copy("store", "before");
    sandbox.local().run("witness set --new-key-file moved --witness file:trusted").ok();
    sandbox.copy("store", "after");
    sandbox.run("put k newer --dir store --key-file moved").ok();
    salvage("before", "key", "retired").fails(4, "no witness vouches");
    salvage("after", "key", "foreign").fails(4, "no witness vouches");
    let text = fs::read_to_string(sandbox.path("key")).unwrap();
    sandbox.write("bare", text.split_once("register").unwrap().0);
    salvage("before", "bare", "unasked").fails(4, "no witness vouches");
    salvage("store", "moved", "current").ok();
}

#[test]
fn after_a_rotation_the_old_key_file_has_no_hold_on_the_witnesses() {
    for through_server in [false, true] {
        let sandbox = witnessed_store();
        sandbox.copy("store", "old");
        ["server", "owner"].iter().for_each(|name| certify(&sandbox, name));
        let serve = |key: &str| {
            Server::start(sandbox.command(&format!(
                "serve --dir store --key-file {key} --listen 127.0.0.1:0 --tls-cert server.pem \
                 --tls-key server.key --client-ca owner-ca.pem --owner-cert owner.pem"
            )))
        };
        let owner = |server: &Server| {
            let identity = "--tls-ca server-ca.pem --tls-cert owner.pem --tls-key owner.key";
            sandbox.store(&format!("--endpoint {} {identity}", server.url))
        };
        let (register, _) = sandbox.files("trusted").pop_first().unwrap();
        let server = if through_server {
            let server = serve("key");
            for _ in 0..2 {
                owner(&server).run("rotate-key --key-file key --new-key-file new").ok();
            }
            server
        } else {
            (0..2).for_each(|_| drop(sandbox.local().run("rotate-key --new-key-file new").ok()));
            serve("new")
        };

        let status = String::from_utf8(sandbox.run("witness status --key-file key").0.stdout);
        let heartbeat = status.unwrap().split_whitespace().last().unwrap().to_owned();
        sandbox.run(&format!("accept-loss {heartbeat} --dir old --key-file key")).fails(5, "newer");
        sandbox.write(&format!("trusted/{register}"), "anything");
        owner(&server).run("put k new").ok();
        server.kill();
        assert_eq!(sandbox.run("get k --dir store --key-file new").ok(), "new\n");
    }
}

#[test]
fn a_rotation_that_keeps_the_register_warns_of_it() {
    let sandbox = witnessed_store();
    let old = lsm::KeyFile::load(sandbox.path("key")).unwrap();
    let new = lsm::KeyFile::generate().unwrap().with_witnesses(old.witnesses().unwrap().clone());
    new.save_new(sandbox.path("new")).unwrap();
    let rotation = sandbox.local().run("rotate-key --new-key-file new");
    assert!(rotation.stderr().contains("`witness set`"), "{}", rotation.stderr());
    rotation.ok();
    assert_eq!(sandbox.run("get k --dir store --key-file new").ok(), "old\n");
}

#[test]
fn no_command_that_reads_changes_a_crashed_store_or_its_register() {
    let sandbox = witnessed_store();
    let server = sandbox.serve(LOCAL);
    sandbox.remote(&server).run("put k logged").ok();
    server.kill();
    sandbox.run("keygen plain").ok();
    let before = [sandbox.files("store"), sandbox.files("trusted")];
    for command in [
        "get k",
        "scan",
        "export",
        "heartbeat",
        "verify",
        "stats",
        "keyspace list",
        "witness status",
        "salvage --to saved --new-key-file plain",
        "backup --to backups",
        "verify-backup --from backups",
    ] {
        sandbox.local().run(command).ok();
        assert!([sandbox.files("store"), sandbox.files("trusted")] == before, "{command}");
    }
    let copy = sandbox.store("--dir copy --key-file plain");
    copy.run("restore --from backups --backup-key-file key --as-new").ok();
    assert_eq!(copy.run("get k").ok(), "logged\n");
}

#[test]
fn no_backup_is_removed_for_one_that_shares_a_table_which_was_never_verified() {
    let sandbox = Sandbox::with_store("");
    sandbox.local().run("put k v").ok();
    sandbox.local().run("backup --to backups").ok();
    let good = sandbox.files("backups");
    sandbox.local().run("put k new").ok();
    sandbox.local().run("compact").ok();
    damage(&sandbox, "store", |name| name.ends_with(".sst"));
    let server = sandbox.serve(LOCAL);
    sandbox.remote(&server).run("backup --to backups").ok();
    sandbox.remote(&server).run("backup --to backups --key-file key --keep 1").fails(3, ".table");
    assert!(good.keys().all(|name| sandbox.path("backups").join(name).exists()));
    sandbox.run("verify-backup --from backups --key-file key --number 1").ok();
}

#[test]
fn before_older_backups_go_a_table_that_has_rotted_is_copied_again() {
    let sandbox = Sandbox::with_store("");
    sandbox.local().run("put k v").ok();
    sandbox.local().run("backup --to backups").ok();
    damage(&sandbox, "backups", |name| name.ends_with(".table"));
    sandbox.local().run("backup --to backups --keep 1").ok();
    assert!(!sandbox.path("backups/000001.backup").exists());
    sandbox.run("verify-backup --from backups --key-file key").ok();
}

/// A run that was killed may have made directories and not synced them.
#[test]
fn a_backup_syncs_the_path_to_it_and_ends_with_a_sync() {
    if !has("strace") {
        return;
    }
    let sandbox = Sandbox::with_store("");
    let root = sandbox.path("").canonicalize().unwrap();
    fs::create_dir_all(root.join("a/b")).unwrap();
    for _ in 0..2 {
        sandbox.local().run("put k v").ok();
        sandbox.local().run("compact").ok();
        let trace = "-f -y -o trace -e trace=fsync,unlink,unlinkat";
        let backup = format!("backup --to a/b/c --keep 1 {LOCAL}");
        let mut command = program("strace");
        command.current_dir(&root).args(trace.split(' ')).arg(BINARY).args(backup.split(' '));
        Run::of(&mut command, b"").ok();

        let trace = fs::read_to_string(root.join("trace")).unwrap();
        let last_sync = |dir: &std::path::Path| trace.rfind(&format!("<{}>)", dir.display()));
        let place = root.join("a/b/c");
        assert!(place.ancestors().take(4).all(|dir| last_sync(dir).is_some()), "{trace}");
        assert!(last_sync(&place) > trace.rfind("unlink"), "{trace}");
    }
}

#[test]
fn a_server_keeps_its_bucket_and_its_writes_while_that_is_backed_up() {
    let Some(s3) = has("weed").then(S3::start) else { return };
    let sandbox = Sandbox::new().reaching(&s3);
    sandbox.run("keygen key").ok();
    let options = "--dir s3://bucket/live --key-file key";
    let bucket = sandbox.store(options);
    let server = sandbox.serve(&format!("{options} --create"));
    let remote = sandbox.remote(&server);
    remote.run("put before 1").ok();
    bucket.run("backup --to backups").ok();
    remote.run("put after 1").ok();
    assert_eq!(bucket.run("get after").ok(), "1\n");
    let copy = sandbox.store("--dir copy --key-file key");
    copy.run("restore --from backups").ok();
    assert_eq!(copy.run("scan").ok(), "before\t1\n");

    // The files that the server removes meanwhile raise no alarm.
    thread::scope(|scope| {
        let churn = scope.spawn(|| {
            for command in ["put k v", "compact"].repeat(15) {
                remote.run(command).ok();
            }
        });
        while !churn.is_finished() {
            let backup = bucket.run("backup --to backups --keep 1");
            if !backup.0.status.success() {
                backup.fails(6, "--endpoint");
            }
        }
    });
    sandbox.run("verify-backup --from backups --key-file key").ok();
    server.kill();
    assert_eq!(bucket.run("get after").ok(), "1\n");
}
