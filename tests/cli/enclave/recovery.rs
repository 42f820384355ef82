//! A sealed server restores a backup, or gives up its witnesses, on its owner's word.

use super::*;
use crate::support::shared_s3;

/// A site whose store has been backed up twice, and has then taken one more write.
fn backed_up(keygen_options: &str) -> (Site, Server) {
    let site = Site::new(keygen_options);
    let server = site.start("store");
    site.unseal("--create --separate-values 1MiB").ok();
    // Both the value file and the table take several pieces.
    for (key, len) in [("apart", 1_300_000), ("beside", 700_000)] {
        site.sandbox.write("value", filler(len));
        site.run("owner", &format!("put {key} --value-file value")).ok();
    }
    site.run("owner", "access grant ca/app read").ok();
    for command in ["put k one", "backup --to backups", "put k two", "backup --to backups"] {
        site.run("owner", command).ok();
    }
    site.run("owner", "put k lost").ok();
    (site, server)
}

fn filler(len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..len).map(|_| random.u8(..)).collect()
}

fn largest_file(site: &Site, dir: &str) -> (String, Vec<u8>) {
    let largest = site.sandbox.files(dir).into_iter().max_by_key(|(_, bytes)| bytes.len());
    largest.map(|(name, bytes)| (format!("{dir}/{name}"), bytes)).unwrap()
}

fn wipe_witness(site: &Site) {
    fs::remove_dir_all(site.sandbox.path("trusted")).unwrap();
    fs::create_dir(site.sandbox.path("trusted")).unwrap();
}

#[test]
fn a_lost_disk_is_restored_with_its_values_and_rights() {
    let (site, server) = backed_up("");
    site.unseal("--restore backups --replace").fails(6, "Nothing was restored");
    server.kill();

    let server = site.start("new");
    let restored = site.unseal("--restore backups --json").json();
    assert_eq!(restored["number"], 2);
    assert_eq!(site.run("app", "get k").ok(), "two\n");
    assert!(site.run("app", "get apart --raw").bytes() == filler(1_300_000));
    assert!(site.run("app", "get beside --raw").bytes() == filler(700_000));
    site.run("owner", "verify").ok();
    assert_eq!(site.run("owner", "audit list --action restore").ok().lines().count(), 1);
    assert!(site.run("owner", "audit list --action unseal").ok().ends_with(", from a backup\n"));
    server.kill();

    let expect = format!("--expect {}", restored["heartbeat"].as_str().unwrap());
    let server = site.start("store");
    site.unseal(&expect).fails(4, "");
    server.kill();
    let _server = site.start("new");
    site.unseal(&expect).ok();
}

#[test]
fn a_damaged_store_is_replaced_only_on_request_and_for_a_named_loss() {
    let (site, server) = backed_up("");
    site.unseal("--heartbeat-file seen").ok();
    let lost = fs::read_to_string(site.sandbox.path("seen")).unwrap();
    server.stop("TERM");
    fs::remove_file(site.sandbox.path(largest_file(&site, "store").0)).unwrap();

    let _server = site.start("store");
    site.unseal("").fails(3, "");
    site.unseal("--restore backups").fails(6, "--replace");
    let restore = "--restore backups --number 1 --replace --heartbeat-file seen";
    site.unseal(restore).fails(4, "--accept-loss");
    assert!(site.is_sealed());
    site.unseal(&format!("{restore} --accept-loss {lost}")).ok();
    assert_eq!(site.run("app", "get k").ok(), "one\n");
    site.run("app", &format!("get k --expect {lost}")).fails(4, "restored");
    site.unseal("--heartbeat-file seen").ok();
}

#[test]
fn with_witnesses_a_restore_works_once() {
    let (site, server) = backed_up("--witness file:trusted");
    server.stop("TERM");
    let status = site.sandbox.run("witness status --key-file key --json").json();
    let restore =
        format!("--restore backups --accept-loss {}", status["heartbeat"].as_str().unwrap());

    let server = site.start("new");
    site.unseal("--restore backups").fails(4, "Name it with --accept-loss");
    site.unseal(&restore).ok();
    site.run("owner", "put k later --durability stable").ok();
    server.kill();
    let server = site.start("another");
    site.unseal(&restore).fails(4, "the witnesses hold");
    server.kill();
    let _server = site.start("store");
    site.unseal("").fails(4, "");
}

