//! etcd's API on a full disk, which is to look like etcd under its alarm `NOSPACE`.

use etcd::wire::{
    AlarmType, kv_client::KvClient, lease_client::LeaseClient,
    maintenance_client::MaintenanceClient, request_op::Request, watch_client::WatchClient, *,
};
use tonic::{Code, Status, Streaming, transport::Channel};

use super::{Site, eventually};
use crate::support::Server;

struct Etcd(Channel);

impl Etcd {
    fn of(server: &Server) -> Self {
        Self(Channel::from_shared(server.url.clone()).unwrap().connect_lazy())
    }

    fn kv(&self) -> KvClient<Channel> {
        KvClient::new(self.0.clone())
    }

    fn leases(&self) -> LeaseClient<Channel> {
        LeaseClient::new(self.0.clone())
    }

    async fn txn(&self, success: Vec<Request>, failure: Vec<Request>) -> Result<(), Status> {
        let [success, failure] = [success, failure]
            .map(|branch| branch.into_iter().map(|it| RequestOp { request: Some(it) }).collect());
        self.kv().txn(TxnRequest { compare: Vec::new(), success, failure }).await.map(drop)
    }

    /// Puts keys under `big/` until that is refused and stays so, and returns how many.
    async fn fill(&self, key_len: usize, value_len: usize) -> i64 {
        let mut count = 0;
        let put = |n: i64| {
            let key = format!("{:-<key_len$}", format!("big/{n:08}"));
            Request::RequestPut(PutRequest { value: vec![7; value_len], ..put(&key) })
        };
        let puts = |first| (first..first + 100).map(put).collect();
        loop {
            match self.txn(puts(count), Vec::new()).await {
                Ok(()) => count += 100,
                Err(refusal) => {
                    assert_no_space::<()>(Err(refusal));
                    return count;
                }
            }
        }
    }

    async fn count(&self, prefix: &str) -> i64 {
        let DeleteRangeRequest { key, range_end, .. } = delete(prefix);
        let request = RangeRequest { key, range_end, count_only: true, ..Default::default() };
        self.kv().range(request).await.unwrap().into_inner().count
    }

    /// Deletes the keys, and compacts their history away.
    async fn purge(&self, prefix: &str) -> Result<(), Status> {
        let revision =
            self.kv().delete_range(delete(prefix)).await?.get_ref().header.unwrap().revision;
        self.kv().compact(CompactionRequest { revision, physical: true }).await.map(drop)
    }

    async fn alarms(&self) -> Vec<AlarmType> {
        let reply = MaintenanceClient::new(self.0.clone()).alarm(AlarmRequest::default()).await;
        reply.unwrap().get_ref().alarms.iter().map(AlarmMember::alarm).collect()
    }

    /// Opens a watch that requires a leader, as those of Kubernetes do.
    async fn watch(&self, prefix: &str) -> Streaming<WatchResponse> {
        let DeleteRangeRequest { key, range_end, .. } = delete(prefix);
        let create = WatchCreateRequest { key, range_end, ..Default::default() };
        let create = WatchRequest { request: Some(watch_request::Request::CreateRequest(create)) };
        let mut request = tonic::Request::new(tokio_stream::once(create));
        request.metadata_mut().insert("hasleader", "true".parse().unwrap());
        let replies = WatchClient::new(self.0.clone()).watch(request).await;
        let mut replies = replies.unwrap().into_inner();
        assert!(replies.message().await.unwrap().unwrap().created);
        replies
    }
}

fn put(key: &str) -> PutRequest {
    PutRequest { key: key.into(), ..Default::default() }
}

fn delete(prefix: &str) -> DeleteRangeRequest {
    DeleteRangeRequest {
        key: prefix.into(),
        range_end: format!("{prefix}~").into(),
        prev_kv: false,
    }
}

#[track_caller]
fn assert_no_space<T>(outcome: Result<T, Status>) {
    let refusal = outcome.err().expect("the call should have failed");
    let expected = (Code::ResourceExhausted, "etcdserver: mvcc: database space exceeded");
    assert_eq!((refusal.code(), refusal.message()), expected);
}

