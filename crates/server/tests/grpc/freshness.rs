//! A server that comes back with another history is refused.

use sealstone_client::{Client, ConnectOptions, Reason, Scan};

use crate::fixture::{Fixture, fill, key, reconnect, refusal};

/// Leaves the server stopped, with the copy "old" one write behind what the client has seen.
async fn store_with_an_old_copy() -> (Fixture, Client) {
    let mut fixture = Fixture::new();
    let client = fixture.client().await;
    client.put("balance", "100").await.unwrap();
    fixture.stop().await;
    fixture.copy("live", "old");
    fixture.start("live");
    reconnect(&client).await;
    client.put("balance", "0").await.unwrap();
    fixture.stop().await;
    (fixture, client)
}

#[tokio::test]
async fn a_rollback_is_refused_by_every_call_until_the_right_copy_is_back() {
    let (mut fixture, client) = store_with_an_old_copy().await;
    fixture.start("old");
    reconnect(&client).await;
    for reason in [
        refusal(client.get("balance").await),
        refusal(client.multi_get(["balance"]).await),
        refusal(client.scan(Scan::all()).await),
        refusal(client.put("balance", "50").await),
        refusal(client.create_keyspace("new").await),
        refusal(client.drop_keyspace("new").await),
        refusal(client.keyspaces().await),
        refusal(client.heartbeat().await),
        refusal(client.status().await),
        refusal(client.compact(|_| ()).await),
        refusal(client.verify(|_| ()).await),
    ] {
        assert_eq!(reason, Reason::RolledBack);
    }
    let stranger = fixture.client().await;
    assert_eq!(stranger.get("balance").await.unwrap().unwrap(), b"100", "nothing was written");

    fixture.stop().await;
    fixture.start("live");
    reconnect(&client).await;
    assert_eq!(client.get("balance").await.unwrap().unwrap(), b"0");
}

#[tokio::test]
async fn a_fork_that_has_grown_past_the_heartbeat_is_refused() {
    let (mut fixture, client) = store_with_an_old_copy().await;
    fixture.start("old");
    fill(&fixture.client().await, 10, 1).await;
    reconnect(&client).await;
    assert_eq!(refusal(client.get("balance").await), Reason::Forked);
}

#[tokio::test]
async fn another_store_under_the_same_key_is_refused() {
    let (mut fixture, client) = store_with_an_old_copy().await;
    fixture.serve(lsm::Db::create(fixture.path("other"), &key(), Default::default()).unwrap());
    reconnect(&client).await;
    assert_eq!(refusal(client.get("balance").await), Reason::Forked);
}

#[tokio::test]
async fn a_saved_token_protects_a_new_client() {
    let (mut fixture, client) = store_with_an_old_copy().await;
    fixture.start("old");
    for (token, reason) in [
        (client.last_heartbeat().unwrap(), Reason::RolledBack),
        ("not a token".to_owned(), Reason::InvalidInput),
    ] {
        let options = ConnectOptions::default().expect(token);
        let client = Client::connect(&fixture.url(), options).await.unwrap();
        assert_eq!(refusal(client.get("balance").await), reason);
    }
}

#[tokio::test]
async fn a_scan_dropped_early_still_advances_the_heartbeat() {
    let fixture = Fixture::new();
    let writer = fixture.client().await;
    let reader = fixture.client().await;
    fill(&writer, 1_000, 1_000).await;
    reader.scan(Scan::all()).await.unwrap().next().await.unwrap().unwrap();
    assert_eq!(reader.last_heartbeat().unwrap(), writer.last_heartbeat().unwrap());
}
