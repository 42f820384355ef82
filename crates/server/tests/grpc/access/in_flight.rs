//! Writes that were begun under rights which have since changed.

use sealstone_client::{Grant, KeyRange, Reason, Right, TransactionOptions};

use super::Site;
use crate::fixture::{eventually, refusal};

#[tokio::test]
async fn a_prepared_write_commits_only_under_the_rights_of_now() {
    let mut site = Site::new();
    let who = site.client_with(Right::Write, None, "a").await;
    site.owner().await.create_keyspace("other").await.unwrap();
    let client = site.connect(&who).await;
    for name in ["put", "delete", "range", "keyspace", "allowed"] {
        let tx = client.begin(TransactionOptions::default()).await.unwrap();
        match name {
            "put" => tx.put("a1", "").await,
            "delete" => tx.delete("a2").await,
            "range" => tx.delete_range(KeyRange::new("abx".."ad")).await,
            "keyspace" => tx.keyspace("other").put("ab1", "").await,
            _ => tx.delete_range(KeyRange::prefix("ab2")).await.and(tx.put("ab1", "").await),
        }
        .unwrap();
        tx.prepare(name).await.unwrap();
    }
    let owner = site.owner().await;
    owner.revoke(&who.certificate).await.unwrap();
    for (right, keyspace, prefix) in
        [(Right::Write, Some("default"), "ab"), (Right::Read, None, "")]
    {
        let keyspace = keyspace.map(String::from);
        let grant = Grant { right: right.into(), keyspace, prefix: prefix.into() };
        owner.grant(&who.certificate, "", grant).await.unwrap();
    }
    site.fixture.stop().await;
    site.fixture.start("live");

    let client = site.connect(&who).await;
    for name in ["put", "delete", "range", "keyspace"] {
        assert_eq!(refusal(client.commit_prepared(name).await), Reason::PermissionDenied, "{name}");
    }
    client.commit_prepared("allowed").await.unwrap();
    client.rollback_prepared("delete").await.unwrap();
    let owner = site.owner().await;
    assert_eq!(owner.get("a1").await.unwrap(), None);
    for name in owner.prepared().await.unwrap() {
        owner.commit_prepared(&name).await.unwrap();
    }
    assert!(owner.get("a1").await.unwrap().is_some());
}

#[tokio::test]
async fn no_write_lands_after_the_revocation_of_its_right_has_returned() {
    let site = Site::new();
    let who = site.client_with(Right::Write, None, "").await;
    let client = site.connect(&who).await;
    let owner = site.owner().await;
    let lock = owner.begin(TransactionOptions::default().pessimistic(true)).await.unwrap();
    lock.get("k").await.unwrap();

    let write = client.put("k", "late");
    let revoke = async {
        // After this pause the write should be waiting for the lock. If it is late, it is refused,
        // and the test passes but shows less.
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        owner.revoke(&who.certificate).await.unwrap();
        site.fixture.db().get("k").unwrap()
    };
    let unlock = async {
        eventually("the revocation is in force", async || client.get("k").await.is_err()).await;
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        lock.rollback().await;
    };
    let (_, at_revocation, ()) = tokio::join!(write, revoke, unlock);
    assert_eq!(site.fixture.db().get("k").unwrap(), at_revocation);
}
