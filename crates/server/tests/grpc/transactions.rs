//! Transactions, swaps and request ids over the wire.

use std::time::Duration;

use sealstone_client::{Batch, KeyRange, Reason, Scan, Swap, TransactionOptions};
use sealstone_proto::v1::transact_request::{self as step, Begin, Step};
use sealstone_proto::v1::{Entry, Operation, TransactRequest, operation::Change, store_client};
use tokio_stream::StreamExt;

use crate::fixture::{Fixture, eventually, fill, reconnect, refusal};

fn locking() -> TransactionOptions {
    TransactionOptions::default().pessimistic(true)
}

#[tokio::test]
async fn a_transaction_reads_its_own_writes_in_pages_and_across_keyspaces() {
    let fixture = Fixture::new();
    let client = fixture.client().await;
    let other = client.create_keyspace("other").await.unwrap();
    fill(&client, 300, 1000).await;
    for options in [TransactionOptions::default(), locking()] {
        let tx = client.begin(options).await.unwrap();
        tx.delete_range(KeyRange::new([0, 0, 1]..)).await.unwrap();
        tx.put("own", "").await.unwrap();
        tx.keyspace("other").put("k", "v").await.unwrap();
        assert_eq!(tx.scan(Scan::all()).await.unwrap().len(), 257);
        assert_eq!(tx.scan(Scan::all().reverse().limit(1)).await.unwrap()[0].0, b"own");
        assert_eq!(tx.scan(Scan::prefix([0, 0, 0, 255])).await.unwrap().len(), 1);
        assert_eq!(other.get("k").await.unwrap(), None);
        tx.commit().await.unwrap();
        assert_eq!(other.get("k").await.unwrap().unwrap(), b"v");
        other.delete("k").await.unwrap();
    }
}

#[tokio::test]
async fn a_conflict_is_reported_and_transact_runs_again() {
    let fixture = Fixture::new();
    let client = &fixture.client().await;
    let tx = client.begin(TransactionOptions::default()).await.unwrap();
    tx.scan(Scan::prefix("p")).await.unwrap();
    client.put("phantom", "").await.unwrap();
    tx.put("k", "lost").await.unwrap();
    assert_eq!(refusal(tx.commit().await), Reason::Conflict);

    let mut runs = 0;
    let work = client.transact(|tx| {
        runs += 1;
        async move {
            let seen = tx.get("k").await?;
            if seen.is_none() {
                client.put("k", "rival").await?;
            }
            tx.put("copy", seen.unwrap_or_default()).await
        }
    });
    work.await.unwrap();
    assert_eq!((runs, client.get("copy").await.unwrap().unwrap()), (2, b"rival".into()));
}

#[tokio::test]
async fn a_client_that_idles_or_vanishes_loses_its_locks_and_its_writes() {
    let fixture = Fixture::new();
    let client = fixture.client().await;
    let idle = client.begin(locking().idle_timeout(Duration::from_millis(500))).await.unwrap();
    idle.put("a", "idle").await.unwrap();
    let gone = fixture.client().await.begin(locking()).await.unwrap();
    gone.put("b", "gone").await.unwrap();
    let hasty = client.begin(locking().lock_timeout(Duration::ZERO)).await.unwrap();
    assert_eq!(refusal(hasty.get("b").await), Reason::LockTimeout);
    drop(gone);

    let patient = client.begin(locking().lock_timeout(Duration::from_secs(20))).await.unwrap();
    assert_eq!(patient.scan(Scan::all()).await.unwrap(), []);
    assert_eq!(refusal(idle.commit().await), Reason::TransactionIdle);
}

#[tokio::test]
async fn too_many_and_too_large_are_refused() {
    let fixture = Fixture::with(
        lsm::Options::default().memory_budget(8 << 20),
        server::Transport::insecure_plaintext(),
    );
    let client = fixture.client().await;
    let mut open = Vec::new();
    while let Ok(tx) = client.begin(locking()).await {
        open.push(tx);
    }
    assert_eq!((open.len(), refusal(client.begin(locking()).await)), (32, Reason::Busy));
    assert_eq!(refusal(open[0].put("k", vec![0; 4 << 20]).await), Reason::LimitExceeded);
    let endless = TransactionOptions::default().idle_timeout(Duration::MAX);
    assert_eq!(refusal(client.begin(endless).await), Reason::InvalidInput);
}

#[tokio::test]
async fn request_ids_and_prepared_transactions_survive_a_restart() {
    let mut fixture = Fixture::new();
    let client = fixture.client().await;
    let write = async |value: &str| {
        let batch = std::mem::take(Batch::new().put("once", value));
        client.write_once(batch, "id").await.unwrap().is_repeat
    };
    assert!(!write("first").await);
    let tx = client.begin(locking()).await.unwrap();
    tx.put("prepared", "yes").await.unwrap();
    tx.prepare("p").await.unwrap();

    fixture.stop().await;
    fixture.start("live");
    reconnect(&client).await;
    assert!(write("second").await && client.resolve_request("id").await.unwrap());
    assert!(!client.resolve_request("other").await.unwrap());
    assert_eq!(client.prepared().await.unwrap(), ["p"]);
    client.commit_prepared("p").await.unwrap();
    assert_eq!(refusal(client.rollback_prepared("p").await), Reason::NotPrepared);
    let values = client.multi_get(["once", "prepared"]).await.unwrap();
    assert_eq!(values, [Some(b"first".into()), Some(b"yes".into())]);
}

