//! Transactions, which run on the leader wherever their clients are.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use sealstone_client::{Client, Reason, Transaction, TransactionOptions};
use sealstone_proto::v1::store_client::StoreClient;
use sealstone_proto::v1::transact_request::Step;
use sealstone_proto::v1::{Entry, Operation, TransactRequest, operation::Change};
use tokio::task::JoinSet;

use super::Cluster;
use crate::fixture::{eventually, refusal};

fn pessimistic() -> TransactionOptions {
    TransactionOptions::default().pessimistic(true)
}

fn number(value: Option<Vec<u8>>) -> u64 {
    value.map_or(0, |bytes| u64::from_be_bytes(bytes.try_into().unwrap()))
}

async fn increment(tx: &Transaction, key: &str) -> sealstone_client::Result<u64> {
    let old = number(tx.get_for_update(key).await?);
    tx.put(key, (old + 1).to_be_bytes()).await.map(|()| old)
}

/// Raises two counters together until it `is_over`, and returns how often it has.
async fn count(client: Client, options: TransactionOptions, is_over: Arc<AtomicBool>) -> u64 {
    let mut commits = 0;
    while !is_over.load(Relaxed) || commits == 0 {
        let both = |tx| async move {
            assert_eq!(increment(&tx, "a").await?, increment(&tx, "b").await?);
            Ok::<_, sealstone_client::Error>(())
        };
        client.transact_with(options, both).await.unwrap();
        commits += 1;
    }
    commits
}

