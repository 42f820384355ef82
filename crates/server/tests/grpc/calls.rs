//! What each call does.

use std::ops::Bound::{Excluded, Included};

use sealstone_client::{Batch, Client, Durability, KeyRange, Reason, Scan};
use tokio::task::JoinSet;

use crate::fixture::{Fixture, refusal};

async fn keys(client: &Client, scan: Scan) -> String {
    let entries = client.scan(scan).await.unwrap().collect().await.unwrap();
    let keys: Vec<_> =
        entries.into_iter().map(|(key, _)| String::from_utf8(key).unwrap()).collect();
    keys.join(" ")
}

#[tokio::test]
async fn an_empty_value_differs_from_a_missing_one() {
    let fixture = Fixture::new();
    let client = fixture.client().await;
    client.put("empty", "").await.unwrap();
    client.put([0, 255], [255, 0]).await.unwrap();
    client.put("gone", "soon").await.unwrap();
    client.delete("gone").await.unwrap();

    assert_eq!(client.get("empty").await.unwrap(), Some(vec![]));
    assert_eq!(client.get("gone").await.unwrap(), None);
    let values = client.multi_get([&b"gone"[..], &[0, 255], b"empty"]).await.unwrap();
    assert_eq!(values, [None, Some(vec![255, 0]), Some(vec![])]);
}

#[tokio::test]
async fn scans_and_range_deletes_keep_to_their_bounds() {
    let fixture = Fixture::new();
    let client = fixture.client().await;
    for key in ["a", "b", "ba", "bb", "c", "d"] {
        client.put(key, "").await.unwrap();
    }
    let open_start = KeyRange::new::<&str>((Excluded("b"), Included("c")));
    for (scan, expected) in [
        (Scan::all(), "a b ba bb c d"),
        (Scan::range(KeyRange::new("b".."c")), "b ba bb"),
        (Scan::range(open_start), "ba bb c"),
        (Scan::range(KeyRange::new(..="b")).reverse(), "b a"),
        (Scan::range(KeyRange::new("d".."a")), ""),
        (Scan::prefix("b").reverse().limit(2), "bb ba"),
        (Scan::prefix("z"), ""),
        (Scan::all().limit(0), ""),
    ] {
        assert_eq!(keys(&client, scan).await, expected);
    }
    client.delete_range(KeyRange::new("b".."c")).await.unwrap();
    assert_eq!(keys(&client, Scan::all()).await, "a c d");
    client.delete_range(KeyRange::default()).await.unwrap();
    assert_eq!(keys(&client, Scan::all()).await, "");
}

#[tokio::test]
async fn keyspaces_are_separate_and_a_batch_spans_them_atomically() {
    let fixture = Fixture::new();
    let client = fixture.client().await;
    let users = client.create_keyspace("users").await.unwrap();
    assert!(client.keyspaces().await.unwrap().contains(&"users".to_owned()));

    let mut batch = Batch::new();
    batch.put("ada", "1").put("bob", "2").delete("bob").put_in("default", "count", "1");
    users.write(batch.clone()).await.unwrap();
    assert_eq!(keys(&users, Scan::all()).await, "ada");
    assert_eq!(keys(&client, Scan::all()).await, "count");

    batch.put("eve", "3").put_in("absent", "k", "v");
    assert_eq!(refusal(users.write(batch).await), Reason::NoSuchKeyspace);
    assert_eq!(users.get("eve").await.unwrap(), None);

    client.drop_keyspace("users").await.unwrap();
    assert_eq!(refusal(users.get("ada").await), Reason::NoSuchKeyspace);
    assert_eq!(refusal(users.scan(Scan::all()).await), Reason::NoSuchKeyspace);
}

#[tokio::test]
async fn writes_are_synced_unless_asked_otherwise() {
    let fixture = Fixture::new();
    let client = fixture.client().await;
    let covered = || client.last_heartbeat().unwrap().parse::<lsm::Heartbeat>().unwrap().sequence();

    let synced = client.put("a", "1").await.unwrap().sequence();
    assert_eq!(covered(), synced);
    let buffered = client.durability(Durability::Buffered).put("b", "2").await.unwrap().sequence();
    assert!(covered() < buffered);
    client.heartbeat().await.unwrap();
    assert_eq!(covered(), buffered);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn more_writers_than_threads_all_succeed_and_the_newest_heartbeat_is_kept() {
    let fixture = Fixture::new();
    let client = fixture.client().await;
    let mut writers = JoinSet::new();
    for key in 0..500_u32 {
        let client = client.clone();
        writers.spawn(async move { client.put(key.to_be_bytes(), "v").await.unwrap().sequence() });
    }
    let newest = writers.join_all().await.into_iter().max().unwrap();
    let remembered: lsm::Heartbeat = client.last_heartbeat().unwrap().parse().unwrap();
    assert_eq!(remembered.sequence(), newest);
    assert_eq!(client.scan(Scan::all()).await.unwrap().collect().await.unwrap().len(), 500);
}

#[tokio::test]
async fn a_read_only_store_answers_reads_and_refuses_writes() {
    let mut fixture = Fixture::new();
    fixture.client().await.put("k", "v").await.unwrap();
    fixture.stop().await;
    fixture.serve(fixture.open("live", lsm::Options::default().read_only(true)));
    let client = fixture.client().await;
    assert_eq!(client.get("k").await.unwrap().unwrap(), b"v");
    assert_eq!(refusal(client.put("k", "w").await), Reason::ReadOnly);
    assert_eq!(client.status().await.unwrap().fault, None);
}
