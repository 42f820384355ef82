//! Sealed members under mutual TLS.

use std::fs;
use std::process::{Command, Stdio};

use super::fixture::Cluster;
use crate::support::{Process, Run, eventually};

fn unseal_command(cluster: &Cluster, index: usize, options: &str) -> Command {
    cluster.sandbox.command(&format!(
        "unseal --endpoint {} --ca ca --key-file key --insecure-skip-attestation {options}",
        cluster.members[index].url
    ))
}

fn unseal(cluster: &Cluster, index: usize, options: &str) -> Run {
    Run::of(&mut unseal_command(cluster, index, options), b"")
}

fn as_app(cluster: &Cluster, index: usize, words: &str) -> Run {
    let url = &cluster.members[index].url;
    cluster.sandbox.run(&format!("{words} --endpoint {url} --identity ca/app"))
}

#[test]
fn a_sealed_store_becomes_a_cluster_with_its_rights() {
    let mut cluster = Cluster::sealed();
    cluster.sandbox.run("ca client ca app").ok();
    cluster.start_with(0, "");
    unseal(&cluster, 0, "--member --create").fails(2, "a single one");
    unseal(&cluster, 0, "--create").ok();
    unseal(&cluster, 0, "--member").fails(2, "a single one");
    cluster.run_on([0], "access grant ca/app write --prefix app/").ok();
    as_app(&cluster, 0, "put app/k v").ok();
    let expect = format!("--expect {}", cluster.run_on([0], "heartbeat").ok());
    cluster.stop(0);

    cluster.start_all();
    cluster.run("cluster wait --timeout 0").fails(6, "it is sealed");
    let unsealed = unseal(&cluster, 0, &format!("--member {expect}"));
    assert!(unsealed.stderr().contains("no heartbeat has been checked"), "{}", unsealed.stderr());
    unsealed.ok();
    unseal(&cluster, 1, "--member").ok();
    unseal(&cluster, 2, "").ok();
    cluster.run(&format!("cluster init {expect}")).ok();
    unseal(&cluster, 2, &format!("--member {expect}")).ok();

    for index in 0..3 {
        assert_eq!(as_app(&cluster, index, "get app/k").ok(), "v\n");
        as_app(&cluster, index, "put other v").fails(6, "no write right");
    }
    assert!(as_app(&cluster, 1, "cluster status").ok().contains("3 of 3"));
    for change in ["recover", "remove 1", &format!("add {}", cluster.members[0].peer)] {
        as_app(&cluster, 1, &format!("cluster {change}")).fails(6, "owner");
    }
    cluster.run_on([1], "access revoke ca/app").ok();
    for index in 0..3 {
        as_app(&cluster, index, "get app/k").fails(6, "no read right");
    }
    as_app(&cluster, 1, "cluster status").fails(6, "right");
}

#[test]
fn watchers_bring_sealed_members_back_after_any_restart() {
    let mut cluster = Cluster::sealed();
    let spawn = |mut command: Command| Process(command.stderr(Stdio::null()).spawn().unwrap());
    let watch = "--member --watch --heartbeat-file seen";
    let _watchers = [0, 1, 2].map(|index| spawn(unseal_command(&cluster, index, watch)));
    cluster.start_all();
    cluster.run("cluster init").ok();
    cluster.kill(1);
    cluster.wipe(1);
    cluster.start(1);
    cluster.run("cluster wait").ok();
    cluster.run_on([1], "put k v").ok();
    let seen = cluster.sandbox.path("seen");
    eventually("the file has the newest heartbeat", || {
        fs::read_to_string(&seen).is_ok_and(|held| held == cluster.run("heartbeat").ok())
    });

    cluster.kill_all();
    cluster.start_all();
    cluster.run("cluster recover --heartbeat-file seen --timeout 60").ok();
    assert_eq!(cluster.run("get k").ok(), "v\n");
}

#[test]
fn sealed_members_become_a_cluster_again_from_a_backup_of_its_shards() {
    let mut cluster = Cluster::sealed();
    cluster.sandbox.run("keygen unrelated").ok();
    cluster.start_all();
    (0..3).for_each(|index| drop(unseal(&cluster, index, "--member").ok()));
    // A member knows its key before it has a store.
    let unrelated = format!(
        "unseal --endpoint {} --ca ca --key-file unrelated --insecure-skip-attestation",
        cluster.members[0].url
    );
    cluster.sandbox.run(&unrelated).fails(5, "another key");
    assert!(unseal(&cluster, 0, "--compression lz4").stderr().contains("were not compared"));
    cluster.run("cluster init --split-at m").ok();
    cluster.sandbox.run(&unrelated).fails(5, "another key");
    assert!(unseal(&cluster, 0, "--etcd-api").stderr().contains("does not speak it"));
    for command in ["put a low", "put z high", "backup --to backups", "put z lost"] {
        cluster.run(command).ok();
    }
    let verdict = cluster.sandbox.run("verify-backup --from backups --key-file key").ok();
    let backed_up = verdict.split_whitespace().last().unwrap();
    let restore = format!("--member --restore backups --scratch . --expect {backed_up}");
    let newest = cluster.run("heartbeat").ok();
    cluster.kill_all();
    unseal(&cluster, 0, &format!("--member --restore backups --expect {newest}"))
        .fails(2, "a restored cluster is a new one");

    cluster.start(0);
    unseal(&cluster, 0, &format!("{restore} --replace")).fails(2, "Raft logs");
    cluster.kill(0);
    (0..3).for_each(|index| cluster.wipe(index));
    cluster.start_all();
    let restored = unseal(&cluster, 1, &restore);
    assert!(restored.stderr().contains("cluster init --expect"), "{}", restored.stderr());
    let heartbeat = restored.ok();
    for index in [0, 2] {
        unseal(&cluster, index, "--member").ok();
    }
    cluster.run(&format!("cluster init --expect {heartbeat}")).ok();
    assert_eq!(cluster.run_on([2], "scan").ok(), "a\tlow\nz\thigh\n");
}
