//! etcd's API at sizes past any one transaction or reply, and when memory or witnesses are short.

use std::time::Duration;

use etcd::wire::{watch_client::WatchClient, watch_request::Request, *};
use tokio::task::JoinSet;
use tokio_stream::StreamExt;
use tonic::Code;

use crate::etcd_api::{Etcd, serve};
use crate::fixture::{Fixture, eventually, soon};

/// Starts a server on which one transaction of the engine may take 1.5 MiB, and one client `memory`
/// bytes.
async fn small(memory: usize) -> (Fixture, Etcd) {
    let mut fixture = Fixture::new();
    fixture.stop().await;
    fixture.etcd = Some(Default::default());
    fixture.limits.memory = memory;
    fixture.limits.leases = 100;
    fixture.limits.patience.crowded = Duration::from_millis(500);
    fixture.serve(fixture.open("live", lsm::Options::default().memory_budget(8 << 20)));
    let etcd = Etcd(fixture.channel().await);
    (fixture, etcd)
}

fn keys(prefix: &str, count: usize, len: usize) -> Vec<String> {
    (0..count).map(|i| format!("{prefix}{i:06}{}", "k".repeat(len))).collect()
}

fn delete(prefix: &str, prev_kv: bool) -> DeleteRangeRequest {
    DeleteRangeRequest { key: prefix.into(), range_end: format!("{prefix}~").into(), prev_kv }
}

#[tokio::test]
async fn a_delete_or_a_revocation_of_any_size_is_one_revision() {
    let (_fixture, mut etcd) = small(64 << 20).await;
    etcd.grant(7, 600).await;
    etcd.put_all(&keys("a", 12_000, 50), b"", 7).await;
    etcd.put_all(&keys("b", 12_000, 50), b"", 7).await;
    let mut whole = etcd.watch("a", |_| {}).await;
    let mut in_parts = etcd.watch("b", |it| it.fragment = true).await;
    let before = whole.created.header.unwrap().revision;

    let deleted = etcd.kv().delete_range(delete("a", false)).await.unwrap().into_inner();
    assert_eq!((deleted.deleted, deleted.header.unwrap().revision), (12_000, before + 1));
    let revoked = etcd.leases().lease_revoke(LeaseRevokeRequest { id: 7 }).await.unwrap();
    assert_eq!(revoked.get_ref().header.unwrap().revision, before + 2);
    assert_eq!([etcd.count("a").await, etcd.count("b").await], [0, 0]);

    assert_eq!(whole.next().await.events.len(), 12_000);
    let mut parts = vec![in_parts.next().await];
    while parts.last().unwrap().fragment {
        parts.push(in_parts.next().await);
    }
    let seen = parts.iter().flat_map(|part| &part.events).map(|it| &it.kv.as_ref().unwrap().key);
    assert!(parts.len() > 1 && seen.eq(keys("b", 12_000, 50).iter().map(String::as_bytes)));
}

#[tokio::test]
async fn a_large_delete_that_fails_midway_leaves_everything_and_says_which_limit() {
    let (_fixture, mut etcd) = small(8 << 20).await;
    etcd.put_all(&keys("a", 6000, 50), &[0; 1000], 0).await;
    let refusal = etcd.kv().delete_range(delete("a", true)).await.unwrap_err();
    assert_eq!(refusal.code(), Code::InvalidArgument);
    assert!(refusal.message().contains("a reply may take"), "{refusal}");
    etcd.put("other", "").await;
    assert_eq!(etcd.count("a").await, 6000);
}

#[tokio::test]
async fn long_keys_stop_neither_expiry_nor_cleaning() {
    let (fixture, mut etcd) = small(64 << 20).await;
    etcd.grant(1, 600).await;
    etcd.put_all(&keys("a", 60, 60_000), b"", 1).await;
    etcd.leases().lease_revoke(LeaseRevokeRequest { id: 1 }).await.unwrap();
    etcd.grant(2, 5).await;
    etcd.put_all(&keys("b", 32, 60_000), b"", 2).await;
    etcd.grant(3, 5).await;
    let last = etcd.put_with_lease("b lock", "", 3).await;

    eventually("both leases expire", async || etcd.count("b").await == 0).await;
    soon("cleaning ends", etcd.compact(last + 1)).await;
    assert_eq!(fixture.metric("chore_failures_total").await, 0);
}

#[tokio::test]
async fn a_chore_that_fails_is_counted_and_tried_again_and_holds_up_no_other() {
    let (fixture, mut etcd) = small(64 << 20).await;
    for (id, key) in [(1, "a"), (2, "b")] {
        etcd.grant(id, 3).await;
        etcd.put_with_lease(key, "", id).await;
    }
    let newest = fixture.db().keyspace(".etcd.keys").unwrap();
    let record = newest.get("a").unwrap().unwrap();
    newest.put("a", [0xff]).unwrap();

    eventually("the other lease expires", async || etcd.count("b").await == 0).await;
    eventually("it is tried again", async || fixture.metric("chore_failures_total").await > 1)
        .await;
    newest.put("a", record).unwrap();
    let is_gone = async || etcd.get("a", 0).await.is_ok_and(|reply| reply.count == 0);
    eventually("the first lease expires", is_gone).await;
}

