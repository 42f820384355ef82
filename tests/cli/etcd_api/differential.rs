//! The same seeded requests go to etcd 3.7 and to Sealstone, and all that comes back must be equal.
//! `ETCD_SEEDS` says how many seeds, and `ETCD_FIRST_SEED` from which.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use etcd::wire::kv_client::KvClient;
use etcd::wire::lease_client::LeaseClient;
use etcd::wire::watch_client::WatchClient;
use etcd::wire::{watch_request::Request, *};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Response, Status, Streaming, transport::Channel};

use super::{Site, channel, oracle, requests::Random, seeds};
use crate::cluster::Cluster;

const STEPS: usize = 1500;

struct Side {
    kv: KvClient<Channel>,
    lease: LeaseClient<Channel>,
    requests: mpsc::UnboundedSender<WatchRequest>,
    replies: Streaming<WatchResponse>,
    /// What each watch has been told, however it was cut into messages.
    told: BTreeMap<i64, Vec<String>>,
    open: BTreeSet<i64>,
}

impl Side {
    async fn connect(url: &str) -> Self {
        let channel = channel(url);
        let (requests, outgoing) = mpsc::unbounded_channel();
        // Progress is reported only while there is a watch, and etcd sends no headers before a reply.
        let quiet = WatchCreateRequest { key: "quiet".into(), ..Default::default() };
        requests.send(WatchRequest { request: Some(Request::CreateRequest(quiet)) }).unwrap();
        let mut replies = WatchClient::new(channel.clone())
            .watch(UnboundedReceiverStream::new(outgoing))
            .await
            .unwrap()
            .into_inner();
        assert!(replies.message().await.unwrap().unwrap().created);
        let (told, open) = Default::default();
        Self {
            kv: KvClient::new(channel.clone()),
            lease: LeaseClient::new(channel),
            requests,
            replies,
            told,
            open,
        }
    }

    fn send(&self, request: Request) {
        self.requests.send(WatchRequest { request: Some(request) }).unwrap();
    }

    /// Returns once every watch has reported `revision`, and every earlier request has been answered.
    async fn catch_up(&mut self, revision: i64, mut answers: usize) {
        loop {
            if answers == 0 {
                self.send(Request::ProgressRequest(WatchProgressRequest {}));
            }
            // etcd ignores the request while a watch is behind.
            while let Ok(reply) = timeout(Duration::from_millis(150), self.replies.message()).await
            {
                let reply = reply.unwrap().unwrap();
                let WatchResponse {
                    watch_id: id,
                    created,
                    canceled,
                    compact_revision,
                    ref cancel_reason,
                    ..
                } = reply;
                if created || canceled {
                    let line = format!(
                        "created {created}, canceled {canceled} at {compact_revision}: {cancel_reason}"
                    );
                    self.told.entry(id).or_default().push(line);
                    let _ = if canceled { self.open.remove(&id) } else { self.open.insert(id) };
                    if compact_revision == 0 {
                        answers -= 1;
                    } else {
                        self.send(Request::CancelRequest(WatchCancelRequest { watch_id: id }));
                        answers += 1;
                    }
                    break;
                } else if id != -1 {
                    self.told
                        .entry(id)
                        .or_default()
                        .extend(reply.events.iter().map(|event| format!("{event:?}")));
                } else if reply.header.unwrap().revision == revision && answers == 0 {
                    return;
                }
            }
        }
    }
}

/// A reply as text, without the ids of the cluster and the seconds that a lease has left.
fn text<T: std::fmt::Debug>(reply: Result<Response<T>, Status>) -> String {
    let mut text = match reply {
        Ok(reply) => format!("{:?}", reply.into_inner()),
        Err(status) => return format!("{:?}: {}", status.code(), status.message()),
    };
    for field in ["cluster_id: ", "member_id: ", "raft_term: "] {
        text = text
            .split(field)
            .map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit()))
            .collect();
    }
    text
}

async fn pages(side: &mut Side, request: RangeRequest) -> Result<Response<RangeResponse>, Status> {
    let mut pages = side.kv.range_stream(request).await?.into_inner();
    let mut all = RangeResponse::default();
    while let Some(page) = pages.message().await? {
        let page = page.range_response.unwrap();
        all = RangeResponse { kvs: [all.kvs, page.kvs].concat(), ..page };
    }
    Ok(Response::new(all))
}

