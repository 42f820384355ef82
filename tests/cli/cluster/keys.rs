//! Rotating a cluster's key, and the key files that a member refuses.

use std::fs;

use sealstone_client::cluster::{KeyStep, Link};
use tokio::runtime::Runtime;

use super::fixture::Cluster;
use super::load::Load;

const ROTATE: &str = "rotate-key --new-key-file key2";
const BOTH_KEYS: &str = "--key-file key2 --previous-key-file key";

/// Starts a sealed member, and gives it `keys`.
fn start(cluster: &mut Cluster, index: usize, keys: &str) {
    cluster.start(index);
    let url = &cluster.members[index].url;
    let unseal = format!("unseal --endpoint {url} --ca ca --insecure-skip-attestation {keys}");
    cluster.sandbox.run(&unseal).ok();
}

fn running() -> Cluster {
    let mut cluster = Cluster::sealed();
    (0..3).for_each(|index| start(&mut cluster, index, "--key-file key"));
    cluster.run("cluster init").ok();
    cluster
}

/// Checks that every file of each stopped member is under the new key.
fn check_rotated(cluster: &Cluster) {
    for member in &cluster.members {
        let verify = format!("verify --dir {} --key-file", member.dir);
        cluster.sandbox.run(&format!("{verify} key")).fails(5, "wrong key");
        cluster.sandbox.run(&format!("{verify} key2")).ok();
    }
}

#[test]
fn a_rotation_fails_no_call_and_shuts_the_old_key_out() {
    let mut cluster = running();
    let mut load = Load::on(&cluster);
    let expect = format!("--expect {}", cluster.run("heartbeat").ok());
    cluster.keep_copy(2);
    cluster.run(&format!("{ROTATE} --key-file key {expect}")).ok();
    load.goes_on();
    cluster.run(ROTATE).ok();
    (0..3).for_each(|index| drop(cluster.run_on([index], "compact --rekey").ok()));
    let acknowledged = load.finish();

    cluster.kill(2);
    cluster.roll_back(2);
    start(&mut cluster, 2, "--key-file key");
    cluster.run("cluster wait --timeout 4").fails(6, "no leader has reached it");
    cluster.kill(2);
    start(&mut cluster, 2, "--key-file key2");
    cluster.run("cluster wait --timeout 2").fails(6, "wrong key");
    cluster.kill(2);
    cluster.wipe(2);
    start(&mut cluster, 2, "--key-file key2");
    cluster.run(&format!("cluster wait {expect}")).ok();
    acknowledged.are_on(&cluster, 2);
    cluster.kill_all();
    check_rotated(&cluster);
}

#[test]
fn all_members_are_killed_in_a_rotation_and_the_same_command_finishes_it() {
    let mut cluster = running();
    cluster.sandbox.run("keygen key2").ok();
    let key = fs::read_to_string(cluster.sandbox.path("key2")).unwrap();
    let mut load = Load::on(&cluster);
    Runtime::new().unwrap().block_on(async {
        let links = Link::to_each(&cluster.list(0..3), &cluster.connect_options()).unwrap();
        for link in &links {
            link.step_key(KeyStep::Accept, &key).await.unwrap();
        }
        links[0].step_key(KeyStep::Use, &key).await.unwrap();
    });
    cluster.run("rotate-key --new-key-file key3").fails(2, "still holds two keys");
    load.goes_on();
    cluster.kill_all();
    let acknowledged = load.abandon();

    (0..3).for_each(|index| start(&mut cluster, index, BOTH_KEYS));
    cluster.run("cluster recover").ok();
    cluster.run(ROTATE).ok();
    cluster.kill_all();
    check_rotated(&cluster);
    (0..3).for_each(|index| start(&mut cluster, index, "--key-file key2"));
    cluster.run("cluster recover").ok();
    (0..3).for_each(|index| acknowledged.are_on(&cluster, index));
    assert!(cluster.rows().iter().all(|row| row["finding"].is_null()));
}