#[tokio::test]
async fn every_watcher_of_a_large_value_gets_it_and_the_memory_comes_back() {
    let (fixture, mut etcd) = small(16 << 20).await;
    let mut watchers = JoinSet::new();
    for _ in 0..4 {
        let mut client = Etcd(fixture.channel().await);
        for _ in 0..30 {
            let mut watch = client.watch("k", |_| {}).await;
            watchers.spawn(async move { (watch.next().await, watch) });
        }
    }
    etcd.put("k", vec![7; 1 << 20]).await;
    let open = watchers.join_all().await;
    for (reply, _) in &open {
        assert!(reply.events[0].kv.as_ref().unwrap().value == vec![7; 1 << 20]);
    }
    fixture.memory_falls_to(open.len() * (16 << 10)).await;
}

#[tokio::test]
async fn watches_that_are_not_read_hold_no_memory_and_lose_nothing() {
    let (fixture, mut etcd) = small(48 << 20).await;
    let mut idle = Etcd(fixture.channel().await);
    let mut unread = Vec::new();
    for _ in 0..40 {
        // Two watches share each stream, and so each read of the log.
        let mut watch = idle.watch("k", |_| {}).await;
        let second = WatchCreateRequest { key: "k".into(), prev_kv: true, ..Default::default() };
        watch
            .requests
            .send(WatchRequest { request: Some(Request::CreateRequest(second)) })
            .unwrap();
        assert!(watch.next().await.created);
        unread.push(watch);
    }
    let value =
        |round: u8| (0..1 << 19).map(|at: u32| (at % 251) as u8 ^ round).collect::<Vec<_>>();
    for round in 0..3 {
        etcd.put("k", value(round)).await;
    }
    tokio::time::sleep(fixture.limits.patience.crowded).await;
    fixture.memory_falls_to(unread.len() * (16 << 10)).await;

    let mut readers = JoinSet::new();
    for mut watch in unread {
        readers.spawn(async move {
            let mut values = [Vec::new(), Vec::new()];
            while values.iter().any(|seen| seen.len() < 3) {
                let WatchResponse { watch_id, events, .. } = watch.next().await;
                values[watch_id as usize].extend(events.into_iter().map(|it| it.kv.unwrap().value));
            }
            values
        });
    }
    let expected = [0, 1, 2].map(value);
    assert!(readers.join_all().await.iter().flatten().all(|seen| *seen == expected));
}

#[tokio::test]
async fn a_watch_that_is_compacted_in_the_middle_of_a_reply_gets_the_rest_and_the_reason() {
    let (fixture, mut etcd) = small(48 << 20).await;
    let mut watch = Etcd(fixture.channel().await).watch("k", |_| {}).await;
    let mut last = 0;
    for _ in 0..8 {
        last = etcd.put("k", vec![7; 900_000]).await;
    }
    tokio::time::sleep(fixture.limits.patience.crowded).await;
    fixture.memory_falls_to(32 << 10).await;
    etcd.compact(last).await;
    loop {
        let reply = watch.next().await;
        if reply.canceled {
            return assert_eq!(reply.compact_revision, last);
        }
    }
}

#[tokio::test]
async fn a_revision_that_no_reply_can_hold_cancels_only_the_watches_without_fragments() {
    let (_fixture, mut etcd) = small(16 << 20).await;
    etcd.put_all(&keys("a", 20, 1), &[0; 500_000], 0).await;
    let mut watch = etcd.watch("a", |it| it.prev_kv = true).await;
    for (watch_id, prev_kv, fragment) in [(1, true, true), (2, false, false)] {
        let DeleteRangeRequest { key, range_end, .. } = delete("a", false);
        let create = WatchCreateRequest {
            key,
            range_end,
            watch_id,
            prev_kv,
            fragment,
            ..Default::default()
        };
        watch
            .requests
            .send(WatchRequest { request: Some(Request::CreateRequest(create)) })
            .unwrap();
        assert!(watch.next().await.created);
    }
    etcd.delete_all().await;

    let cancelled = watch.next().await;
    assert!(cancelled.watch_id == 0 && cancelled.cancel_reason.contains("need fragments"));
    let mut events = 0;
    while events < 20 {
        let part = watch.next().await;
        events += part.events.iter().filter(|event| event.prev_kv.is_some()).count();
        assert_eq!((part.watch_id, part.fragment), (1, events < 20));
    }
    let small = watch.next().await;
    assert_eq!((small.watch_id, small.events.len()), (2, 20));
}

