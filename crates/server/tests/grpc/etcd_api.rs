//! The parts of etcd's API that the comparison with a real etcd does not test: time, size, restarts
//! and witnesses.

use std::time::Duration;

use etcd::wire::{
    kv_client::KvClient, lease_client::LeaseClient, watch_client::WatchClient,
    watch_request::Request, *,
};
use server::EtcdSettings;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming, transport::Channel};

use crate::fixture::Fixture;

pub struct Etcd(pub Channel);

pub struct Watch {
    pub created: WatchResponse,
    pub requests: mpsc::UnboundedSender<WatchRequest>,
    pub replies: Streaming<WatchResponse>,
}

impl Etcd {
    pub fn kv(&self) -> KvClient<Channel> {
        KvClient::new(self.0.clone())
    }

    pub fn leases(&self) -> LeaseClient<Channel> {
        LeaseClient::new(self.0.clone())
    }

    pub async fn put(&mut self, key: &str, value: impl Into<Vec<u8>>) -> i64 {
        self.put_with_lease(key, value, 0).await
    }

    pub async fn put_with_lease(
        &mut self,
        key: &str,
        value: impl Into<Vec<u8>>,
        lease: i64,
    ) -> i64 {
        let request =
            PutRequest { key: key.into(), value: value.into(), lease, ..Default::default() };
        self.kv().put(request).await.unwrap().into_inner().header.unwrap().revision
    }

    pub async fn get(&mut self, key: &str, revision: i64) -> Result<RangeResponse, Status> {
        Ok(self
            .kv()
            .range(RangeRequest { key: key.into(), revision, ..Default::default() })
            .await?
            .into_inner())
    }

    pub async fn delete_all(&mut self) -> i64 {
        let all = DeleteRangeRequest { key: vec![0], range_end: vec![0], prev_kv: false };
        self.kv().delete_range(all).await.unwrap().into_inner().header.unwrap().revision
    }

    pub async fn compact(&mut self, revision: i64) {
        self.kv().compact(CompactionRequest { revision, physical: true }).await.unwrap();
    }

    /// Puts `keys`, a hundred to a revision or fewer if they are long.
    pub async fn put_all(&mut self, keys: &[String], value: &[u8], lease: i64) {
        let size = keys.first().map_or(0, String::len) + value.len();
        for keys in keys.chunks((1_000_000 / size).clamp(1, 100)) {
            let put = |key: &String| RequestOp {
                request: Some(request_op::Request::RequestPut(PutRequest {
                    key: key.clone().into(),
                    value: value.to_vec(),
                    lease,
                    ..Default::default()
                })),
            };
            let txn = TxnRequest { success: keys.iter().map(put).collect(), ..Default::default() };
            self.kv().txn(txn).await.unwrap();
        }
    }

    pub async fn count(&mut self, prefix: &str) -> i64 {
        let request = RangeRequest {
            key: prefix.into(),
            range_end: format!("{prefix}~").into(),
            count_only: true,
            ..Default::default()
        };
        self.kv().range(request).await.unwrap().into_inner().count
    }

    pub async fn grant(&mut self, id: i64, ttl: i64) {
        self.leases().lease_grant(LeaseGrantRequest { id, ttl }).await.unwrap();
    }

    /// Watches the keys that start with `prefix`.
    pub async fn watch(
        &mut self,
        prefix: &str,
        set: impl FnOnce(&mut WatchCreateRequest),
    ) -> Watch {
        let mut request = WatchCreateRequest {
            key: prefix.into(),
            range_end: format!("{prefix}~").into(),
            ..Default::default()
        };
        set(&mut request);
        let (requests, outgoing) = mpsc::unbounded_channel();
        requests.send(WatchRequest { request: Some(Request::CreateRequest(request)) }).unwrap();
        let replies =
            WatchClient::new(self.0.clone()).watch(UnboundedReceiverStream::new(outgoing)).await;
        let mut replies = replies.unwrap().into_inner();
        Watch { created: replies.message().await.unwrap().unwrap(), requests, replies }
    }
}

