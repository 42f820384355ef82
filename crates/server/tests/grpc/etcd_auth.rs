//! etcd's users and roles, beside Sealstone's grants. A real etcd checks the replies elsewhere.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use etcd::wire::{auth_client::AuthClient, permission::Type, *};
use prost::Message;
use sealstone_client::Right;
use serde_json::json;
use tonic::{Code, Request, Status, transport::Channel};

use crate::access::Site;
use crate::etcd_api::{Etcd, serve};
use crate::http::Http;

/// Adds a user with the password `secret`, and a role of the same name that may read and write
/// the `ranges`.
pub async fn add_user(channel: &Channel, name: &str, ranges: &[(&str, &str)]) {
    let mut auth = AuthClient::new(channel.clone());
    let user =
        AuthUserAddRequest { name: name.into(), password: "secret".into(), ..Default::default() };
    auth.user_add(user).await.unwrap();
    auth.role_add(AuthRoleAddRequest { name: name.into() }).await.unwrap();
    auth.user_grant_role(AuthUserGrantRoleRequest { user: name.into(), role: name.into() })
        .await
        .unwrap();
    for (key, end) in ranges {
        let perm = Some(Permission {
            perm_type: Type::Readwrite.into(),
            key: (*key).into(),
            range_end: (*end).into(),
        });
        auth.role_grant_permission(AuthRoleGrantPermissionRequest { name: name.into(), perm })
            .await
            .unwrap();
    }
}

pub async fn enable(channel: &Channel) {
    add_user(channel, "root", &[]).await;
    AuthClient::new(channel.clone()).auth_enable(AuthEnableRequest {}).await.unwrap();
}

pub async fn log_in(channel: &Channel, name: &str) -> String {
    let request = AuthenticateRequest { name: name.into(), password: "secret".into() };
    AuthClient::new(channel.clone()).authenticate(request).await.unwrap().into_inner().token
}

/// An empty token is left out.
pub fn with<T>(token: &str, message: T) -> Request<T> {
    let mut request = Request::new(message);
    if !token.is_empty() {
        request.metadata_mut().insert("token", token.parse().unwrap());
    }
    request
}

pub async fn put(etcd: &Etcd, token: &str, key: &str, lease: i64) -> Code {
    let put = PutRequest { key: key.into(), lease, ..Default::default() };
    code(etcd.kv().put(with(token, put)).await)
}

