//! Backup, restore, key rotation and salvage.

use std::fs;

use crate::serve::certify;
use crate::support::{LOCAL, Sandbox, Server, Workload, both_ways};

#[test]
fn backups_are_incremental_and_restore_elsewhere() {
    both_ways(|store| {
        let sandbox = store.sandbox;
        store.run("put k first").ok();
        assert!(store.run("backup --to backups").ok().starts_with("Backup 1"));
        assert!(store.run("backup --to backups").ok().contains("of which 0 B new"));
        store.run("put k second").ok();
        store.run("backup --to backups").ok();
        let (server, kept) = (
            store.command("").get_args().any(|it| it == "--endpoint"),
            "backup --to backups --keep 3",
        );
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
    let (sandbox, mut workload) = (Sandbox::with_store(""), Workload::new());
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
    (0..2).for_each(|_| drop(sandbox.local().run("rotate-key --new-key-file new").ok()));
    let rotated = sandbox.store("--dir store --key-file new");
    assert_eq!(rotated.run(&format!("get k --expect {heartbeat}")).ok(), "v\n");
    rotated.run("rotate-key --new-key-file new").fails(2, "same key");
}

#[test]
fn verify_names_what_is_at_risk_and_salvage_leaves_it_out() {
    let sandbox = Sandbox::with_store("");
    let (store, saved) = (sandbox.local(), sandbox.store("--dir saved --key-file key"));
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
    assert!(store.run("salvage --to saved").ok().contains("Salvaged 1 record"));
    assert_eq!(saved.run("get kept").ok(), "v\n");
    saved.run("get overwritten").fails(1, "");
}