#[test]
fn a_restore_that_fails_leaves_the_store_and_the_server_as_they_were() {
    let (site, server) = backed_up("");
    server.stop("TERM");
    let before = site.sandbox.files("store");
    let _server = site.start("store");
    let (table, mut bytes) = largest_file(&site, "backups");
    bytes[1_000_000] ^= 1;
    // The server finds the first, and the owner's side the other two, in the middle of the transfer.
    site.sandbox.write(&table, &bytes);
    site.unseal("--restore backups --replace").fails(3, "--number chooses");
    site.sandbox.write(&table, &bytes[..900_000]);
    site.unseal("--restore backups --replace").fails(3, "cut short");
    fs::remove_file(site.sandbox.path(&table)).unwrap();
    site.unseal("--restore backups --replace").fails(3, "missing");

    // This waits for the last attempt to end.
    site.unseal("--restore backups").fails(6, "--replace");
    assert!(site.is_sealed() && site.sandbox.files("store") == before);
    site.unseal("").ok();
    assert_eq!(site.run("app", "get k").ok(), "lost\n");
}

#[test]
fn a_backup_is_restored_under_a_later_key_or_as_a_new_store() {
    let (site, server) = backed_up("");
    site.run("owner", "rotate-key --new-key-file key2").ok();
    server.kill();
    let verdict = site.sandbox.run("verify-backup --from backups --key-file key").ok();
    let expect = format!("--expect {}", verdict.split_whitespace().last().unwrap());
    let restore = format!("--restore backups --backup-key-file key {expect}");

    let server = site.start("store");
    site.unseal_with("key2", "--restore backups --replace").fails(5, "--backup-key-file");
    site.unseal_with("key2", &format!("{restore} --replace --number 1")).fails(4, "rolled back");
    site.unseal_with("key2", &format!("{restore} --replace")).ok();
    assert_eq!(site.run("app", &format!("get k {expect}")).ok(), "two\n");
    server.kill();

    let _server = site.start("copy");
    site.sandbox.run("keygen key3 --witness file:trusted").ok();
    let as_new = format!("{restore} --as-new");
    site.unseal_with("key3", &format!("{as_new} --heartbeat-file seen")).fails(2, "a new file");
    site.unseal_with("key3", &as_new).ok();
    assert_eq!(site.run("app", "get k").ok(), "two\n");
    site.run("app", &format!("get k {expect}")).fails(4, "");
}

#[test]
fn a_backup_in_a_bucket_is_restored_into_a_bucket() {
    let Some(s3) = &shared_s3() else { return };
    let (site, server) = backed_up("");
    let site = Site { sandbox: site.sandbox.reaching(s3), ..site };
    site.run("owner", "backup --to s3://bucket/sealed-backups").ok();
    server.kill();

    let _server = site.start("cache");
    site.unseal("--restore s3://bucket/sealed-backups --bucket s3://bucket/sealed-store").ok();
    assert!(site.run("app", "get apart --raw").bytes() == filler(1_300_000));
    let in_bucket = site.sandbox.store("--dir s3://bucket/sealed-store --key-file key");
    assert_eq!(in_bucket.run("get k").ok(), "lost\n");
}

#[test]
fn a_file_of_etcdctl_snapshot_save_is_restored() {
    if !has("etcdctl-3.7") {
        return;
    }
    let site = Site::new("");
    let server = site.start("store");
    site.unseal("--create --etcd-api").ok();
    let etcdctl = |arguments: &str| {
        let mut command = Command::new("etcdctl-3.7");
        command.current_dir(site.sandbox.path("ca/owner"));
        command.args(["--cacert=ca.pem", "--cert=client.pem", "--key=client.key", "--endpoints"]);
        Run::of(command.arg(&site.address).args(arguments.split(' ')), b"").ok()
    };
    etcdctl("put k saved");
    etcdctl("snapshot save ../../snapshot");
    etcdctl("put k lost");
    server.kill();

    let _server = site.start("new");
    site.unseal("--restore snapshot").ok();
    assert_eq!(etcdctl("get k"), "k\nsaved\n");
}