async fn keep_alive(
    side: &mut Side,
    id: i64,
) -> Result<Response<Option<LeaseKeepAliveResponse>>, Status> {
    let replies =
        side.lease.lease_keep_alive(tokio_stream::once(LeaseKeepAliveRequest { id })).await;
    replies?.into_inner().message().await.map(Response::new)
}

/// Makes one random call. Both sides get equal generators.
async fn step(side: &mut Side, random: &mut Random) -> (String, String) {
    macro_rules! call {
        ($request:ident = $make:expr => $call:expr) => {{
            let $request = $make;
            (format!("{:?}", $request), text($call))
        }};
    }
    let revision = random.revision;
    match random.rng.u8(..100) {
        0..20 => call!(it = random.range() => side.kv.range(it).await),
        // Given a target and no order, etcd sorts each page on its own.
        20..25 => {
            call!(it = RangeRequest { sort_target: 0, ..random.range() } => pages(side, it).await)
        }
        25..50 => call!(it = random.put() => side.kv.put(it).await),
        50..55 => call!(it = random.delete() => side.kv.delete_range(it).await),
        55..85 => call!(it = random.txn() => side.kv.txn(it).await),
        85..88 => {
            let ttl = if random.one_in(10) { i64::MAX } else { 3600 };
            call!(it = LeaseGrantRequest { id: random.lease(), ttl } => side.lease.lease_grant(it).await)
        }
        88 => {
            call!(it = LeaseRevokeRequest { id: random.lease() } => side.lease.lease_revoke(it).await)
        }
        89 => call!(it = random.lease() => keep_alive(side, it).await),
        90..92 => call!(it = LeaseTimeToLiveRequest { id: random.lease(), keys: true } => {
            side.lease.lease_time_to_live(it).await.map(|reply| reply.map(|mut reply| {
                reply.keys.sort();
                LeaseTimeToLiveResponse { ttl: reply.ttl.signum(), ..reply }
            }))
        }),
        92 => call!(it = LeaseLeasesRequest {} => side.lease.lease_leases(it).await),
        93..95 => {
            side.catch_up(revision, 0).await;
            let request =
                CompactionRequest { revision: random.revision(), physical: random.one_in(3) };
            call!(it = request => side.kv.compact(it).await)
        }
        _ => {
            side.catch_up(revision, 0).await;
            let request = match side.open.first() {
                Some(&watch_id) if side.open.len() > 5 => {
                    Request::CancelRequest(WatchCancelRequest { watch_id })
                }
                _ => Request::CreateRequest(random.watch()),
            };
            side.send(request.clone());
            side.catch_up(revision, 1).await;
            (format!("{request:?}"), format!("{:#?}", std::mem::take(&mut side.told)))
        }
    }
}

async fn compare(url: &str, seed: u64) {
    let etcd = oracle();
    let mut theirs = Side::connect(&etcd.url).await;
    let mut ours = Side::connect(url).await;
    let mut rng = fastrand::Rng::with_seed(seed);
    for number in 0..STEPS {
        let now = theirs.kv.range(RangeRequest { key: "quiet".into(), ..Default::default() }).await;
        let revision = now.unwrap().into_inner().header.unwrap().revision;
        let rng = rng.fork();
        let [mut a, mut b] = [(); 2].map(|()| Random { rng: rng.clone(), revision });
        let both = async { tokio::join!(step(&mut theirs, &mut a), step(&mut ours, &mut b)) };
        let ((request, expected), (_, found)) =
            timeout(Duration::from_secs(60), both).await.expect("a call hangs");
        assert!(
            found == expected,
            "seed {seed}, step {number}: {request}\netcd: {expected}\nours: {found}"
        );
    }
}

#[tokio::test]
async fn replies_and_watches_equal_etcds() {
    for seed in seeds(2) {
        let site = Site::new();
        let server = site.start();
        compare(&server.url, seed).await;
    }
}

#[tokio::test]
async fn so_do_those_of_a_clusters_follower() {
    for seed in seeds(1) {
        let cluster = Cluster::running();
        compare(&cluster.members[(cluster.leader() + 1) % 3].url, seed).await;
    }
}
