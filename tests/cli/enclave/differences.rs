//! What `unseal` says to a server that is unsealed already.

use super::*;
use crate::support::shared_s3;

/// The warnings of an `unseal` that succeeds.
fn warnings(run: Run) -> Vec<String> {
    let notes = run.stderr();
    assert!(run.ok().is_empty() && notes.contains("unsealed already"), "{notes}");
    notes.lines().filter_map(|it| it.strip_prefix("sealstone: warning: ")).map(Into::into).collect()
}

#[test]
fn a_key_that_would_not_open_the_store_is_refused() {
    let (site, _server) = Site::serving();
    site.sandbox.run("keygen unrelated").ok();
    site.unseal_with("unrelated", "--heartbeat-file seen").fails(5, "another key");
    assert!(!site.sandbox.path("seen").exists());
    site.sandbox.run("witness set --key-file key --new-key-file moved --witness file:trusted").ok();
    site.unseal_with("moved", "--old-key-file key").fails(5, "other witnesses");

    site.run("owner", "rotate-key --new-key-file key2").ok();
    site.unseal("").fails(5, "another key");
    assert_eq!(warnings(site.unseal_with("key2", "")), [""; 0]);
}

#[test]
fn a_rollback_to_an_older_key_is_reported_as_a_rollback() {
    let (site, server) = Site::serving();
    site.sandbox.copy("store", "old");
    site.run("owner", "rotate-key --new-key-file key2").ok();
    site.run("owner", "put k v").ok();
    site.unseal_with("key2", "--heartbeat-file seen").ok();
    server.kill();

    let _server = site.start("old");
    site.unseal("").ok();
    site.unseal_with("key2", "--heartbeat-file seen").fails(4, "");
}

#[test]
fn a_list_of_witnesses_that_was_cut_or_reordered_is_refused() {
    let site = Site::new("--witness file:a --witness file:b --witness file:c");
    ["a", "b", "c"].iter().for_each(|dir| fs::create_dir(site.sandbox.path(dir)).unwrap());
    let _server = site.start("store");
    site.unseal("--create").ok();
    let text = fs::read_to_string(site.sandbox.path("key")).unwrap();
    let lines = Vec::from_iter(text.lines());
    let first = lines.iter().position(|line| line.contains("file:")).unwrap();
    let (mut cut, mut swapped) = (lines.clone(), lines);
    cut.remove(first + 2);
    swapped.swap(first, first + 1);
    for edited in [cut, swapped] {
        site.sandbox.write("edited", edited.join("\n"));
        site.unseal_with("edited", "").fails(5, "another number or order of witnesses");
    }
}

#[test]
fn the_witnesses_are_those_in_force_after_a_rotation() {
    let site = Site::new("--witness file:trusted");
    let _server = site.start("store");
    site.unseal("--create").ok();
    assert_eq!(warnings(site.unseal("")), [""; 0]);
    site.run("owner", "rotate-key --key-file key --new-key-file key2").ok();
    assert_eq!(warnings(site.unseal_with("key2", "")), [""; 0]);

    let text = fs::read_to_string(site.sandbox.path("key2")).unwrap();
    site.sandbox.write("edited", text.replace("trusted", "elsewhere"));
    assert!(warnings(site.unseal_with("edited", ""))[0].contains("other addresses"));
}

#[test]
fn each_option_that_is_not_in_force_is_named() {
    let site = Site::new("");
    let server = site.start("store");
    let chosen = "--create --suite tweezer --compression lz4 --separate-values 1KiB --host db.example \
                  --host *.db.example --host [::1] --etcd-api --etcd-max-txn-ops 200";
    site.unseal(chosen).ok();
    let defaults = "--etcd-api --etcd-keep-revisions all --etcd-progress-interval 600 \
                    --etcd-max-request-bytes 1536KiB --etcd-quota-bytes 0";
    for same in [chosen, defaults, "", "--create"] {
        assert_eq!(warnings(site.unseal(same)), [""; 0], "{same}");
    }
    let heartbeat = site.run("owner", "heartbeat").ok();
    for (option, words) in [
        ("--suite fast", "the store's suite is not fast"),
        ("--compression none", "--compression none: the server has lz4"),
        ("--separate-values off", "--separate-values off: the server has 1024"),
        ("--host other.example", "--host other.example: its certificate"),
        ("--no-etcd-api", "the server speaks it"),
        ("--etcd-api --etcd-max-txn-ops 128", "128: the server has 200"),
        ("--etcd-api --etcd-keep-revisions 9", "9: the server has all"),
        ("--etcd-api --etcd-progress-interval 0.5", "0.5: the server has 600"),
        ("--etcd-api --etcd-max-request-bytes 2KiB", "2048: the server has 1572864"),
        ("--etcd-api --etcd-quota-bytes 1GiB", "1073741824: the server has 0"),
        (&format!("--accept-loss {heartbeat}"), "only a sealed server accepts a loss"),
    ] {
        let warnings = warnings(site.unseal(option));
        assert!(warnings.len() == 1 && warnings[0].contains(words), "{option}: {warnings:?}");
    }

    // What the store remembers is in force, though this unsealing has not named it.
    server.kill();
    let _server = site.start("store");
    site.unseal("--no-etcd-api").ok();
    assert_eq!(warnings(site.unseal("--compression lz4 --no-etcd-api")), [""; 0]);
    assert!(warnings(site.unseal("--etcd-api"))[0].contains("does not speak it"));
}

#[test]
fn another_bucket_and_another_way_to_it_are_named() {
    let Some(s3) = &shared_s3() else { return };
    let site = Site::new("");
    let site = Site { sandbox: site.sandbox.reaching(s3), ..site };
    let _server = site.start("cache");
    site.unseal("--create --bucket s3://bucket/in-force").ok();
    assert_eq!(warnings(site.unseal("--bucket s3://bucket/in-force/")), [""; 0]);
    for (option, place) in [("", "its directory"), ("--bucket s3://bucket/x", "s3://bucket/x")] {
        let said =
            format!("not in force: --bucket: the store is in s3://bucket/in-force, not {place}");
        assert_eq!(warnings(site.unseal(option)), [said]);
    }
    let options = format!("--ca ca --key-file key {SKIP} --bucket s3://bucket/in-force");
    let run = Run::of(site.unseal_command(&options).env("AWS_ACCESS_KEY_ID", "another"), b"");
    assert!(warnings(run)[0].contains("another access key"));
}

#[test]
fn another_owner_is_named() {
    let (site, _server) = Site::serving();
    site.sandbox.run("ca owner ca").ok();
    let run = site.unseal("");
    assert!(run.fails(6, "right").contains("has another owner than --ca"));
    site.run("owner.old", "access replace-owner ca/owner").ok();
    assert_eq!(warnings(site.unseal("")), [""; 0]);
}
