//! Up to a limit things work; past it the error is clear, and nothing is written.

use lsm::{MAX_KEY_LEN, MAX_VALUE_LEN};
use sealstone_client::{Batch, Reason, Scan};
use sealstone_proto::v1::{PutRequest, store_client::StoreClient};
use tokio::io::AsyncReadExt;

use crate::fixture::{Fixture, fill, refusal};

#[tokio::test]
async fn the_largest_key_and_value_go_through_and_one_byte_more_does_not() {
    let fixture = Fixture::new();
    let client = fixture.client().await;
    let key = vec![1; MAX_KEY_LEN];
    let value = vec![2; MAX_VALUE_LEN];
    client.put(&key, &value).await.unwrap();
    assert!(client.get(&key).await.unwrap().unwrap() == value);

    assert_eq!(refusal(client.put(vec![1; MAX_KEY_LEN + 1], "").await), Reason::LimitExceeded);
    assert_eq!(refusal(client.put("k", vec![2; MAX_VALUE_LEN + 1]).await), Reason::LimitExceeded);
    assert_eq!(refusal(client.multi_get([&key; 3]).await), Reason::LimitExceeded);
    assert_eq!(refusal(client.multi_get(vec!["k"; 10_001]).await), Reason::LimitExceeded);
    assert!(client.scan(Scan::all()).await.unwrap().collect().await.unwrap() == [(key, value)]);
}

#[tokio::test]
async fn a_batch_may_be_as_large_as_the_engine_allows() {
    let fixture = Fixture::new();
    let client = fixture.client().await;
    // The first batch is over the engine's limit, and the second is over the protocol's too.
    for mebibytes in [65, 81] {
        let mut batch = Batch::new();
        for key in 0..mebibytes {
            batch.put([key], vec![0; 1 << 20]);
        }
        assert_eq!(refusal(client.write(batch).await), Reason::LimitExceeded);
    }
    assert_eq!(client.get([0]).await.unwrap(), None);
    fill(&client, 64, (1 << 20) - 64).await;
    assert!(client.get(63_u32.to_be_bytes()).await.unwrap().is_some());
}

#[tokio::test]
async fn the_server_itself_refuses_an_oversized_message() {
    let fixture = Fixture::new();
    let mut rpc = StoreClient::new(fixture.channel().await);
    let request = PutRequest { value: vec![0; 81 << 20], ..Default::default() };
    let status = rpc.put(request).await.unwrap_err();
    assert_eq!(Reason::of(&status), Some(Reason::LimitExceeded), "{status}");
    assert!(status.message().contains("64 MiB"));
    rpc.put(PutRequest { key: vec![1], ..Default::default() }).await.unwrap();
}

#[tokio::test]
async fn a_small_message_that_would_decode_to_a_huge_one_is_refused() {
    let fixture = Fixture::new();
    let keys = std::iter::repeat_n("", 1_100_000);
    let error = fixture.client().await.multi_get(keys).await.unwrap_err();
    assert!(error.to_string().contains("over a million"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_never_speaks_loses_its_connection() {
    let fixture = Fixture::new();
    let mut socket = tokio::net::TcpStream::connect(fixture.address).await.unwrap();
    // The server's settings are all that comes before the end.
    assert!(socket.read_to_end(&mut Vec::new()).await.unwrap() < 100);
}

#[tokio::test]
async fn unread_replies_are_bounded_and_leave_small_calls_alone() {
    let fixture = Fixture::new();
    let client = fixture.client().await;
    fill(&client, 8, MAX_VALUE_LEN / 4).await;
    let mut unread = Vec::new();
    let error = loop {
        match client.scan(Scan::all()).await {
            Ok(scan) => unread.push(scan),
            Err(error) => break error,
        }
    };
    assert!(
        error.reason() == Some(Reason::Busy) && error.to_string().contains("unread"),
        "{error}"
    );
    let other = fixture.client().await;
    other.put("small", "v").await.unwrap();
    assert_eq!(other.get("small").await.unwrap().unwrap(), b"v");

    drop(unread);
    while let Err(error) = other.get([0; 4]).await {
        assert_eq!(error.reason(), Some(Reason::Busy));
    }
}
