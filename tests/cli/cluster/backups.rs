//! A backup through any member, and what can be made of it.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use lsm::backup::{Backups, Restore};
use lsm::storage::LocalStorage;
use lsm::{Db, ErrorKind, KeyFile, Options};
use sealstone_client::{Client, KeyRange, TransactionOptions};

use super::bank::{Bank, account, check_records};
use super::fixture::Cluster;
use super::founding::etcd_put;
use crate::support::eventually;

#[test]
fn a_backup_is_restored_as_a_single_store_and_as_a_new_cluster() {
    let mut cluster = Cluster::running();
    let follower = (cluster.leader() + 1) % 3;
    cluster.run("put k saved").ok();
    cluster.run_on([follower], "backup --to backups --key-file key").ok();
    assert!(cluster.run_on([follower], "verify").ok().starts_with("Intact"));
    cluster.sandbox.run("verify-backup --from backups --key-file key").ok();
    cluster.run("put k lost").ok();
    let lost = cluster.run("heartbeat").ok();
    let old_id = cluster.status()["cluster"].clone();
    cluster.kill_all();

    let single = cluster.sandbox.store("--dir single --key-file key");
    single.run("restore --from backups").ok();
    single.run("put other v").ok();
    assert_eq!(single.run("scan").ok(), "k\tsaved\nother\tv\n");

    (0..3).for_each(|index| cluster.wipe(index));
    cluster.sandbox.run("restore --from backups --dir member1 --key-file key").ok();
    cluster.start_all();
    cluster.run("cluster init").ok();
    cluster.run("put other v").ok();
    for index in 0..3 {
        assert_eq!(cluster.run_on([index], "scan").ok(), "k\tsaved\nother\tv\n");
    }
    assert_ne!(cluster.status()["cluster"], old_id);
    cluster.run(&format!("get k --expect {lost}")).fails(4, "another cluster");
}

#[test]
fn a_backup_of_shards_under_load_is_one_cut_and_fits_a_cluster_of_another_size() {
    let mut cluster = Cluster::planned();
    cluster.plan_member();
    cluster.start_all();
    cluster
        .run(&format!("cluster init --split-at {} --split-at {}", account(10), account(30)))
        .ok();
    cluster.run("keyspace create other").ok();
    cluster.run("put --keyspace other k v").ok();
    let revision = etcd_put(&cluster.members[0].url, "before");
    let mut bank = Bank::open(&cluster);
    for index in 0..4 {
        bank.goes_on();
        cluster.run_on([index], "backup --to backups --key-file key").ok();
    }
    bank.close();
    cluster.kill_all();
    cluster.sandbox.run("backup --dir member0 --key-file key --to backups").fails(2, "--endpoint");

    let verdict = cluster.sandbox.run("verify-backup --from backups --key-file key").ok();
    let heartbeat = verdict.split_whitespace().last().unwrap();
    let single = cluster.sandbox.store("--dir single --key-file key");
    single.run(&format!("restore --from backups --number 3 --expect {heartbeat}")).fails(4, "");
    let mut transfers = 0;
    for number in 1..=4 {
        single.run(&format!("restore --from backups --number {number} --replace --scratch .")).ok();
        let made: u64 = check_records(&single.run("scan").ok()).iter().sum();
        assert!(made > std::mem::replace(&mut transfers, made));
    }
    assert_eq!(single.run("get --keyspace other k").ok(), "v\n");

    (0..4).for_each(|index| cluster.wipe(index));
    cluster
        .sandbox
        .run(&format!("restore --from backups --dir member1 --key-file key --expect {heartbeat}"))
        .ok();
    (0..3).for_each(|index| cluster.start(index));
    cluster.run_on(0..3, &format!("cluster init --split-at {}", account(20))).ok();
    assert_eq!(check_records(&cluster.run_on([2], "scan").ok()).iter().sum::<u64>(), transfers);
    assert_eq!(cluster.run_on([0], "get --keyspace other k").ok(), "v\n");
    assert!(etcd_put(&cluster.members[0].url, "after") > revision);
}