fn code<T>(outcome: Result<T, Status>) -> Code {
    outcome.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn a_role_narrows_a_grant_and_never_widens_it() {
    let mut site = Site::new();
    site.fixture.restart_with_etcd(Default::default()).await;
    let owner = site.channel(Some(&site.authority.owner)).await.unwrap();
    let ada = site.client_named("ada", Right::Write, Some(".etcd"), "b").await;
    let etcd = Etcd(site.channel(Some(&ada)).await.unwrap());
    add_user(&owner, "ada", &[("a", "b5")]).await;
    assert_eq!(put(&etcd, "", "b7", 0).await, Code::Ok);
    enable(&owner).await;

    // Without a token, the certificate's common name is the user.
    let root = log_in(&etcd.0, "root").await;
    for (key, as_ada, as_root) in [("a", false, false), ("b1", true, true), ("b7", false, true)] {
        for (token, is_allowed) in [("", as_ada), (&*root, as_root)] {
            let expected = if is_allowed { Code::Ok } else { Code::PermissionDenied };
            assert_eq!(put(&etcd, token, key, 0).await, expected, "{key}");
        }
    }
    let disable =
        AuthClient::new(etcd.0.clone()).auth_disable(with(&root, AuthDisableRequest {})).await;
    assert_eq!(code(disable), Code::PermissionDenied);
    assert_eq!(put(&Etcd(owner), "", "b1", 0).await, Code::PermissionDenied);

    let mut http = Http::tls(&site, &ada, 1).await;
    let body = json!({"key": STANDARD.encode("b7")}).to_string();
    assert_eq!(http.post("kv/put", &body).await.0, 403);
    assert_eq!(http.post_with("kv/put", &[("authorization", &root)], &body).await.0, 200);
    // Only another member may say who the user is.
    let login = machine::etcd::Login { name: "root".into(), stamp: None };
    let claimed = URL_SAFE_NO_PAD.encode(login.encode_to_vec());
    assert_eq!(http.post_with("kv/put", &[("sealstone-login", &claimed)], &body).await.0, 403);
}

#[tokio::test]
async fn a_token_outlives_a_restart_and_not_its_password_or_its_user() {
    let (mut fixture, etcd) = serve(|_| {}).await;
    add_user(&etcd.0, "ada", &[("k", "")]).await;
    enable(&etcd.0).await;
    let (root, ada) = (log_in(&etcd.0, "root").await, log_in(&etcd.0, "ada").await);
    fixture.restart_with_etcd(Default::default()).await;
    let etcd = Etcd(fixture.channel().await);
    let mut auth = AuthClient::new(etcd.0.clone());
    assert_eq!(put(&etcd, &ada, "k", 0).await, Code::Ok);
    assert_eq!(put(&etcd, "", "k", 0).await, Code::InvalidArgument);

    let same = AuthUserChangePasswordRequest {
        name: "ada".into(),
        password: "secret".into(),
        ..Default::default()
    };
    auth.user_change_password(with(&root, same)).await.unwrap();
    assert_eq!(put(&etcd, &ada, "k", 0).await, Code::Unauthenticated);

    let ada = log_in(&etcd.0, "ada").await;
    auth.user_delete(with(&root, AuthUserDeleteRequest { name: "ada".into() })).await.unwrap();
    let again = AuthUserAddRequest { name: "ada".into(), ..Default::default() };
    auth.user_add(with(&root, again)).await.unwrap();
    assert_eq!(put(&etcd, &ada, "k", 0).await, Code::Unauthenticated);

    auth.auth_disable(with(&root, AuthDisableRequest {})).await.unwrap();
    assert_eq!(put(&etcd, &root, "k", 0).await, Code::Ok);
    auth.auth_enable(AuthEnableRequest {}).await.unwrap();
    assert_eq!(put(&etcd, &root, "k", 0).await, Code::Unauthenticated);
}

#[tokio::test]
async fn a_token_from_a_lost_future_ends_with_its_password_too() {
    let (mut fixture, etcd) = serve(|_| {}).await;
    enable(&etcd.0).await;
    fixture.stop().await;
    fixture.copy("live", "old");
    fixture.start("live");
    let channel = fixture.channel().await;
    let early = log_in(&channel, "root").await;
    for name in ["a", "b", "c"] {
        let role = AuthRoleAddRequest { name: name.into() };
        AuthClient::new(channel.clone()).role_add(with(&early, role)).await.unwrap();
    }
    let late = log_in(&channel, "root").await;
    fixture.stop().await;
    fixture.start("old");
    let etcd = Etcd(fixture.channel().await);
    let change = AuthUserChangePasswordRequest {
        name: "root".into(),
        password: "new".into(),
        ..Default::default()
    };
    AuthClient::new(etcd.0.clone()).user_change_password(with(&early, change)).await.unwrap();
    assert_eq!(put(&etcd, &late, "k", 0).await, Code::Unauthenticated);
}

#[tokio::test]
async fn a_watch_ends_with_its_right_and_the_servers_chores_go_on() {
    let (_fixture, mut etcd) = serve(|it| it.keep_revisions = Some(0)).await;
    let mut anonymous = etcd.watch("k", |_| {}).await;
    enable(&etcd.0).await;
    let root = log_in(&etcd.0, "root").await;
    etcd.leases().lease_grant(with(&root, LeaseGrantRequest { id: 1, ttl: 2 })).await.unwrap();
    assert_eq!(put(&etcd, &root, "leased", 1).await, Code::Ok);
    let read = async |revision| {
        let range = RangeRequest { key: "leased".into(), revision, ..Default::default() };
        etcd.kv().range(with(&root, range)).await.map(|reply| reply.into_inner().count)
    };
    let is_tidy = async || read(0).await.unwrap() == 0 && code(read(2).await) == Code::OutOfRange;
    crate::fixture::eventually("the lease has ended, and its revision is compacted", is_tidy).await;

    assert_eq!(put(&etcd, &root, "k", 0).await, Code::Ok);
    let reply = anonymous.next().await;
    assert!(
        reply.canceled
            && reply.events.is_empty()
            && reply.cancel_reason.contains("user name is empty")
    );
}

#[tokio::test]
async fn a_key_joins_a_lease_only_if_its_client_may_write_the_leases_other_keys() {
    let mut site = Site::new();
    site.fixture.restart_with_etcd(Default::default()).await;
    let mut owner = Etcd(site.channel(Some(&site.authority.owner)).await.unwrap());
    let ada = site.client_named("ada", Right::Write, Some(".etcd"), "b").await;
    let ada = Etcd(site.channel(Some(&ada)).await.unwrap());
    add_user(&owner.0, "ada", &[("b1", ""), ("b3", "b5"), ("b5", "b6"), ("b8", "\0")]).await;
    let others = [
        ("a", false, false),
        ("b2", true, false),
        ("b55", true, true),
        ("b6", true, false),
        ("c", false, false),
    ];
    for (id, (other, by_grant, _)) in (1..).zip(others) {
        owner.grant(id, 600).await;
        for key in ["b1".into(), format!("b3{id}"), format!("b9{id}")] {
            owner.put_with_lease(&key, "", id).await;
        }
        owner.put_with_lease(other, "", id).await;
        assert_eq!(put(&ada, "", "b4", id).await == Code::Ok, by_grant, "{other}");
    }
    enable(&owner.0).await;
    for (id, (other, _, by_role)) in (1..).zip(others) {
        assert_eq!(put(&ada, "", "b4", id).await == Code::Ok, by_role, "{other}");
        let revoked = ada.leases().lease_revoke(LeaseRevokeRequest { id }).await;
        assert_eq!(revoked.is_ok(), by_role, "{other}");
    }
}