#[tokio::test]
async fn too_many_leases_are_refused_by_name_and_another_client_still_gets_one() {
    let (fixture, mut etcd) = small(64 << 20).await;
    for id in 1..=100 {
        etcd.grant(id, 600).await;
    }
    let refusal = etcd.leases().lease_grant(LeaseGrantRequest { id: 0, ttl: 9 }).await.unwrap_err();
    assert!(refusal.message().starts_with("etcdserver: too many leases"), "{refusal}");
    Etcd(fixture.channel().await).grant(101, 600).await;
    for id in [1, 101] {
        etcd.leases().lease_revoke(LeaseRevokeRequest { id }).await.unwrap();
    }
    etcd.grant(102, 600).await;
}

#[tokio::test]
async fn a_call_that_requires_a_leader_ends_when_the_witnesses_are_cut_off() {
    let (mut fixture, _) = serve(|_| {}).await;
    fixture.restart_with_witness().await;
    let mut etcd = Etcd(fixture.channel().await);
    let channel = etcd.0.clone();
    let watch_with_leader = async || {
        let create = WatchCreateRequest { key: "k".into(), ..Default::default() };
        let create = WatchRequest { request: Some(Request::CreateRequest(create)) };
        let mut request =
            tonic::Request::new(tokio_stream::once(create).chain(tokio_stream::pending()));
        request.metadata_mut().insert("hasleader", "true".parse().unwrap());
        WatchClient::new(channel.clone()).watch(request).await.map(tonic::Response::into_inner)
    };
    let mut strict = watch_with_leader().await.unwrap();
    assert!(strict.message().await.unwrap().unwrap().created);
    let mut lenient = etcd.watch("k", |_| {}).await;

    std::fs::rename(fixture.path("trusted"), fixture.path("away")).unwrap();
    let ended = soon("the watch ends", strict.message()).await.unwrap_err();
    let refused = watch_with_leader().await.unwrap_err();
    for status in [ended, refused] {
        assert_eq!((status.code(), status.message()), (Code::Unavailable, "etcdserver: no leader"));
    }

    std::fs::rename(fixture.path("away"), fixture.path("trusted")).unwrap();
    eventually("the leader is back", async || watch_with_leader().await.is_ok()).await;
    etcd.put("k", "").await;
    assert_eq!(lenient.next().await.events.len(), 1);
}

#[tokio::test]
async fn a_txn_that_would_hold_up_all_writes_is_refused_before_it_has_written() {
    let (fixture, mut etcd) = small(64 << 20).await;
    etcd.put_all(&keys("large", 12, 1), &[0; 1_000_000], 0).await;
    etcd.put_all(&keys("a", 9000, 1), b"", 0).await;
    let operation = |request| RequestOp { request: Some(request) };
    let delete_all = operation(request_op::Request::RequestDeleteRange(delete("a", false)));
    let put = |lease| {
        let put = PutRequest { key: "z".into(), lease, ..Default::default() };
        operation(request_op::Request::RequestPut(put))
    };
    let mut kv = etcd.kv();
    let mut refusal = async |compare, success| {
        let before = fixture.db().stats().sequence;
        let status = kv.txn(TxnRequest { compare, success, failure: vec![] }).await.unwrap_err();
        assert_eq!(fixture.db().stats().sequence, before);
        status.message().to_owned()
    };
    assert!(refusal(vec![], vec![delete_all.clone(), put(99)]).await.contains("lease not found"));

    let all_values_differ = Compare {
        key: "large".into(),
        range_end: "large~".into(),
        target: compare::CompareTarget::Value.into(),
        result: compare::CompareResult::NotEqual.into(),
        operand: None,
    };
    assert!(refusal(vec![all_values_differ; 128], vec![put(0)]).await.contains("may read"));

    etcd.kv().delete_range(delete("a", false)).await.unwrap();
    assert!(refusal(vec![], vec![delete_all; 128]).await.contains("may read"));
}

#[tokio::test]
async fn a_stream_of_very_many_watches_gets_its_events() {
    let (fixture, mut etcd) = serve(|_| {}).await;
    let mut watch = Etcd(fixture.channel().await).watch("k", |_| {}).await;
    for key in keys("w", 20_000, 1) {
        let create = WatchCreateRequest { key: key.into(), ..Default::default() };
        watch
            .requests
            .send(WatchRequest { request: Some(Request::CreateRequest(create)) })
            .unwrap();
    }
    for _ in 0..20_000 {
        assert!(watch.next().await.created);
    }
    let mut revision = 0;
    etcd.put_all(&keys("k", 100, 1), b"", 0).await;
    for _ in 0..3 {
        revision = etcd.put("k", "").await;
    }
    while watch.next().await.events.last().unwrap().kv.as_ref().unwrap().mod_revision < revision {}
}
