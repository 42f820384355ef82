//! Appending, revoking one grant, and replacing the owner. A cluster passes the same scenarios.

use futures_util::future::join_all;
use owner::{Authority, Identity};
use sealstone_client::{Batch, Client, Grant, KeyRange, Reason, Right, Scan, TransactionOptions};

use super::Site;
use crate::fixture::{reconnect, refusal};

pub fn grant(right: Right, prefix: &str) -> Grant {
    Grant { right: right.into(), keyspace: None, prefix: prefix.into() }
}

fn batch(keys: &[&str]) -> Batch {
    let mut batch = Batch::new();
    keys.iter().for_each(|key| _ = batch.put(key, "new"));
    batch
}

/// In a cluster, `log/a` and `log/z` are in different shards.
pub async fn appending(owner: &Client, who: &Identity, client: &Client) {
    owner.grant(&who.certificate, "", grant(Right::Append, "log/")).await.unwrap();
    client.put("log/a", "first").await.unwrap();
    owner.put("log/z", "first").await.unwrap();
    let mut deleting = batch(&["log/b"]);
    deleting.delete("log/y");
    let refused = [
        refusal(client.put("log/a", "second").await),
        refusal(client.put("other", "first").await),
        refusal(client.write(batch(&["log/b", "log/z"])).await),
        refusal(client.write(batch(&["log/a", "log/y"])).await),
        refusal(client.write_once(batch(&["log/a"]), "never").await),
        refusal(client.write(deleting).await),
        refusal(client.delete("log/a").await),
        refusal(client.delete_range(KeyRange::prefix("log/")).await),
        refusal(client.compare_and_swap("log/a", None, Some(b"second")).await),
        refusal(client.get("log/a").await),
        refusal(client.scan(Scan::prefix("log/")).await),
    ];
    assert_eq!(refused, [Reason::PermissionDenied; 11]);

    // A retry is told that it has succeeded, although its keys exist by then.
    for (id, keys) in [("one", &["log/c"][..]), ("two", &["log/d", "log/x"])] {
        for is_repeat in [false, true] {
            assert_eq!(client.write_once(batch(keys), id).await.unwrap().is_repeat, is_repeat);
        }
    }
    let rivals = join_all((0..16).map(|rival| client.put("log/e", [rival]))).await;
    let winners =
        Vec::from_iter((0..).zip(rivals).filter_map(|(rival, it)| it.ok().map(|_| rival)));
    assert_eq!(owner.get("log/e").await.unwrap(), Some(winners), "just one of them has won");

    // The right to read as well makes no transaction a way to overwrite.
    owner.grant(&who.certificate, "", grant(Right::Read, "log/")).await.unwrap();
    let tx = client.begin(TransactionOptions::default()).await.unwrap();
    assert_eq!(refusal(tx.put("log/a", "second").await), Reason::PermissionDenied);
    client.put("log/f", "first").await.unwrap();
    let stored = client.scan(Scan::prefix("log/").keys_only()).await.unwrap().collect().await;
    let expected =
        ["a", "c", "d", "e", "f", "x", "z"].map(|it| (format!("log/{it}").into(), vec![]));
    assert_eq!(stored.unwrap(), expected);
    for key in ["log/a", "log/z"] {
        assert_eq!(owner.get(key).await.unwrap().unwrap(), b"first");
    }
}

