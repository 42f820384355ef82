//! etcd's users, locks and maintenance, across members.

use etcd::wire::{maintenance_client::MaintenanceClient, *};
use tonic::Code;

use super::Cluster;
use crate::etcd_auth::{add_user, enable, log_in, put, with};
use crate::etcd_locks::contend;
use crate::fixture::eventually;

#[tokio::test(flavor = "multi_thread")]
async fn a_token_counts_on_every_member_and_in_calls_that_are_relayed() {
    let cluster = Cluster::of_three().await;
    let [leader, follower, other] = cluster.roles().await;
    let mut first = cluster.etcd(other).await;
    add_user(&first.0, "ada", &[("a", "b")]).await;
    for (id, key) in [(1, "a"), (2, "b")] {
        first.grant(id, 600).await;
        first.put_with_lease(key, "", id).await;
    }
    enable(&first.0).await;
    let ada = log_in(&first.0, "ada").await;
    for member in [follower, leader] {
        let etcd = cluster.etcd(member).await;
        assert_eq!(
            [put(&etcd, &ada, "a1", 0).await, put(&etcd, &ada, "b1", 0).await],
            [Code::Ok, Code::PermissionDenied]
        );
        for (token, id, expected) in [
            (&*ada, 1, Ok(600)),
            (&ada, 2, Err(Code::PermissionDenied)),
            ("x", 1, Err(Code::Unauthenticated)),
        ] {
            let request = with(token, tokio_stream::once(LeaseKeepAliveRequest { id }));
            let reply =
                etcd.leases().lease_keep_alive(request).await.unwrap().into_inner().message().await;
            assert_eq!(reply.map(|it| it.unwrap().ttl).map_err(|it| it.code()), expected);
        }
        let listed = etcd.leases().lease_leases(with(&ada, LeaseLeasesRequest {})).await;
        assert_eq!(listed.unwrap_err().code(), Code::PermissionDenied);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn members_share_a_lock_and_a_hash_and_hand_the_lead_over() {
    let cluster = Cluster::of_three().await;
    let [leader, follower, _] = cluster.roles().await;
    let (mut members, mut servers) = (Vec::new(), Vec::new());
    for index in 0..3 {
        members.push(MaintenanceClient::new(cluster.channel(index).await));
        servers.push(cluster.etcd(index).await);
    }
    contend(servers).await;
    let mut etcd = cluster.etcd(follower).await;
    etcd.kv().compact(CompactionRequest { revision: 50, physical: false }).await.unwrap();
    let mut hashes = Vec::new();
    for member in &mut members {
        for revision in [90, 91] {
            hashes
                .push(member.hash_kv(HashKvRequest { revision }).await.unwrap().into_inner().hash);
        }
        member.defragment(DefragmentRequest {}).await.unwrap();
    }
    assert!(hashes[0] != hashes[1] && hashes.chunks(2).all(|it| *it == hashes[..2]), "{hashes:?}");

    let to = |index: usize| MoveLeaderRequest { target_id: index as u64 + 1 };
    assert_eq!(
        members[follower].move_leader(to(follower)).await.unwrap_err().message(),
        "etcdserver: not leader"
    );
    assert_eq!(
        members[leader].move_leader(to(7)).await.unwrap_err().message(),
        "etcdserver: bad leader transferee"
    );
    members[leader].move_leader(to(follower)).await.unwrap();
    assert_eq!(cluster.leader_of(leader).await, follower);
    eventually("writes go on", async || put(&etcd, "", "k", 0).await == Code::Ok).await;

    members[leader].alarm(AlarmRequest { action: 1, member_id: 1, alarm: 1 }).await.unwrap();
    assert_eq!(put(&etcd, "", "k", 0).await, Code::ResourceExhausted);
    assert_eq!(etcd.count("k").await, 1);
}