impl Watch {
    pub async fn next(&mut self) -> WatchResponse {
        tokio::time::timeout(Duration::from_secs(60), self.replies.message())
            .await
            .unwrap()
            .unwrap()
            .unwrap()
    }
}

pub async fn serve(set: impl FnOnce(&mut EtcdSettings)) -> (Fixture, Etcd) {
    let mut fixture = Fixture::new();
    let mut settings = EtcdSettings::default();
    set(&mut settings);
    fixture.restart_with_etcd(settings).await;
    let etcd = Etcd(fixture.channel().await);
    (fixture, etcd)
}

#[tokio::test]
async fn a_slow_watch_misses_nothing_and_progress_never_overtakes_it() {
    let (fixture, mut etcd) = serve(|_| {}).await;
    let mut watch = Etcd(fixture.channel().await).watch("k", |_| {}).await;
    let mut last = 0;
    for _ in 0..300 {
        last = etcd.put("k", vec![0; 50_000]).await;
    }
    watch
        .requests
        .send(WatchRequest { request: Some(Request::ProgressRequest(WatchProgressRequest {})) })
        .unwrap();
    let mut revisions = Vec::new();
    let progress = loop {
        let reply = watch.next().await;
        revisions.extend(reply.events.iter().map(|event| event.kv.as_ref().unwrap().mod_revision));
        if reply.events.is_empty() {
            break reply.header.unwrap().revision;
        }
    };
    assert!(progress == last && revisions.into_iter().eq(2..=last));
}

#[tokio::test]
async fn a_watch_that_compaction_overtakes_is_told() {
    let (fixture, mut etcd) = serve(|_| {}).await;
    let mut watch = Etcd(fixture.channel().await).watch("k", |_| {}).await;
    let mut last = 0;
    for _ in 0..30 {
        last = etcd.put("k", vec![0; 1 << 20]).await;
    }
    etcd.compact(last).await;
    for revision in 2.. {
        let reply = watch.next().await;
        if reply.canceled {
            return assert_eq!(reply.compact_revision, last);
        }
        assert_eq!(reply.events[0].kv.as_ref().unwrap().mod_revision, revision);
    }
}

#[tokio::test]
async fn a_large_revision_comes_in_fragments_and_a_large_range_in_pages() {
    let (_fixture, mut etcd) = serve(|_| {}).await;
    for key in 0..5 {
        etcd.put(&format!("k{key}"), vec![0; 1 << 20]).await;
    }
    let range =
        RangeRequest { key: "k".into(), range_end: "l".into(), limit: 4, ..Default::default() };
    let mut pages = etcd.kv().range_stream(range).await.unwrap().into_inner();
    let mut seen = Vec::new();
    while let Some(page) = pages.message().await.unwrap().and_then(|page| page.range_response) {
        seen.push((page.kvs[0].key[1], page.more, page.count));
    }
    assert_eq!(seen, [(b'0', false, 0), (b'1', false, 0), (b'2', false, 0), (b'3', true, 5)]);

    let mut watch = etcd
        .watch("k", |it| {
            it.fragment = true;
            it.prev_kv = true;
        })
        .await;
    etcd.delete_all().await;
    for part in 0..5 {
        let reply = watch.next().await;
        assert_eq!((reply.events.len(), reply.fragment), (1, part < 4));
    }
    let oversized =
        PutRequest { key: "k".into(), value: vec![0; 1600 << 10], ..Default::default() };
    assert_eq!(
        etcd.kv().put(oversized).await.unwrap_err().message(),
        "etcdserver: request is too large"
    );
}