#[tokio::test(flavor = "multi_thread")]
async fn each_commits_exactly_once_through_a_rolling_restart() {
    let mut cluster = Cluster::of_three().await;
    let is_over = Arc::<AtomicBool>::default();
    let mut counters = JoinSet::new();
    for index in 0..6 {
        let options = TransactionOptions::default().pessimistic(index < 3);
        counters.spawn(count(cluster.failing_over_from(index).await, options, is_over.clone()));
    }
    for _ in 0..3 {
        let [leader, follower, _] = cluster.roles().await;
        let reader = cluster.client(follower).await;
        let before = number(reader.get("a").await.unwrap());
        eventually("some commit", async || number(reader.get("a").await.unwrap()) > before + 10)
            .await;
        cluster.restart(leader).await;
    }
    is_over.store(true, Relaxed);
    let commits: u64 = counters.join_all().await.into_iter().sum();
    for index in 0..3 {
        let values = cluster.client(index).await.multi_get(["a", "b"]).await.unwrap();
        assert_eq!(values.into_iter().map(number).collect::<Vec<_>>(), [commits; 2]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn locks_and_conflicts_hold_between_members() {
    let cluster = Cluster::of_three().await;
    let [_, one, other] = cluster.roles().await;
    let (one, other) = (cluster.client(one).await, cluster.client(other).await);

    let locking = one.begin(pessimistic()).await.unwrap();
    locking.put("k", "never").await.unwrap();
    assert_eq!(refusal(other.put("k", "refused").await), Reason::LockTimeout);
    locking.rollback().await;
    let impatient = other.begin(pessimistic().lock_timeout(Duration::ZERO)).await.unwrap();
    assert_eq!(impatient.get_for_update("k").await.unwrap(), None);
    impatient.rollback().await;

    let [reading, writing] = [(); 2].map(|()| one.begin(TransactionOptions::default()));
    let (reading, writing) = (reading.await.unwrap(), writing.await.unwrap());
    writing.get("k").await.and(reading.get("k").await).unwrap();
    other.put("k", "first").await.unwrap();
    writing.put("elsewhere", "never").await.unwrap();
    assert_eq!(refusal(writing.commit().await), Reason::Conflict);
    assert_eq!(reading.get("k").await.unwrap(), None);
    reading.commit().await.unwrap();

    let idle = one.begin(pessimistic().idle_timeout(Duration::from_millis(500))).await.unwrap();
    let locked = idle.put("k", "never").await;
    eventually("the idle one's lock is gone", async || other.put("k", "second").await.is_ok())
        .await;
    assert_eq!(refusal(locked.and(idle.commit().await)), Reason::TransactionIdle);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_request_may_begin_write_and_commit() {
    let cluster = Cluster::of_three().await;
    let [leader, follower, _] = cluster.roles().await;
    let change = Some(Change::Put(Entry { key: "k".into(), value: "v".into() }));
    let request = TransactRequest {
        begin: Some(Default::default()),
        operations: vec![Operation { keyspace: String::new(), change }],
        step: Some(Step::Commit(Default::default())),
        expect: Vec::new(),
    };
    let mut store = StoreClient::new(cluster.channel(follower).await);
    let mut replies = store.transact(tokio_stream::once(request)).await.unwrap().into_inner();
    assert!(replies.message().await.unwrap().unwrap().sequence > 0);
    assert!(replies.message().await.unwrap().is_none());
    assert_eq!(cluster.client(leader).await.get("k").await.unwrap().unwrap(), b"v");

    // This reply is larger than gRPC takes by default.
    let follower = cluster.client(follower).await;
    follower.put("k", vec![7; 5 << 20]).await.unwrap();
    let tx = follower.begin(pessimistic()).await.unwrap();
    assert_eq!(tx.get("k").await.unwrap().unwrap().len(), 5 << 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn locks_die_with_their_leader_unless_they_are_prepared() {
    let cluster = Cluster::of_three().await;
    let [leader, one, other] = cluster.roles().await;
    let (on_leader, relayed) = (cluster.client(leader).await, cluster.client(one).await);
    let mut open = Vec::new();
    for (client, key) in [(&on_leader, "a"), (&on_leader, "b"), (&relayed, "c"), (&relayed, "d")] {
        open.push(client.begin(pessimistic()).await.unwrap());
        open.last().unwrap().put(key, "old leader").await.unwrap();
    }
    open.pop().unwrap().prepare("promise").await.unwrap();

    cluster.cut_off(leader);
    eventually("another leads", async || cluster.leader_of(other).await != leader).await;
    let other = cluster.client(other).await;
    for key in ["a", "b", "c"] {
        other.put(key, "new leader").await.unwrap();
    }
    assert_eq!(refusal(other.put("d", "refused").await), Reason::LockTimeout);
    cluster.reconnect(leader);
    eventually("it catches up", async || on_leader.get("a").await.is_ok()).await;

    assert_eq!(refusal(open.remove(0).get("a").await), Reason::Conflict);
    assert_eq!(refusal(open.remove(0).commit().await), Reason::Conflict);
    assert_eq!(refusal(open.remove(0).commit().await), Reason::Conflict);
    on_leader.commit_prepared("promise").await.unwrap();
    let values = other.multi_get(["a", "b", "c", "d"]).await.unwrap();
    assert_eq!(
        values,
        ["new leader", "new leader", "new leader", "old leader"].map(|it| Some(it.into()))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_share_of_prepared_transactions_follows_decisions_on_other_members() {
    let cluster = Cluster::of_three().await;
    let [leader, follower, _] = cluster.roles().await;
    let (leader, follower) = (cluster.client(leader).await, cluster.client(follower).await);
    let prepare = async |name: usize| {
        let tx = leader.begin(pessimistic()).await?;
        for key in 0..8 {
            tx.delete(format!("{name}-{key}-{}", "k".repeat(50_000))).await?;
        }
        tx.prepare(&name.to_string()).await
    };
    let mut prepared = 0;
    let full = loop {
        match prepare(prepared).await {
            Ok(_) => prepared += 1,
            Err(full) => break full,
        }
    };
    assert!(prepared > 1 && full.reason() == Some(Reason::Busy), "{prepared}: {full}");
    for name in 0..prepared {
        follower.rollback_prepared(&name.to_string()).await.unwrap();
    }
    prepare(prepared).await.unwrap();
}
