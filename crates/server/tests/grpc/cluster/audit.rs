//! The audit trail and the exact rights, with one group and with shards.

use sealstone_client::{AuditFilter, AuditLevel, Reason};
use sealstone_proto::v1::cluster_client::ClusterClient;
use sealstone_proto::v1::{ConfigureRequest, GetMemberRequest, ListMembersRequest, RecoverRequest};
use tonic::Code;

use super::Cluster;
use crate::access::exact;
use crate::audit::{self, assert_news, news, rule};
use crate::fixture::{eventually, refusal};

async fn split_at(keys: &[&str]) -> Cluster {
    let cluster = Cluster::of_three().await;
    for key in keys {
        cluster.split("", key.as_bytes()).await;
    }
    cluster
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_through_any_member_have_their_entries() {
    for splits in [&[][..], &["s"]] {
        let cluster = split_at(splits).await;
        let who = cluster.authority.issue_client("app").unwrap();
        let owner = cluster.client(0).await;
        audit::native_calls(&owner, &who, &cluster.client_as(&who, 1).await).await;
        owner.set_audit_rule(rule(AuditLevel::Off, "r/")).await.unwrap();
        audit::etcd_calls(&owner, cluster.etcd(2).await).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn appending_and_revoking_one_grant_hold_in_every_shard() {
    for splits in [&[][..], &["log/m"]] {
        let cluster = split_at(splits).await;
        let owner = cluster.client(0).await;
        let [sensor, several] =
            ["sensor", "several"].map(|it| cluster.authority.issue_client(it).unwrap());
        exact::appending(&owner, &sensor, &cluster.client_as(&sensor, 1).await).await;
        exact::revoking_one_grant(&owner, &several, &cluster.client_as(&several, 2).await).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_next_owner_alone_changes_the_cluster() {
    let mut cluster = split_at(&["m"]).await;
    let connect = async |who: &_| cluster.client_as(who, 1).await;
    let next = exact::replacing_the_owner(&cluster.authority, connect).await;
    for index in 0..3 {
        let configure = ConfigureRequest { copies: Some(3), split_bytes: None };
        let mut old = ClusterClient::new(cluster.channel(index).await);
        assert_eq!(old.configure(configure).await.unwrap_err().code(), Code::PermissionDenied);
        let mut new = ClusterClient::new(cluster.channel_as(&next, index).await);
        new.configure(configure).await.unwrap();
        let members = new.list_members(ListMembersRequest {}).await.unwrap().into_inner().entries;
        assert_eq!(members.iter().filter(|it| it.member.is_some()).count(), 3);
    }

    // The members are started with the first owner's certificate, and have no quorum.
    for index in 0..3 {
        cluster.stop(index).await;
    }
    cluster.start(0);
    let is_known = async || {
        let mut new = ClusterClient::new(cluster.channel_as(&next, 0).await);
        new.get_member(GetMemberRequest {}).await.is_ok()
    };
    eventually("the member has read its disk", is_known).await;
    let recovery = RecoverRequest { accept_loss: Some(1), ..RecoverRequest::default() };
    let denial = ClusterClient::new(cluster.channel(0).await).recover(recovery).await.unwrap_err();
    assert_eq!(denial.code(), Code::PermissionDenied);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_split_keeps_each_entry_once_and_passes_the_rules_on() {
    let cluster = Cluster::of_three().await;
    let owner = cluster.client(0).await;
    let trail = &mut owner.audit_trail(AuditFilter::default());
    let mut founding = Vec::new();
    let is_whole = async || {
        founding.extend(news(trail).await);
        founding.len() == 5
    };
    eventually("the founding is recorded", is_whole).await;
    founding.sort();
    let [founder, second, third] = [0, 1, 2].map(|index| cluster.peer_address(index));
    let mut expected = vec![format!("owner found {founder}")];
    for address in [second, third] {
        expected.extend(["owner Begun", "owner"].map(|it| format!("{it} add-member {address}")));
    }
    expected.sort();
    assert_eq!(founding, expected);

    owner.set_audit_rule(rule(AuditLevel::Writes, "")).await.unwrap();
    owner.put("z", "v").await.unwrap();
    assert_news(trail, &["owner set-audit-rule * writes", "owner put z"]).await;
    for key in ["m", "t"] {
        cluster.split("", key.as_bytes()).await;
        owner.put("z", "v").await.unwrap();
        let splits = [format!("owner Begun split {key}"), format!("owner split {key}")];
        assert_news(trail, &[&splits[0], &splits[1], "owner put z"]).await;
    }
    let puts = AuditFilter { action: Some("put".into()), ..AuditFilter::default() };
    assert_news(&mut cluster.client(1).await.audit_trail(puts), &["owner put z"; 3]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_is_cut_off_answers_no_audited_read() {
    let cluster = Cluster::of_three().await;
    let [_, follower, _] = cluster.roles().await;
    let client = cluster.client(follower).await;
    client.set_audit_rule(rule(AuditLevel::ReadsAndWrites, "r/")).await.unwrap();
    cluster.cut_off(follower);
    let local = client.freshness(sealstone_client::Freshness::Local);
    local.get("free").await.unwrap();
    assert_eq!(refusal(local.get("r/1").await), Reason::NoQuorum);
}
