//! The native API across shards, which its clients cannot tell from one store.

use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::RangeBounds;
use std::time::Duration;

use fastrand::Rng;
use sealstone_client::{Batch, Client, Grant, KeyRange, Reason, Right, Scan, TransactionOptions};

use super::Cluster;
use crate::fixture::refusal;

const KEYSPACES: [&str; 3] = ["alpha", "default", "omega"];

type Bounds = (Bound<Vec<u8>>, Bound<Vec<u8>>);
type Entries = Vec<(Vec<u8>, Vec<u8>)>;
type Model = BTreeMap<(&'static str, Vec<u8>), Vec<u8>>;

async fn split_at_m() -> Cluster {
    let cluster = Cluster::of_three().await;
    cluster.split("", b"m").await;
    cluster
}

/// These are few, and some differ only in a zero at their end.
fn any_key(rng: &mut Rng) -> Vec<u8> {
    (0..rng.usize(..3)).map(|_| [0, b'a', b'b', 255][rng.usize(..4)]).collect()
}

fn any_bounds(rng: &mut Rng) -> Bounds {
    let mut bound =
        || [Included(any_key(rng)), Excluded(any_key(rng)), Unbounded][rng.usize(..3)].clone();
    (bound(), bound())
}

fn any_batch(rng: &mut Rng, model: &mut Model) -> Batch {
    let mut batch = Batch::new();
    for _ in 0..rng.usize(1..8) {
        let (keyspace, key) = (KEYSPACES[rng.usize(..3)], any_key(rng));
        match rng.u8(..16) {
            0 => {
                let mut ends = [any_key(rng), any_key(rng)];
                ends.sort();
                let [start, end] = ends;
                let bounds = (
                    Included(start),
                    [Included(end.clone()), Excluded(end), Unbounded][rng.usize(..3)].clone(),
                );
                model.retain(|(name, key), _| *name != keyspace || !bounds.contains(key));
                batch.delete_range_in(keyspace, KeyRange::new(bounds));
            }
            1 => {
                batch.delete_in(keyspace, &key);
                model.remove(&(keyspace, key));
            }
            // A few large values fill a page.
            _ => {
                let value = vec![rng.u8(..); [1, 1, 1, 40_000][rng.usize(..4)]];
                batch.put_in(keyspace, &key, &value);
                model.insert((keyspace, key), value);
            }
        }
    }
    batch
}

/// A scan, and what it must return.
fn any_scan(rng: &mut Rng, keyspace: &str, model: &Model) -> (Scan, Entries) {
    let bounds = any_bounds(rng);
    let within = model.iter().filter(|((name, key), _)| *name == keyspace && bounds.contains(key));
    let mut entries = Vec::from_iter(within.map(|((_, key), value)| (key.clone(), value.clone())));
    let mut scan = Scan::range(KeyRange::new(bounds));
    if rng.bool() {
        scan = scan.reverse();
        entries.reverse();
    }
    if rng.bool() {
        let limit = rng.usize(..8);
        scan = scan.limit(limit as u64);
        entries.truncate(limit);
    }
    (scan, entries)
}

#[tokio::test(flavor = "multi_thread")]
async fn random_calls_agree_with_a_map_while_the_keys_are_split() {
    let cluster = Cluster::of_three().await;
    let clients = [cluster.client(0).await, cluster.client(1).await, cluster.client(2).await];
    for name in ["alpha", "omega"] {
        clients[0].create_keyspace(name).await.unwrap();
    }
    let (rng, model) = (&mut Rng::with_seed(1), &mut Model::new());
    for round in 0..240 {
        let keyspace = KEYSPACES[rng.usize(..3)];
        let client = clients[rng.usize(..3)].keyspace(keyspace);
        if round % 16 == 8 && round < 140 {
            cluster.split(keyspace, &any_key(rng)).await;
        }
        let mut after = model.clone();
        let batch = any_batch(rng, &mut after);
        let (scan, entries) = any_scan(rng, keyspace, &after);
        if rng.bool() {
            client.write(batch).await.unwrap();
            assert!(
                client.scan(scan).await.unwrap().collect().await.unwrap() == entries,
                "round {round}"
            );
        } else {
            let options = TransactionOptions::default().pessimistic(rng.bool());
            let (batch, scan) = (&batch, &scan);
            let scanned = client.transact_with(options, |tx| async move {
                tx.write(batch.clone()).await?;
                tx.scan(scan.clone()).await
            });
            assert!(scanned.await.unwrap() == entries, "round {round}");
        }
        *model = after;
        let keys = [(); 5].map(|()| any_key(rng));
        let values = keys.clone().map(|key| model.get(&(keyspace, key)).cloned());
        assert!(client.multi_get(keys).await.unwrap() == values, "round {round}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_shard_has_the_rights_and_the_keyspaces() {
    let cluster = split_at_m().await;
    let (owner, who) = (cluster.client(0).await, cluster.authority.issue_client("client").unwrap());
    for prefix in ["a", "z"] {
        let grant = Grant { right: Right::Write.into(), keyspace: None, prefix: prefix.into() };
        owner.grant(&who.certificate, "", grant).await.unwrap();
    }
    // The new shard inherits them.
    cluster.split("", b"y").await;
    let client = cluster.client_as(&who, 1).await;
    let both = |one: &str, other: &str| std::mem::take(Batch::new().put(one, "v").put(other, "v"));
    client.write(both("a1", "z1")).await.unwrap();
    assert_eq!(refusal(client.write(both("a2", "n")).await), Reason::PermissionDenied);
    assert_eq!(refusal(client.write(both("b", "z2")).await), Reason::PermissionDenied);
    assert_eq!(refusal(client.multi_get(["a1", "n"]).await), Reason::PermissionDenied);
    assert_eq!(refusal(client.scan(Scan::all()).await), Reason::PermissionDenied);
    assert_eq!(keys_of(&owner).await, ["a1", "z1"]);

    let open = client.begin(TransactionOptions::default()).await.unwrap();
    open.write(both("a3", "z3")).await.unwrap();
    owner.revoke(&who.certificate).await.unwrap();
    assert_eq!(refusal(open.commit().await), Reason::PermissionDenied);

    let spare = owner.create_keyspace("spare").await.unwrap();
    cluster.split("spare", b"m").await;
    spare.write(both("a", "z")).await.unwrap();
    owner.drop_keyspace("spare").await.unwrap();
    assert_eq!(refusal(spare.write(both("a", "z")).await), Reason::NoSuchKeyspace);
    assert!(keys_of(&owner.create_keyspace("spare").await.unwrap()).await.is_empty());
    assert_eq!(owner.keyspaces().await.unwrap(), ["default", "spare"]);
}

async fn keys_of(client: &Client) -> Vec<String> {
    let entries = client.scan(Scan::all()).await.unwrap().collect().await.unwrap();
    entries.into_iter().map(|(key, _)| String::from_utf8(key).unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_prepared_transaction_and_a_request_id_span_shards_and_restarts() {
    let mut cluster = split_at_m().await;
    let client = cluster.failing_over_from(0).await;
    let tx = client.begin(TransactionOptions::default()).await.unwrap();
    tx.put("a", "prepared").await.and(tx.put("z", "prepared").await).unwrap();
    tx.prepare("name").await.unwrap();
    let batch = std::mem::take(Batch::new().put("b", "once").put("y", "once"));
    let position = client.write_once(batch.clone(), "id").await.unwrap().position;
    cluster.split("", b"b").await;
    cluster.restart(0).await;

    client.wait_stable(position).await.unwrap();
    assert!(client.write_once(batch, "id").await.unwrap().is_repeat);
    assert!(client.resolve_request("id").await.unwrap());
    assert_eq!(client.prepared().await.unwrap(), ["name"]);
    assert_eq!(keys_of(&client).await, ["b", "y"]);
    let impatient =
        TransactionOptions::default().pessimistic(true).lock_timeout(Duration::from_millis(100));
    assert_eq!(
        refusal(client.begin(impatient).await.unwrap().put("z", "other").await),
        Reason::LockTimeout
    );
    client.commit_prepared("name").await.unwrap();
    assert_eq!(keys_of(&client).await, ["a", "b", "y", "z"]);
    assert_eq!(refusal(client.commit_prepared("name").await), Reason::NotPrepared);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deadlock_across_shards_ends_in_one_conflict() {
    let cluster = split_at_m().await;
    let locking =
        TransactionOptions::default().pessimistic(true).lock_timeout(Duration::from_secs(60));
    let one = cluster.client(0).await.begin(locking).await.unwrap();
    let other = cluster.client(1).await.begin(locking).await.unwrap();
    one.put("a", "one").await.and(other.put("z", "other").await).unwrap();
    let (first, second) = tokio::join!(one.put("z", "one"), other.put("a", "other"));
    assert_eq!(refusal(second), Reason::Conflict);
    first.and(one.commit().await).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn etcds_keys_stay_in_the_first_group() {
    let cluster = Cluster::of_three().await;
    let mut etcd = cluster.etcd(1).await;
    let before = etcd.put("k", "before").await;
    cluster.split("", b"m").await;
    cluster.client(0).await.put("k", "native").await.unwrap();
    assert_eq!(etcd.put("k", "after").await, before + 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_batch_locks_no_key_between_its_grants() {
    let cluster = split_at_m().await;
    let (owner, who) = (cluster.client(0).await, cluster.authority.issue_client("client").unwrap());
    let mut batch = Batch::new();
    for prefix in ["a", "c", "z"] {
        let grant = Grant { right: Right::Write.into(), keyspace: None, prefix: prefix.into() };
        owner.grant(&who.certificate, "", grant).await.unwrap();
        (0..600).for_each(|number| _ = batch.put(format!("{prefix}{number}"), ""));
    }
    let between = owner.begin(TransactionOptions::default().pessimistic(true)).await.unwrap();
    between.put("b", "locked").await.unwrap();
    cluster.client_as(&who, 1).await.write(batch).await.unwrap();
    between.commit().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_that_no_keyspace_can_have_is_not_copied_for_each_key() {
    let cluster = split_at_m().await;
    let client = cluster.client(0).await;
    let keys = (0..10_000u16).map(u16::to_be_bytes);
    assert_eq!(
        refusal(client.keyspace(&"n".repeat(4 << 20)).multi_get(keys).await),
        Reason::NoSuchKeyspace
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_keyspace_that_waits_to_be_dropped_holds_no_revocation_up() {
    let cluster = split_at_m().await;
    let (owner, who) = (cluster.client(0).await, cluster.authority.issue_client("client").unwrap());
    let grant = Grant { right: Right::Admin.into(), keyspace: Some("own".into()), prefix: vec![] };
    owner.create_keyspace("own").await.unwrap();
    owner.grant(&who.certificate, "", grant).await.unwrap();
    let client = cluster.client_as(&who, 1).await;
    let locking = TransactionOptions::default().pessimistic(true);
    let open = client.keyspace("own").begin(locking).await.unwrap();
    open.put("k", "locked").await.unwrap();
    let revoke = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        owner.revoke(&who.certificate).await
    };
    tokio::select! {
        dropped = client.drop_keyspace("own") => panic!("the drop has ended first: {dropped:?}"),
        revoked = revoke => drop(revoked.unwrap()),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_has_one_share_of_prepared_transactions_for_all_shards() {
    let cluster = split_at_m().await;
    let (owner, who) = (cluster.client(0).await, cluster.authority.issue_client("client").unwrap());
    let grant = Grant { right: Right::Write.into(), keyspace: None, prefix: vec![] };
    owner.grant(&who.certificate, "", grant).await.unwrap();
    let client = cluster.client_as(&who, 1).await;
    let prepare = async |name: &str| {
        let tx = client.begin(TransactionOptions::default()).await?;
        for number in 0..8 {
            tx.put(format!("{name}{number}{}", "k".repeat(4_000)), "").await?;
        }
        tx.prepare(name).await
    };
    let mut count = 0;
    while prepare(&format!("a{count}")).await.is_ok() {
        count += 1;
    }
    // The leader of the other shard learns of the last one as a follower.
    for index in 0..3 {
        cluster.client(index).await.get("a").await.unwrap();
    }
    assert_eq!(refusal(prepare("z00").await), Reason::Busy);
    client.rollback_prepared("a0").await.and(client.rollback_prepared("a1").await).unwrap();
    for index in 0..3 {
        cluster.client(index).await.get("a").await.unwrap();
    }
    prepare("z00").await.unwrap();
}
