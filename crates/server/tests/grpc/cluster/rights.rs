//! Rights, which every member applies alike.

use etcd::wire::{LeaseKeepAliveRequest, WatchCreateRequest, WatchRequest, watch_request::Request};
use sealstone_client::{Grant, Reason, Right, TransactionOptions};
use sealstone_proto::v1::cluster_client::ClusterClient;
use sealstone_proto::v1::{self, RemoveMemberRequest};
use tonic::Code;

use super::Cluster;
use crate::etcd_api::Etcd;
use crate::fixture::refusal;

#[tokio::test(flavor = "multi_thread")]
async fn a_relayed_call_has_its_clients_rights_and_names() {
    let cluster = Cluster::of_three().await;
    let [leader, follower, other] = cluster.roles().await;
    let who = cluster.authority.issue_client("client").unwrap();
    let owner = cluster.client(other).await;
    let grant = Grant { right: Right::Write.into(), keyspace: None, prefix: "own/".into() };
    owner.grant(&who.certificate, "", grant).await.unwrap();
    let client = cluster.client_as(&who, follower).await;
    let begin = async || client.begin(TransactionOptions::default()).await.unwrap();

    assert_eq!(refusal(begin().await.get("secret").await), Reason::PermissionDenied);
    assert_eq!(refusal(begin().await.put("secret", "v").await), Reason::PermissionDenied);
    let tx = begin().await;
    tx.put("own/k", "v").await.unwrap();
    tx.prepare("name").await.unwrap();
    assert_eq!(cluster.client_as(&who, leader).await.prepared().await.unwrap(), ["name"]);
    assert_eq!(refusal(owner.commit_prepared("name").await), Reason::NotPrepared);

    let open = begin().await;
    open.put("own/other", "v").await.unwrap();
    owner.revoke(&who.certificate).await.unwrap();
    let calls = [refusal(client.get("own/k").await), refusal(open.commit().await)];
    assert_eq!(calls, [Reason::PermissionDenied; 2]);
    let renewal = tokio_stream::once(LeaseKeepAliveRequest { id: 1 });
    let etcd = Etcd(cluster.channel_as(&who, follower).await);
    assert_eq!(
        etcd.leases().lease_keep_alive(renewal).await.unwrap_err().code(),
        Code::PermissionDenied
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_admin_may_look_at_the_cluster_and_may_not_change_it() {
    let cluster = Cluster::of_three().await;
    let [leader, follower, _] = cluster.roles().await;
    let who = cluster.authority.issue_client("admin").unwrap();
    let mut rpc = ClusterClient::new(cluster.channel_as(&who, follower).await);
    let denial = rpc.list_members(v1::ListMembersRequest {}).await.unwrap_err();
    assert_eq!(denial.code(), Code::PermissionDenied);

    let owner = cluster.client(leader).await;
    let grant = Grant { right: Right::Admin.into(), ..Grant::default() };
    owner.grant(&who.certificate, "", grant).await.unwrap();
    let entries = rpc.list_members(v1::ListMembersRequest {}).await.unwrap().into_inner().entries;
    let urls: Vec<_> = entries.into_iter().map(|entry| entry.member.unwrap().client_url).collect();
    assert_eq!(urls, [0, 1, 2].map(|index| cluster.url(index)));
    let removal = RemoveMemberRequest { peer_address: cluster.peer_address(leader) };
    let denials = [
        rpc.remove_member(removal).await.err(),
        rpc.add_member(v1::AddMemberRequest::default()).await.err(),
        rpc.found(v1::FoundRequest::default()).await.err(),
        rpc.recover(v1::RecoverRequest::default()).await.err(),
    ];
    assert_eq!(denials.map(|it| it.unwrap().code()), [Code::PermissionDenied; 4]);

    // A member that has missed the revocation does not go by the right that it knows of.
    let admin = cluster.client_as(&who, follower).await;
    admin.verify(|_| {}).await.unwrap();
    cluster.cut_off(follower);
    owner.revoke(&who.certificate).await.unwrap();
    assert_eq!(refusal(admin.compact(|_| {}).await), Reason::NoQuorum);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_has_missed_a_grant_denies_no_watch_for_that() {
    let cluster = Cluster::of_three().await;
    let [leader, behind, _] = cluster.roles().await;
    let who = cluster.authority.issue_client("client").unwrap();
    let owner = cluster.client(leader).await;
    let grant =
        |prefix: &str| Grant { right: Right::Read.into(), keyspace: None, prefix: prefix.into() };
    owner.grant(&who.certificate, "", grant("old/")).await.unwrap();
    let mut etcd = Etcd(cluster.channel_as(&who, behind).await);
    let mut watch = etcd.watch("old/", |_| {}).await;
    cluster.cut_off(behind);
    owner.grant(&who.certificate, "", grant("new/")).await.unwrap();

    let create = WatchCreateRequest { key: "new/k".into(), ..Default::default() };
    watch.requests.send(WatchRequest { request: Some(Request::CreateRequest(create)) }).unwrap();
    assert_eq!(watch.replies.message().await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_may_have_been_deposed_denies_no_transaction() {
    let cluster = Cluster::of_three().await;
    let [leader, ..] = cluster.roles().await;
    let who = cluster.authority.issue_client("client").unwrap();
    let grant = Grant { right: Right::Read.into(), ..Grant::default() };
    cluster.client(leader).await.grant(&who.certificate, "", grant).await.unwrap();
    let client = cluster.client_as(&who, leader).await;
    let locking = TransactionOptions::default().pessimistic(true);
    assert_eq!(refusal(client.begin(locking).await), Reason::PermissionDenied);
    cluster.cut_off(leader);
    assert_eq!(refusal(client.begin(locking).await), Reason::NoQuorum);
}