#[tokio::test]
async fn a_refused_swap_says_what_it_found() {
    let fixture = Fixture::new();
    let client = fixture.client().await;
    assert_eq!(client.compare_and_swap("k", Some(b""), None).await.unwrap(), Swap::Refused(None));
    assert!(matches!(client.compare_and_swap("k", None, Some(b"")).await.unwrap(), Swap::Done(_)));
    assert_eq!(
        client.compare_and_swap("k", None, None).await.unwrap(),
        Swap::Refused(Some(vec![]))
    );
}

#[tokio::test]
async fn a_slow_reader_is_told_what_became_of_its_transaction() {
    let fixture = Fixture::new();
    fixture.client().await.put("large", vec![0; 8 << 20]).await.unwrap();
    let get = |key: &str| Some(Step::Get(step::Get { key: key.into(), ..Default::default() }));
    let mut outcomes = Vec::new();
    for (first_read, further_reads) in [("small", 0), ("large", 0), ("large", 1), ("large", 2)] {
        let key = format!("{first_read} {further_reads}");
        let put = Change::Put(Entry { key: key.clone().into(), value: Vec::new() });
        let mut requests = vec![TransactRequest {
            begin: Some(Begin { idle_timeout_ms: 200, ..Default::default() }),
            operations: vec![Operation { keyspace: String::new(), change: Some(put) }],
            step: get(first_read),
            ..Default::default()
        }];
        let steps = std::iter::repeat_n(get("small"), further_reads);
        let steps = steps.chain([Some(Step::Commit(Default::default()))]);
        requests.extend(steps.map(|step| TransactRequest { step, ..Default::default() }));

        let mut rpc = store_client::StoreClient::new(fixture.channel().await)
            .max_decoding_message_size(usize::MAX);
        let requests = tokio_stream::iter(requests).chain(tokio_stream::pending());
        let replies = rpc.transact(requests).await.unwrap().into_inner();
        tokio::time::sleep(Duration::from_millis(600)).await;
        let told = replies.collect::<Result<Vec<_>, _>>().await.err();
        let told = told.map(|status| Reason::of(&status).unwrap());
        let is_stored = fixture.db().get(key).unwrap().is_some();
        assert_eq!(told, (!is_stored).then_some(Reason::TransactionIdle));
        outcomes.push(is_stored);
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}

#[tokio::test]
async fn a_transaction_that_can_never_fit_is_too_large_beside_others_too() {
    let options = lsm::Options::default().memory_budget(8 << 20);
    let fixture = Fixture::with(options, server::Transport::insecure_plaintext());
    let client = fixture.client().await;
    let other = client.begin(TransactionOptions::default()).await.unwrap();
    other.put("other", vec![0; 1 << 20]).await.unwrap();

    let tx = client.begin(TransactionOptions::default()).await.unwrap();
    let mut keys = 0_u8..100;
    let error = loop {
        if let Err(error) = tx.put([keys.next().unwrap()], vec![0; 100_000]).await {
            break error;
        }
    };
    assert_eq!(error.reason(), Some(Reason::LimitExceeded), "{error}");
    other.commit().await.unwrap();
}

#[tokio::test]
async fn a_transaction_is_charged_for_what_it_holds_and_no_longer() {
    let fixture = Fixture::new();
    let client = fixture.client().await;
    client.put("large", vec![0; 8 << 20]).await.unwrap();
    let tx = client.begin(TransactionOptions::default()).await.unwrap();
    tx.get("large").await.unwrap();
    fixture.memory_falls_to(64 << 10).await;

    tx.put("own", vec![0; 4 << 20]).await.unwrap();
    fixture.memory_falls_to((4 << 20) + (64 << 10)).await;
    assert!(fixture.metric("traffic_bytes").await > 4 << 20);
    drop(tx);
    eventually("all comes back", async || fixture.metric("traffic_bytes").await == 0).await;
}

#[tokio::test]
async fn a_transaction_does_not_see_a_keyspace_before_and_after_it_is_made_again() {
    let fixture = Fixture::new();
    let client = fixture.client().await;
    client.create_keyspace("again").await.unwrap().put("k", "first").await.unwrap();
    let tx = client.begin(TransactionOptions::default()).await.unwrap().keyspace("again");
    assert_eq!(tx.get("k").await.unwrap().unwrap(), b"first");
    client.drop_keyspace("again").await.unwrap();
    client.create_keyspace("again").await.unwrap();
    assert_eq!(refusal(tx.get("k").await), Reason::Conflict);
}