#[tokio::test]
async fn a_full_disk_raises_the_alarm_and_stops_only_what_adds_data() {
    let Some(site) = Site::new() else { return };
    let server = site.serve("--etcd-api");
    let etcd = Etcd::of(&server);
    for (id, ttl) in [(1, 600), (2, 5)] {
        etcd.leases().lease_grant(LeaseGrantRequest { id, ttl }).await.unwrap();
    }
    for (key, lease) in [("k/deleted", 0), ("k/in-txn", 0), ("k/revoked", 1), ("k/expired", 2)] {
        etcd.kv().put(PutRequest { lease, ..put(key) }).await.unwrap();
    }
    let mut watch = etcd.watch("k/").await;
    site.leave_free(1 << 20);
    let count = etcd.fill(20, 1000).await;

    assert_no_space(etcd.kv().put(put("k/new")).await);
    assert_no_space(etcd.leases().lease_grant(LeaseGrantRequest { id: 3, ttl: 60 }).await);
    // As in etcd, even a put in the branch that is not taken counts.
    let delete_big = vec![Request::RequestDeleteRange(delete("big/"))];
    assert_no_space(etcd.txn(delete_big, vec![Request::RequestPut(put("k/new"))]).await);
    assert_eq!(etcd.alarms().await, [AlarmType::Nospace]);
    let status = MaintenanceClient::new(etcd.0.clone()).status(StatusRequest {}).await;
    let StatusResponse { leader, errors, header, .. } = status.unwrap().into_inner();
    assert_eq!(leader, header.unwrap().member_id);
    assert_eq!(errors, [format!("memberID:{leader} alarm:NOSPACE")]);

    assert_eq!(etcd.count("big/").await, count);
    let _late_watch = etcd.watch("k/").await;
    let renewed =
        etcd.leases().lease_keep_alive(tokio_stream::once(LeaseKeepAliveRequest { id: 1 })).await;
    assert_eq!(renewed.unwrap().into_inner().message().await.unwrap().unwrap().ttl, 600);
    etcd.kv().delete_range(delete("k/deleted")).await.unwrap();
    etcd.txn(vec![Request::RequestDeleteRange(delete("k/in-txn"))], Vec::new()).await.unwrap();
    etcd.leases().lease_revoke(LeaseRevokeRequest { id: 1 }).await.unwrap();
    eventually("the lease expires", async || etcd.count("k/").await == 0).await;

    site.free_the_disk();
    eventually("the alarm ends", async || etcd.alarms().await.is_empty()).await;
    etcd.kv().put(put("k/new")).await.unwrap();
    let mut keys = Vec::new();
    while keys.len() < 5 {
        let events = watch.message().await.unwrap().unwrap().events;
        keys.extend(events.into_iter().map(|it| String::from_utf8(it.kv.unwrap().key).unwrap()));
    }
    keys.sort();
    assert_eq!(keys, ["k/deleted", "k/expired", "k/in-txn", "k/new", "k/revoked"]);
}

#[tokio::test]
async fn deleting_and_compacting_frees_the_disk_with_no_restart_or_after_a_kill() {
    let Some(site) = Site::new() else { return };
    site.leave_free(20 << 20);
    let mut server = site.serve("--etcd-api");
    for is_killed in [false, true] {
        let count = Etcd::of(&server).fill(20, 4000).await;
        assert!(count >= 1000, "{count}");
        if is_killed {
            server.kill();
            server = site.serve("--etcd-api");
        }
        let etcd = Etcd::of(&server);
        assert_eq!(etcd.count("big/").await, count);
        etcd.purge("big/").await.unwrap();
        eventually("the disk is freed", async || site.metric("table_bytes") < 2 << 20).await;
        eventually("the alarm ends", async || etcd.alarms().await.is_empty()).await;
        etcd.kv().put(put("k")).await.unwrap();
    }
}

/// Until the history is compacted, deleting a long key takes about as much disk again as it has.
#[tokio::test]
async fn deletes_never_take_the_room_that_compacting_them_needs() {
    let Some(site) = Site::new() else { return };
    site.leave_free(14 << 20);
    let server = site.serve("--etcd-api");
    let etcd = Etcd::of(&server);
    let count = etcd.fill(1000, 0).await;
    assert_no_space(etcd.kv().delete_range(delete("big/")).await);
    assert_eq!(etcd.count("big/").await, count);

    // What was undone takes room until it is merged.
    let first_fits = async || etcd.kv().delete_range(delete("big/000000")).await.is_ok();
    eventually("a small delete fits", first_fits).await;
    let reply = etcd.kv().delete_range(delete("absent")).await.unwrap();
    let mut hundreds = 1;
    let mut revision = reply.get_ref().header.unwrap().revision;
    let refusal = loop {
        assert!(hundreds < count / 100, "every delete has fitted");
        match etcd.kv().delete_range(delete(&format!("big/{hundreds:06}"))).await {
            Ok(reply) => revision = reply.get_ref().header.unwrap().revision,
            refusal => break refusal,
        }
        hundreds += 1;
    };
    assert_no_space(refusal);
    etcd.kv().compact(CompactionRequest { revision, physical: true }).await.unwrap();
    for hundreds in hundreds..count / 100 {
        let prefix = format!("big/{hundreds:06}");
        eventually("the next delete fits", async || etcd.purge(&prefix).await.is_ok()).await;
    }
    assert_eq!(etcd.count("big/").await, 0);
    eventually("the alarm ends", async || etcd.alarms().await.is_empty()).await;
}
