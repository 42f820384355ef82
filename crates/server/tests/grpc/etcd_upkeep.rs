//! The settings that a store remembers, its quota, and very many watches.

use etcd::wire::{maintenance_client::MaintenanceClient, watch_request::Request, *};
use server::EtcdSettings;
use tonic::{Code, Status};

use crate::etcd_api::{Etcd, serve};
use crate::fixture::Fixture;

pub async fn put(etcd: &Etcd, len: usize) -> Result<(), Status> {
    let value = std::iter::repeat_with(|| fastrand::u8(..)).take(len).collect();
    etcd.kv().put(PutRequest { key: "k".into(), value, ..Default::default() }).await.map(drop)
}

async fn read_many(etcd: &Etcd, count: usize) -> Result<(), Status> {
    let range = RangeRequest { key: "other".into(), ..Default::default() };
    let success =
        vec![RequestOp { request: Some(request_op::Request::RequestRange(range)) }; count];
    etcd.kv().txn(TxnRequest { success, ..Default::default() }).await.map(drop)
}

async fn restart(fixture: &mut Fixture, set: Option<fn(&mut EtcdSettings)>) -> Etcd {
    fixture.stop().await;
    fixture.etcd = set.map(|set| {
        let mut settings = EtcdSettings::default();
        set(&mut settings);
        settings
    });
    fixture.start("live");
    Etcd(fixture.channel().await)
}

#[tokio::test]
async fn a_store_remembers_each_setting_until_it_is_given_again() {
    let (mut fixture, _) =
        serve(|it| (it.max_request_bytes, it.max_txn_ops) = (Some(6 << 20), Some(200))).await;
    let etcd = restart(&mut fixture, None).await;
    put(&etcd, 5 << 20).await.unwrap();
    assert_eq!(
        put(&etcd, 6 << 20).await.unwrap_err().message(),
        "etcdserver: request is too large"
    );
    read_many(&etcd, 200).await.unwrap();
    read_many(&etcd, 201).await.unwrap_err();

    let etcd = restart(&mut fixture, Some(|it| it.max_txn_ops = Some(2))).await;
    put(&etcd, 5 << 20).await.unwrap();
    assert!(read_many(&etcd, 3).await.unwrap_err().message().contains("too many operations"));

    restart(&mut fixture, Some(|it| it.off = true)).await;
    let etcd = restart(&mut fixture, None).await;
    assert_eq!(put(&etcd, 1).await.unwrap_err().code(), Code::Unimplemented);
    let mut etcd = restart(&mut fixture, Some(|_| {})).await;
    read_many(&etcd, 3).await.unwrap_err();
    assert_eq!(etcd.count("k").await, 1);
}

