//! A changed byte on disk reaches the client as `DATA_LOSS`.

use std::fs;

use sealstone_client::{Reason, Scan};
use sealstone_proto::v1::{GetRequest, store_client::StoreClient};
use tonic_health::pb::health_check_response::ServingStatus;

use crate::fixture::{Fixture, files, fill, refusal};

async fn store_with_a_flipped_byte() -> Fixture {
    let mut fixture = Fixture::new();
    let client = fixture.client().await;
    fill(&client, 2_000, 1_000).await;
    client.compact(|_| ()).await.unwrap();
    fixture.stop().await;

    let files = files(&fixture.path("live"));
    let table = files.iter().max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    let mut bytes = fs::read(table).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(table, bytes).unwrap();
    fixture.start("live");
    fixture
}

#[tokio::test]
async fn a_scan_ends_in_the_error_and_the_server_turns_unhealthy() {
    let fixture = store_with_a_flipped_byte().await;
    let client = fixture.client().await;
    assert_eq!(fixture.health("").await, ServingStatus::Serving);

    let entries = client.scan(Scan::all()).await.unwrap();
    assert_eq!(refusal(entries.collect().await), Reason::Tampered);

    let request = GetRequest { key: vec![0; 4], ..Default::default() };
    let status = StoreClient::new(fixture.channel().await).get(request).await.unwrap_err();
    assert_eq!(status.code(), tonic::Code::DataLoss);
    assert_eq!(fixture.health("").await, ServingStatus::NotServing);
    assert_eq!(fixture.health("sealstone.v1.Store").await, ServingStatus::NotServing);
    assert!(client.status().await.unwrap_err().to_string().contains(".sst"));
}

#[tokio::test]
async fn verify_finds_it() {
    let fixture = store_with_a_flipped_byte().await;
    assert_eq!(refusal(fixture.client().await.verify(|_| ()).await), Reason::Tampered);
    assert_eq!(fixture.health("").await, ServingStatus::NotServing);
}