#[tokio::test]
async fn a_lease_runs_out_after_a_restart_too_and_an_idle_watch_hears_of_progress() {
    let (mut fixture, mut etcd) =
        serve(|it| it.progress_interval = Duration::from_millis(100)).await;
    etcd.grant(1, 3).await;
    etcd.grant(2, 600).await;
    etcd.put_with_lease("k1", "moved", 1).await;
    etcd.put_with_lease("k2", "doomed", 1).await;
    let last = etcd.put_with_lease("k1", "moved", 2).await;
    fixture.stop().await;
    fixture.start("live");

    let mut etcd = Etcd(fixture.channel().await);
    let deletions = etcd.watch("k", |it| it.start_revision = last + 1).await.next().await.events;
    assert_eq!(
        deletions.iter().map(|event| &event.kv.as_ref().unwrap().key).collect::<Vec<_>>(),
        [b"k2"]
    );
    let progress = etcd.watch("idle", |it| it.progress_notify = true).await.next().await;
    assert_eq!((progress.header.unwrap().revision, progress.events.len()), (last + 1, 0));
}

#[tokio::test]
async fn compaction_frees_space_and_can_be_automatic() {
    let (fixture, mut etcd) = serve(|it| it.keep_revisions = Some(60)).await;
    let client = fixture.client().await;
    for count in 0..80 {
        etcd.put(&format!("k{}", count % 20), vec![count; 500_000]).await;
    }
    while etcd.get("k0", 2).await.is_ok() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert_eq!(etcd.get("k0", 30).await.unwrap().kvs[0].value[0], 20);

    client.compact(|_| {}).await.unwrap();
    let size = async || {
        client.status().await.unwrap().stats.unwrap().levels.iter().map(|it| it.bytes).sum::<u64>()
    };
    assert!(size().await > 30 << 20);
    let last = etcd.delete_all().await;
    etcd.compact(last).await;
    let shrunk = async {
        while size().await > 1 << 20 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), shrunk).await.expect("the space was not freed");
}

#[tokio::test]
async fn after_an_accepted_loss_revisions_jump_forward_and_old_watches_are_compacted() {
    let (mut fixture, mut etcd) = serve(|_| {}).await;
    etcd.put("k", "kept").await;
    fixture.stop().await;
    fixture.copy("live", "old");
    fixture.start("live");
    let lost = Etcd(fixture.channel().await).put("k", "lost").await;
    let heartbeat = fixture.client().await.heartbeat().await.unwrap().parse().unwrap();
    fixture.stop().await;
    fixture.serve(fixture.open("old", lsm::Options::default().accept_loss(heartbeat)));

    let mut etcd = Etcd(fixture.channel().await);
    let now = etcd.get("k", 0).await.unwrap();
    assert!(now.kvs[0].value == b"kept" && now.header.unwrap().revision > lost + 1_000_000);
    assert!(
        etcd.watch("k", |it| it.start_revision = lost + 1).await.next().await.compact_revision
            > lost
    );
    assert_eq!(etcd.put("k", "next").await, now.header.unwrap().revision + 1);
}

#[tokio::test]
async fn without_its_witness_nothing_is_acknowledged_or_revealed() {
    let (mut fixture, _) = serve(|_| {}).await;
    let trusted = fixture.path("trusted");
    let away = fixture.path("away");
    fixture.restart_with_witness().await;

    let mut etcd = Etcd(fixture.channel().await);
    let mut watch = etcd.watch("k", |_| {}).await;
    std::fs::rename(&trusted, &away).unwrap();
    let put = etcd.kv().put(PutRequest { key: "k".into(), ..Default::default() }).await;
    assert_eq!(put.unwrap_err().message(), "etcdserver: request timed out");
    assert_eq!(etcd.get("k", 0).await.unwrap_err().message(), "etcdserver: no leader");
    let local = RangeRequest { key: "k".into(), serializable: true, ..Default::default() };
    assert_eq!(etcd.kv().range(local).await.unwrap().into_inner().count, 0);
    assert!(tokio::time::timeout(Duration::from_millis(300), watch.next()).await.is_err());

    std::fs::rename(&away, &trusted).unwrap();
    assert_eq!(watch.next().await.events.len(), 1);
}