#[test]
fn a_catalog_that_would_outgrow_the_memory_budget_is_refused() {
    let site = Site::new("");
    let store = site.sandbox.store("--dir large --key-file key");
    store.run("init").ok();
    // The catalog holds the first and the last key of each table, and each backup makes a table.
    for number in 0..6 {
        store.run(&format!("put {} v", number.to_string().repeat(60_000))).ok();
        store.run("backup --to backups").ok();
    }

    let server = site.start("store --memory-budget 8M");
    site.unseal("--restore backups").fails(2, "524288 bytes that the memory budget allows");
    server.kill();
    let _server = site.start("store --memory-budget 16M");
    site.unseal("--restore backups").ok();
}

#[test]
fn a_stranger_restores_nothing_over_the_owners_store() {
    let (site, server) = Site::serving();
    server.stop("TERM");
    let before = site.sandbox.files("store");
    site.sandbox.run("ca init theirs").ok();
    site.sandbox.run("keygen their-key").ok();
    for command in ["init", "backup --to their-backups"] {
        site.sandbox.store("--dir their-store --key-file their-key").run(command).ok();
    }
    let options =
        format!("--ca theirs --key-file their-key {SKIP} --restore their-backups --replace");
    for (more, status, words) in
        [("--owner-ca ca/enclave-ca.pem", 6, "only its owner"), ("", 5, "")]
    {
        let _server = site.start(&format!("store {more}"));
        Run::of(&mut site.unseal_command(&options), b"").fails(status, words);
        assert!(site.sandbox.files("store") == before);
    }
}

#[test]
fn a_wiped_witness_is_given_up_and_a_heartbeat_still_holds() {
    let site = Site::new("--witness file:trusted");
    let server = site.start("store");
    site.unseal("--create").ok();
    site.sandbox.copy("store", "old");
    site.run("owner", "put k v").ok();
    site.unseal("--heartbeat-file seen").ok();
    server.kill();
    wipe_witness(&site);
    let set = "witness set --key-file key --new-key-file key2 --witness file:trusted";
    site.sandbox.run(&format!("{set} --abandon-old")).fails(2, "`unseal --abandon-old`");
    site.sandbox.run(set).ok();

    let server = site.start("old");
    site.unseal_with("key2", "--old-key-file key --abandon-old --heartbeat-file seen")
        .fails(4, "rolled back");
    server.kill();
    let server = site.start("store");
    site.unseal("").fails(4, "");
    site.unseal_with("key2", "--old-key-file key").fails(4, "");
    // The wiped register is not made again, whichever file is called the old one.
    site.unseal("--old-key-file key --abandon-old").fails(2, "the new witnesses");
    site.unseal("--old-key-file key2 --abandon-old").fails(2, "must never count again");
    assert!(site.sandbox.files("trusted").values().all(Vec::is_empty));
    let unsealed = site.unseal_with("key2", "--old-key-file key --abandon-old");
    assert!(unsealed.stderr().contains("an older copy of the store would be accepted"));
    unsealed.ok();
    assert_eq!(site.run("owner", "get k --freshness fresh").ok(), "v\n");
    assert!(site.run("owner", "audit list").ok().contains("giving up its witnesses"));
    server.kill();

    // The new witness now guards the store, even against the same command.
    let server = site.start("old");
    site.unseal_with("key2", "--old-key-file key --abandon-old").fails(4, "");
    server.kill();
    let _server = site.start("store");
    site.unseal_with("key2", "").ok();
}

#[test]
fn an_enrolment_that_is_repeated_revives_no_wiped_witness() {
    let (site, server) = Site::serving();
    server.kill();
    site.sandbox.run("witness set --key-file key --new-key-file key2 --witness file:trusted").ok();
    let server = site.start("store");
    site.unseal_with("key2", "--old-key-file key").ok();
    site.sandbox.copy("store", "old");
    site.run("owner", "put k v").ok();
    server.kill();

    wipe_witness(&site);
    let _server = site.start("old");
    site.unseal_with("key2", "--old-key-file key").fails(4, "they were wiped");
}

#[test]
fn what_the_owner_means_once_is_left_to_no_watcher() {
    let site = Site::new("");
    for (options, words) in [
        ("--restore backups --watch", "cannot be used with"),
        ("--abandon-old --watch", "cannot be used with"),
        ("--restore backups --create", "cannot be used with"),
        ("--replace", "--restore"),
        ("--replace --create", "cannot be used with"),
        ("--as-new --watch", "cannot be used with"),
        ("--abandon-old", "--old-key-file"),
        ("--abandon-old --old-key-file key", "the new witnesses"),
    ] {
        site.unseal(options).fails(2, words);
    }
}