#[test]
fn a_rotation_needs_the_owner_every_member_and_a_key_that_fits() {
    let cluster = running();
    cluster.run_on([0, 1], ROTATE).fails(2, "needs every member");
    assert!(!cluster.sandbox.path("key2").exists());

    cluster.sandbox.run("ca client ca admin").ok();
    cluster.run("access grant ca/admin admin").ok();
    let as_admin = format!("{ROTATE} --endpoint {} --identity ca/admin", cluster.list(0..3));
    assert!(!cluster.sandbox.run(&as_admin).fails(6, "only the owner").contains("start a member"));

    let key = fs::read_to_string(cluster.sandbox.path("key2")).unwrap();
    cluster.sandbox.write("other", format!("{key}store = {}\n", "0".repeat(32)));
    cluster.run("rotate-key --new-key-file other").fails(2, "another store");
    cluster.sandbox.run("keygen witnessed --witness file:trusted").ok();
    cluster.run("rotate-key --new-key-file witnessed").fails(2, "witnesses");
    cluster.run("rotate-key --new-key-file key3").ok();
}

#[test]
fn without_mutual_tls_the_key_is_changed_by_two_rounds_of_restarts() {
    let mut cluster = Cluster::running();
    cluster.run(ROTATE).fails(6, "mutual TLS");
    cluster.sandbox.run("keygen key2").ok();
    let mut load = Load::on(&cluster);
    for keys in [BOTH_KEYS, "--key-file key2"] {
        for index in 0..3 {
            cluster.stop(index);
            cluster.members[index].options = format!("{keys} --insecure-no-tls");
            cluster.start(index);
            cluster.run("cluster wait").ok();
            load.goes_on();
        }
    }
    load.finish().are_on(&cluster, 0);
    assert!(cluster.rows().iter().all(|row| row["finding"].is_null()));
    cluster.kill_all();
    check_rotated(&cluster);
}

#[test]
fn a_witnessed_store_becomes_a_cluster_once_it_has_left_its_witnesses() {
    let mut cluster = Cluster::planned();
    let sandbox = &cluster.sandbox;
    fs::remove_file(sandbox.path("key")).unwrap();
    fs::create_dir(sandbox.path("trusted")).unwrap();
    sandbox.run("keygen witnessed --witness file:trusted").ok();
    let store = sandbox.store("--dir member0 --key-file witnessed");
    store.run("init").ok();
    store.run("put k v").ok();
    let expect = format!("--expect {}", store.run("heartbeat").ok());
    let serve = "serve --listen 127.0.0.1:0 --peer-listen 127.0.0.1:0 --insecure-no-tls";
    store.run(serve).fails(2, "witness set --none");
    store.run("witness set --none --new-key-file key").ok();

    cluster.start_all();
    cluster.run(&format!("cluster init {expect}")).ok();
    let other = cluster.sandbox.store("--dir other --key-file key");
    other.run("init").ok();
    let foreign = other.run("heartbeat").ok();
    cluster.kill_all();
    cluster.start_all();
    cluster.run(&format!("cluster recover --expect {foreign}")).fails(4, "another cluster");
    cluster.run(&format!("cluster recover {expect}")).ok();
    assert_eq!(cluster.run_on([2], &format!("get k {expect}")).ok(), "v\n");
}

#[test]
fn the_new_key_goes_neither_to_a_removed_member_nor_in_plaintext() {
    let cluster = running();
    let removed = (cluster.leader() + 1) % 3;
    let others = [(removed + 1) % 3, (removed + 2) % 3];
    cluster.while_paused(removed, || {
        cluster.run_on(others, &format!("cluster remove {}", cluster.members[removed].peer)).ok();
    });
    assert!(!cluster.run(ROTATE).0.status.success());
    let plain = cluster.list(others).replace("https:", "http:");
    cluster.sandbox.run(&format!("{ROTATE} --endpoint {plain}")).fails(6, "plaintext");
    assert!(!cluster.sandbox.path("key2").exists());
    cluster.run_on(others, ROTATE).ok();
}

#[test]
fn the_new_key_goes_to_no_single_server_while_other_endpoints_are_silent() {
    let mut cluster = Cluster::sealed();
    cluster.sandbox.run("init --dir member0 --key-file key").ok();
    cluster.start_with(0, "");
    let unseal = "unseal --ca ca --insecure-skip-attestation --key-file key --endpoint";
    cluster.sandbox.run(&format!("{unseal} {}", cluster.members[0].url)).ok();
    cluster.run(ROTATE).fails(2, "--peer-listen");
    assert!(!cluster.sandbox.path("key2").exists());
    cluster.run_on([0], ROTATE).ok();
}
