//! `cluster init`: what it keeps, what it refuses, and how it goes on after an interruption.

use etcd::wire::kv_client::KvClient;
use etcd::wire::{PutRequest, RangeRequest};
use tonic::transport::Endpoint;

use super::fixture::Cluster;
use crate::support::{Store, free_address};

fn store_of(cluster: &Cluster, index: usize) -> Store<'_> {
    cluster.sandbox.store(&format!("--dir {} --key-file key", cluster.members[index].dir))
}

fn with_etcd<T>(url: &str, call: impl AsyncFnOnce(KvClient<tonic::transport::Channel>) -> T) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        call(KvClient::new(Endpoint::from_shared(url.to_owned()).unwrap().connect_lazy())).await
    })
}

/// Returns the put's revision.
pub fn etcd_put(url: &str, value: &str) -> i64 {
    let request = PutRequest { key: b"k".into(), value: value.into(), ..Default::default() };
    let reply = with_etcd(url, async |mut kv| kv.put(request).await.unwrap().into_inner());
    reply.header.unwrap().revision
}

fn etcd_get(url: &str, revision: i64) -> Vec<u8> {
    let request = RangeRequest { key: b"k".into(), revision, ..Default::default() };
    let reply = with_etcd(url, async |mut kv| kv.range(request).await.unwrap().into_inner());
    reply.kvs[0].value.clone()
}

#[test]
fn a_store_becomes_a_cluster_with_its_data_revisions_and_heartbeats() {
    let mut cluster = Cluster::planned();
    cluster.start_with(1, "--create");
    cluster.run_on([1], "keyspace create users").ok();
    cluster.run_on([1], "put --keyspace users ada 1815").ok();
    let early = cluster.run_on([1], "heartbeat").ok();
    let revisions = ["one", "two"].map(|value| etcd_put(&cluster.members[1].url, value));
    let last = cluster.run_on([1], "heartbeat").ok();
    cluster.stop(1);

    cluster.start_all();
    cluster.run(&format!("cluster init --expect {last}")).ok();
    for (index, member) in cluster.members.iter().enumerate() {
        let get = format!("get --keyspace users ada --expect {early}");
        assert_eq!(cluster.run_on([index], &get).ok(), "1815\n");
        assert_eq!(etcd_get(&member.url, revisions[0]), b"one");
        assert_eq!(etcd_put(&member.url, "more"), revisions[1] + 1 + index as i64);
        assert_eq!(cluster.metric(index, "sealstone_disk_findings_total"), 0);
    }
    let heartbeat = cluster.run("heartbeat").ok();
    assert!(heartbeat.starts_with("hb2-"), "{heartbeat}");
    cluster.run(&format!("cluster wait --expect {heartbeat}")).ok();
    store_of(&cluster, 0).run(&format!("get k --expect {heartbeat}")).fails(2, "--endpoint");
}

#[test]
fn a_store_that_was_rolled_back_or_wiped_is_not_spread() {
    let mut cluster = Cluster::planned();
    store_of(&cluster, 0).run("init").ok();
    cluster.sandbox.copy("member0", "member0.old");
    store_of(&cluster, 0).run("put k v").ok();
    let init = format!("cluster init --expect {}", store_of(&cluster, 0).run("heartbeat").ok());
    cluster.roll_back(0);
    cluster.start_all();

    cluster.run_on([1, 2], &init).fails(4, "no member holds");
    for _ in 0..2 {
        cluster.run(&init).fails(4, "");
        assert_eq!(cluster.rows().len(), 1);
    }
}

#[test]
fn nothing_is_changed_if_a_member_is_unfit() {
    let mut cluster = Cluster::planned();
    let [other_key, damaged] = [(); 2].map(|()| cluster.plan_member());
    for index in [0, 1, other_key, damaged] {
        store_of(&cluster, index).run("init").ok();
    }
    cluster.sandbox.run("keygen other").ok();
    cluster.members[other_key].options = "--key-file other --insecure-no-tls".into();
    cluster.tamper(damaged, ".manifest");
    cluster.start_all();
    let alias = cluster.members[2].url.replace("127.0.0.1", "localhost");
    let with = |url: &str| {
        let list = cluster.list([2]);
        cluster.sandbox.run(&format!("cluster init --timeout 3 --endpoint {list},{url}"))
    };

    for refusal in [
        cluster.run_on([0, 1, 2], "cluster init").fails(6, "each hold a store"),
        cluster.run_on([2, other_key], "cluster init").fails(5, "wrong key"),
        cluster.run_on([2, damaged], "cluster init").fails(3, "tampered"),
        with(&alias).fails(2, "the same member"),
        with(&format!("http://{}", free_address())).fails(6, "no answer"),
    ] {
        assert!(refusal.contains("Nothing was changed"), "{refusal}");
    }
    assert!(cluster.status()["generation"].is_null());
    cluster.run_on([2], "cluster wait --timeout 0").fails(6, "cluster init");
}

#[test]
fn members_of_different_clusters_are_not_joined() {
    let mut cluster = Cluster::planned();
    cluster.start_all();
    cluster.run_on([0], "cluster init").ok();
    cluster.run_on([1], "cluster init").ok();
    cluster.run("cluster init").fails(6, "different clusters");
    let add = format!("cluster add {}", cluster.members[1].url);
    cluster.run_on([0], &add).fails(6, "another cluster");
    assert_eq!(cluster.rows().len(), 1);
}

#[test]
fn a_second_run_finishes_what_a_member_with_another_key_has_held_up() {
    let mut cluster = Cluster::planned();
    cluster.sandbox.run("keygen other").ok();
    let right = cluster.members[2].options.clone();
    cluster.members[2].options = right.replace("--key-file key", "--key-file other");
    cluster.start_all();
    // This leaves what an interruption just after the founding would.
    cluster.run_on([0], "cluster init").ok();
    cluster.run_on([0], "put k v").ok();
    let complaint = cluster.run("cluster init --timeout 3").fails(6, "different keys");
    assert!(complaint.contains(&cluster.members[2].url), "{complaint}");

    cluster.stop(2);
    cluster.members[2].options = right;
    cluster.start(2);
    for _ in 0..2 {
        cluster.run_on([2, 1, 0], "cluster init").ok();
        assert_eq!(cluster.rows().len(), 3);
    }
    assert_eq!(cluster.run_on([2], "get k").ok(), "v\n");
}