#[tokio::test]
async fn the_quota_raises_an_alarm_that_stays_until_space_is_freed_and_it_is_disarmed() {
    let (mut fixture, etcd) = serve(|it| it.quota_bytes = Some(8 << 20)).await;
    let mut puts = 0;
    while put(&etcd, 200_000).await.is_ok() {
        puts += 1;
        assert!(puts < 45);
    }
    assert!(puts > 20, "{puts}");
    let mut etcd = restart(&mut fixture, None).await;
    let mut maintenance = MaintenanceClient::new(etcd.0.clone());
    let status = maintenance.status(StatusRequest {}).await.unwrap().into_inner();
    assert!(status.db_size_quota == 8 << 20 && status.errors[0].ends_with("alarm:NOSPACE"));

    let revision = etcd.delete_all().await;
    etcd.kv().compact(CompactionRequest { revision, physical: false }).await.unwrap();
    maintenance.defragment(DefragmentRequest {}).await.unwrap();
    let size = maintenance.status(StatusRequest {}).await.unwrap().into_inner().db_size;
    assert!(size < 1 << 20, "{size}");
    assert_eq!(
        put(&etcd, 1).await.unwrap_err().message(),
        "etcdserver: mvcc: database space exceeded"
    );
    let AlarmMember { member_id, alarm } =
        maintenance.alarm(AlarmRequest::default()).await.unwrap().into_inner().alarms[0];
    maintenance.alarm(AlarmRequest { action: 2, member_id, alarm }).await.unwrap();
    put(&etcd, 200_000).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn of_a_hundred_thousand_watches_only_those_that_match_hear_of_a_put() {
    const WATCHES: i64 = 100_000;
    let (fixture, mut etcd) = serve(|_| {}).await;
    let mut stream = Etcd(fixture.channel().await).watch("quiet", |_| {}).await;
    for watch_id in 1..=WATCHES {
        let key = format!("w/{watch_id:06}/");
        let range_end = if watch_id % 2 == 0 { format!("{key}~") } else { String::new() };
        let create = WatchCreateRequest {
            key: key.into(),
            range_end: range_end.into(),
            watch_id,
            ..Default::default()
        };
        stream
            .requests
            .send(WatchRequest { request: Some(Request::CreateRequest(create)) })
            .unwrap();
    }
    for _ in 0..WATCHES {
        assert!(!stream.next().await.canceled);
    }
    assert!(fixture.metric("traffic_bytes").await < 80 << 20);
    for (key, id) in [("w/000007/", 7), ("w/099998/x", 99_998), ("w/000007/", 7)] {
        etcd.put("w/000007/x", "").await;
        let revision = etcd.put(key, "").await;
        let WatchResponse { watch_id, events, .. } = stream.next().await;
        assert_eq!(
            (watch_id, events.len(), events[0].kv.as_ref().unwrap().mod_revision),
            (id, 1, revision)
        );
    }
    drop(stream);
    fixture.memory_falls_to(0).await;
}

/// The stream is not read during the puts, so its watches fall behind, each to a revision of its own.
#[tokio::test(flavor = "multi_thread")]
async fn watches_that_are_behind_by_different_amounts_each_get_just_their_events() {
    let (fixture, mut etcd) = serve(|_| {}).await;
    let mut rng = fastrand::Rng::with_seed(0);
    let mut stream = Etcd(fixture.channel().await).watch("quiet", |_| {}).await;
    let key = |number: u32| format!("w/{number:04}");
    let watches =
        Vec::from_iter((0..2000).map(|_| (rng.u32(..3000), rng.u32(1..6), rng.i64(2..3000))));
    for (watch_id, &(first, count, start_revision)) in (1..).zip(&watches) {
        let (key, range_end) = (key(first).into(), key(first + count).into());
        let create =
            WatchCreateRequest { key, range_end, start_revision, watch_id, ..Default::default() };
        stream
            .requests
            .send(WatchRequest { request: Some(Request::CreateRequest(create)) })
            .unwrap();
        assert!(stream.next().await.created);
    }
    let mut expected = vec![Vec::new(); watches.len()];
    for _ in 0..4000 {
        let number = rng.u32(..3000);
        let revision = etcd.put(&key(number), vec![0; 3000]).await;
        for (events, &(first, count, start)) in expected.iter_mut().zip(&watches) {
            events.extend(
                (revision >= start && (first..first + count).contains(&number)).then_some(revision),
            );
        }
    }
    stream
        .requests
        .send(WatchRequest { request: Some(Request::ProgressRequest(WatchProgressRequest {})) })
        .unwrap();
    let mut found = vec![Vec::new(); watches.len()];
    while let WatchResponse { watch_id: id @ 1.., events, .. } = stream.next().await {
        found[id as usize - 1].extend(events.iter().map(|it| it.kv.as_ref().unwrap().mod_revision));
    }
    assert!(found == expected);
}

#[tokio::test]
async fn a_reply_from_a_shared_read_is_made_again_for_a_client_that_has_paused() {
    let pause = std::time::Duration::from_millis(50);
    let mut fixture = Fixture::new();
    fixture.limits.patience.crowded = pause;
    fixture.restart_with_etcd(Default::default()).await;
    let narrow = tonic::transport::Endpoint::from_shared(fixture.url())
        .unwrap()
        .initial_stream_window_size(1 << 16);
    let mut stream = Etcd(narrow.connect().await.unwrap()).watch("k", |_| {}).await;
    for _ in 0..300 {
        let create =
            WatchCreateRequest { key: "other".into(), filters: vec![0], ..Default::default() };
        stream
            .requests
            .send(WatchRequest { request: Some(Request::CreateRequest(create)) })
            .unwrap();
        stream.next().await;
    }
    // The first event holds the stream up, so that all watches are then behind together.
    let mut etcd = Etcd(fixture.channel().await);
    etcd.put("k", vec![0; 200_000]).await;
    tokio::time::sleep(4 * pause).await;
    etcd.put("other", "").await;
    for _ in 0..8 {
        etcd.put("k", vec![0; 50_000]).await;
    }
    let mut events = 0;
    while events < 9 {
        tokio::time::sleep(10 * pause).await;
        events += stream.next().await.events.len();
    }
    assert_eq!(events, 9);
}
