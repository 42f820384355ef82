//! etcd's watches, leases and members.

use std::fs;
use std::time::{Duration, Instant};

use etcd::wire::{cluster_client::ClusterClient, maintenance_client::MaintenanceClient};
use etcd::wire::{watch_client::WatchClient, *};
use sealstone_client::Reason;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Code;

use super::Cluster;
use crate::etcd_api::{Etcd, Watch};
use crate::fixture::{eventually, files, refusal, soon};

/// The revisions of the watch's events, up to `last`.
async fn revisions(watch: &mut Watch, last: i64) -> Vec<i64> {
    let mut seen = Vec::new();
    while seen.last() != Some(&last) {
        seen.extend(
            watch.next().await.events.iter().map(|it| it.kv.as_ref().unwrap().mod_revision),
        );
    }
    seen
}

async fn time_to_live(etcd: &Etcd, id: i64) -> LeaseTimeToLiveResponse {
    let request = LeaseTimeToLiveRequest { id, keys: true };
    etcd.leases().lease_time_to_live(request).await.unwrap().into_inner()
}

fn requiring_a_leader<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("hasleader", "true".parse().unwrap());
    request
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_on_a_follower_misses_nothing_when_the_leader_changes() {
    let mut cluster = Cluster::of_three().await;
    let [leader, watched, other] = cluster.roles().await;
    let mut watch = cluster.etcd(watched).await.watch("k", |_| {}).await;
    let (mut writer, mut reader) = (cluster.etcd(other).await, cluster.etcd(watched).await);
    let write = async {
        let mut written = Vec::new();
        for round in 0..200 {
            written.push(writer.put("k", round.to_string()).await);
            assert_eq!(
                reader.get("k", 0).await.unwrap().kvs[0].value,
                round.to_string().as_bytes()
            );
            writer.put("unwatched", "").await;
        }
        written
    };
    let (written, ()) = tokio::join!(write, cluster.restart(leader));
    assert_eq!(revisions(&mut watch, written[199]).await, written);

    // Only the leader cleans, and a follower waits for that.
    soon("the history is cleaned", reader.compact(written[199])).await;
    assert_eq!(writer.get("k", written[0]).await.unwrap_err().code(), Code::OutOfRange);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_outlives_its_leader_and_ends_only_when_no_one_renews_it() {
    const TTL: u64 = 6;
    let cluster = Cluster::of_three().await;
    let [leader, follower, other] = cluster.roles().await;
    let (mut etcd, mut other) = (cluster.etcd(follower).await, cluster.etcd(other).await);
    etcd.grant(7, TTL as i64).await;
    etcd.put_with_lease("held", "", 7).await;
    let (requests, outgoing) = mpsc::unbounded_channel();
    let replies = etcd.leases().lease_keep_alive(UnboundedReceiverStream::new(outgoing)).await;
    let mut replies = replies.unwrap().into_inner();
    let mut renew_for = async |seconds| {
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(seconds) {
            requests.send(LeaseKeepAliveRequest { id: 7 }).unwrap();
            assert_eq!(replies.message().await.unwrap().unwrap().ttl, TTL as i64);
            sleep(Duration::from_millis(200)).await;
        }
    };
    // After this, the followers' own timers have run out.
    renew_for(TTL + 1).await;
    let known = time_to_live(&other, 7).await;
    assert!(
        known.ttl > 0 && known.granted_ttl == TTL as i64 && known.keys == [b"held"],
        "{known:?}"
    );

    // After this, so has the old leader's.
    cluster.cut_off(leader);
    eventually("another leads", async || cluster.leader_of(follower).await != leader).await;
    renew_for(TTL + 1).await;
    cluster.reconnect(leader);
    renew_for(1).await;
    assert_eq!(other.count("held").await, 1);

    eventually("the lease ends", async || other.count("held").await == 0).await;
    assert_eq!(time_to_live(&etcd, 7).await.ttl, -1);
}

#[tokio::test(flavor = "multi_thread")]
async fn many_leases_that_run_out_together_all_end() {
    let cluster = Cluster::of_three().await;
    let mut grants = tokio::task::JoinSet::new();
    let channel = cluster.channel(1).await;
    for id in 1..=300 {
        let mut etcd = Etcd(channel.clone());
        grants.spawn(async move { etcd.grant(id, 2).await });
    }
    grants.join_all().await;
    let etcd = cluster.etcd(2).await;
    let list =
        async || etcd.leases().lease_leases(LeaseLeasesRequest {}).await.unwrap().into_inner();
    eventually("all have ended", async || list().await.leases.is_empty()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_member_lists_all_and_names_the_leader() {
    let cluster = Cluster::of_three().await;
    let mut cluster_ids = Vec::new();
    for index in 0..3 {
        let channel = cluster.channel(index).await;
        let list =
            ClusterClient::new(channel.clone()).member_list(MemberListRequest::default()).await;
        let MemberListResponse { header, members } = list.unwrap().into_inner();
        let listed: Vec<_> =
            members.into_iter().map(|it| (it.id, it.client_ur_ls, it.is_learner)).collect();
        assert_eq!(listed, [0, 1, 2].map(|it| (it as u64 + 1, vec![cluster.url(it)], false)));
        assert_eq!(header.unwrap().member_id, index as u64 + 1);
        cluster_ids.push(header.unwrap().cluster_id);
        let status = MaintenanceClient::new(channel).status(StatusRequest {}).await.unwrap();
        assert_eq!(status.get_ref().leader, cluster.leader_of(index).await as u64 + 1);
    }
    assert_eq!(cluster_ids, [cluster_ids[0]; 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_without_a_leader_says_so_to_those_who_require_one() {
    let cluster = Cluster::of_three().await;
    let [_, member, _] = cluster.roles().await;
    let mut etcd = cluster.etcd(member).await;
    etcd.put("k", "v").await;
    let no_requests = requiring_a_leader(tokio_stream::pending());
    let mut watch = WatchClient::new(etcd.0.clone()).watch(no_requests).await.unwrap().into_inner();
    cluster.cut_off(member);

    let ended = soon("the watch ends", watch.message()).await.unwrap_err();
    let local = RangeRequest { key: "k".into(), serializable: true, ..Default::default() };
    let refused = etcd.kv().range(requiring_a_leader(local.clone())).await.unwrap_err();
    let fresh = etcd.get("k", 0).await.unwrap_err();
    for status in [ended, refused, fresh] {
        assert_eq!((status.code(), status.message()), (Code::Unavailable, "etcdserver: no leader"));
    }
    assert_eq!(etcd.kv().range(local.clone()).await.unwrap().get_ref().count, 1);

    cluster.reconnect(member);
    let is_back = async || etcd.kv().range(requiring_a_leader(local.clone())).await.is_ok();
    eventually("it has a leader again", is_back).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_that_is_replaced_ends_its_watches_and_the_next_one_goes_on() {
    let cluster = Cluster::of_three().await;
    let [leader, damaged, _] = cluster.roles().await;
    let mut writer = cluster.etcd(leader).await;
    let first = writer.put("k", "before").await;
    writer.grant(7, 600).await;
    let (client, mut etcd) = (cluster.client(damaged).await, cluster.etcd(damaged).await);
    etcd.get("k", 0).await.unwrap();
    let mut watch = etcd.watch("k", |_| {}).await;
    client.compact(|_| {}).await.unwrap();
    for table in files(&cluster.dir(damaged))
        .iter()
        .filter(|it| it.extension().is_some_and(|it| it == "sst"))
    {
        // The store may remove a table at any time.
        let Ok(mut bytes) = fs::read(table) else { continue };
        bytes[40] ^= 1;
        fs::write(table, bytes).unwrap();
    }
    assert_eq!(refusal(client.verify(|_| {}).await), Reason::Tampered);
    assert_eq!(
        soon("the watch ends", watch.replies.message()).await.unwrap_err().code(),
        Code::Unavailable
    );

    let second = writer.put("k", "meanwhile").await;
    eventually("the member is healed", async || client.verify(|_| {}).await.is_ok()).await;
    assert!(cluster.shard(damaged).await.finding.unwrap().starts_with("tampered"));
    let mut watch = etcd.watch("k", |it| it.start_revision = first).await;
    let third = etcd.put("k", "after").await;
    assert_eq!(revisions(&mut watch, third).await, [first, second, third]);
    assert_eq!(
        etcd.leases().lease_leases(LeaseLeasesRequest {}).await.unwrap().get_ref().leases.len(),
        1
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn no_host_can_have_a_renewal_relayed_to_another_cluster() {
    let ours = Cluster::of_three().await;
    let theirs = Cluster::of_three_under(ours.authority.clone()).await;
    let [leader, follower, _] = ours.roles().await;
    ours.divert_tunnels(leader, &theirs, theirs.leader_of(0).await);
    let question = etcd::wire::LeaseTimeToLiveRequest { id: 1, keys: false };
    let refusal =
        ours.etcd(follower).await.leases().lease_time_to_live(question).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::Unavailable);
    ours.client(follower).await.put("k", "the log still passes").await.unwrap();
}