/// The steps are those of `restore`, with a hostile host between them.
#[test]
fn a_host_cannot_swap_a_shard_while_a_backup_is_restored() {
    let mut cluster = Cluster::planned();
    cluster.start_all();
    cluster.run("cluster init --split-at m").ok();
    for value in ["old", "new"] {
        cluster.run(&format!("put z {value}")).ok();
        cluster.run("backup --to backups --key-file key").ok();
    }
    let path = |name: &str| cluster.sandbox.path(name);
    let storage = |name| Arc::new(LocalStorage::new(path(name)).unwrap());
    let (backups, key) = (Backups::new(storage("backups")), KeyFile::load(path("key")).unwrap());
    let parts = backups.parts(2, &key).unwrap();
    fs::copy(path("backups/000001.backup"), path("backups/000002.backup")).unwrap();

    let [lower, upper] = [(1, "lower"), (2, "upper")].map(|(part, dir)| {
        fs::create_dir(path(dir)).unwrap();
        let restore = Restore::default().part(parts[part].clone());
        backups.restore(storage(dir), &key, Options::default(), restore, |_| {}).unwrap()
    });
    assert_eq!(upper.get("z").unwrap().unwrap(), b"new");

    let [as_lower, as_upper] = [lower, upper].map(|shard| {
        let heartbeat = shard.heartbeat().unwrap();
        shard.close().map(|()| Options::default().expect(heartbeat)).unwrap()
    });
    for (dir, own, other) in [("lower", &as_lower, &as_upper), ("upper", &as_upper, &as_lower)] {
        let kind = Db::open(path(dir), &key, other.clone()).unwrap_err().kind();
        let refusals = [ErrorKind::Forked, ErrorKind::RolledBack, ErrorKind::Restored];
        assert!(refusals.contains(&kind), "{kind:?}");
        Db::open(path(dir), &key, own.clone()).unwrap();
    }
}

#[test]
fn nothing_in_a_restores_scratch_directory_opens_under_the_stores_key() {
    let mut cluster = Cluster::planned();
    cluster.start_all();
    cluster.run("cluster init --split-at m").ok();
    cluster.run("backup --to backups --key-file key").ok();
    cluster.kill_all();
    let sandbox = &cluster.sandbox;
    let key = KeyFile::load(sandbox.path("key")).unwrap();
    fs::create_dir(sandbox.path("scratch")).unwrap();
    let entries = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
    eventually("the host has copied a whole store", || {
        let restore = "restore --from backups --dir new --key-file key --scratch scratch --replace";
        let mut restore = sandbox.command(restore).stderr(Stdio::null()).spawn().unwrap();
        let mut has_copied = false;
        while restore.try_wait().unwrap().is_none() {
            for dir in entries(&sandbox.path("scratch")) {
                let copy = tempfile::tempdir().unwrap();
                entries(&dir.path())
                    .for_each(|it| drop(fs::copy(it.path(), copy.path().join(it.file_name()))));
                let refusal = Db::open(&copy, &key, Options::default()).unwrap_err();
                has_copied |= refusal.kind() == ErrorKind::WrongKey;
            }
        }
        assert!(restore.wait().unwrap().success());
        has_copied
    });
}

#[test]
fn a_transaction_that_is_prepared_across_shards_is_still_prepared_after_a_restore() {
    let mut cluster = Cluster::planned();
    cluster.start_all();
    cluster.run("cluster init --split-at m").ok();
    ["b", "n", "x"].iter().for_each(|key| drop(cluster.run(&format!("put {key} old")).ok()));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let connect = |cluster: &Cluster| {
        runtime.block_on(Client::connect(&cluster.list([0]), Default::default())).unwrap()
    };
    let client = connect(&cluster);
    let prepared = runtime.block_on(async {
        let tx = client.begin(TransactionOptions::default()).await?;
        tx.put("c", "gone").await?;
        tx.delete_range(KeyRange::new("b".."o")).await?;
        tx.put("n", "new").await.and(tx.put("a", "new").await)?;
        tx.prepare("name").await
    });
    prepared.unwrap();
    cluster.run("backup --to backups").ok();
    cluster.kill_all();
    cluster.wipe(0);
    cluster.sandbox.run("restore --from backups --dir member0 --key-file key").ok();

    cluster.start_with(0, "");
    assert_eq!(cluster.run_on([0], "scan").ok(), "b\told\nn\told\nx\told\n");
    runtime.block_on(connect(&cluster).commit_prepared("name")).unwrap();
    assert_eq!(cluster.run_on([0], "scan").ok(), "a\tnew\nn\tnew\nx\told\n");
}