pub async fn revoking_one_grant(owner: &Client, who: &Identity, client: &Client) {
    let id = &who.certificate;
    let held = async || {
        let all = owner.access().await.unwrap();
        all.into_iter().find(|it| it.label == "several").map(|it| it.grants).unwrap_or_default()
    };
    let [a, z, backup] =
        [grant(Right::Write, "a"), grant(Right::Write, "z"), grant(Right::Backup, "")];
    for grant in [&a, &z, &grant(Right::Admin, ""), &backup] {
        owner.grant(id, "", grant.clone()).await.unwrap();
    }
    assert_eq!(held().await, [a.clone(), z.clone(), backup.clone()], "backup has replaced admin");
    client.export().await.unwrap();
    owner.revoke_grant(id, grant(Right::Read, "a")).await.unwrap();
    owner.revoke_grant(id, z).await.unwrap();
    assert_eq!(held().await, [a.clone(), backup.clone()]);
    client.put("a", "v").await.unwrap();
    assert_eq!(refusal(client.put("z", "v").await), Reason::PermissionDenied);
    owner.revoke_grant(id, backup).await.unwrap();
    assert_eq!(refusal(client.export().await), Reason::PermissionDenied);
    owner.revoke_grant(id, a).await.unwrap();
    assert_eq!(refusal(client.put("a", "v").await), Reason::PermissionDenied);
    assert_eq!(held().await, []);
}

/// Returns the new owner.
pub async fn replacing_the_owner(
    authority: &Authority,
    connect: impl AsyncFn(&Identity) -> Client,
) -> Identity {
    let [next, admin] = ["next", "admin"].map(|name| authority.issue_client(name).unwrap());
    let (old, new) = (connect(&authority.owner).await, connect(&next).await);
    old.grant(&admin.certificate, "", grant(Right::Admin, "")).await.unwrap();
    let usurped = connect(&admin).await.replace_owner(&next.certificate).await;
    assert_eq!(refusal(usurped), Reason::PermissionDenied);
    for unfit in [&admin, &authority.owner] {
        assert_eq!(refusal(old.replace_owner(&unfit.certificate).await), Reason::InvalidInput);
    }
    let open = old.begin(TransactionOptions::default()).await.unwrap();
    open.put("z", "old").await.unwrap();

    old.replace_owner(&next.certificate).await.unwrap();
    let refused = [
        refusal(open.commit().await),
        refusal(old.get("z").await),
        refusal(old.trim_audit(1).await),
        refusal(old.replace_owner(&authority.issue_client("third").unwrap().certificate).await),
    ];
    assert_eq!(refused, [Reason::PermissionDenied; 4]);
    new.put("z", "new").await.unwrap();
    new.trim_audit(1).await.unwrap();
    let refused = [
        refusal(new.replace_owner(&authority.owner.certificate).await),
        refusal(new.grant(&next.certificate, "", grant(Right::Read, "")).await),
    ];
    assert_eq!(refused, [Reason::InvalidInput; 2]);
    next
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_may_append_adds_keys_and_does_nothing_else() {
    let site = Site::new();
    let who = site.authority.issue_client("sensor").unwrap();
    appending(&site.owner().await, &who, &site.connect(&who).await).await;
}

#[tokio::test]
async fn one_grant_is_revoked_alone() {
    let site = Site::new();
    let who = site.authority.issue_client("several").unwrap();
    revoking_one_grant(&site.owner().await, &who, &site.connect(&who).await).await;
}

#[tokio::test]
async fn a_replaced_owner_stays_replaced_when_the_server_is_started_with_its_certificate() {
    let mut site = Site::new();
    let next = replacing_the_owner(&site.authority, async |who| site.connect(who).await).await;
    let new = site.connect(&next).await;
    site.fixture.stop().await;
    site.fixture.start("live");
    reconnect(&new).await;
    new.trim_audit(1).await.unwrap();
    assert_eq!(refusal(site.owner().await.get("z").await), Reason::PermissionDenied);
}

#[tokio::test]
async fn a_right_on_the_whole_store_takes_no_keyspace_or_prefix() {
    let site = Site::new();
    let (owner, who) = (site.owner().await, site.authority.issue_client("job").unwrap());
    let within = |right, name: &str| Grant { keyspace: Some(name.into()), ..grant(right, "") };
    for unfit in [
        grant(Right::Backup, "p"),
        grant(Right::Audit, "p"),
        within(Right::Backup, "default"),
        within(Right::Audit, "default"),
        within(Right::Append, ".etcd"),
    ] {
        assert_eq!(refusal(owner.grant(&who.certificate, "", unfit).await), Reason::InvalidInput);
    }
}
