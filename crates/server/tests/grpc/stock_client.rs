//! What a client generated from the `.proto` alone sees.

use sealstone_proto::v1::{self, Reason, store_client::StoreClient};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use crate::fixture::Fixture;

#[tokio::test]
async fn single_writes_apply_and_their_heartbeats_cover_them() {
    let fixture = Fixture::new();
    let mut rpc = StoreClient::new(fixture.channel().await);
    for key in ["a", "b", "c"] {
        let request = v1::PutRequest { key: key.into(), value: "v".into(), ..Default::default() };
        let reply = rpc.put(request).await.unwrap().into_inner();
        assert_eq!(reply.heartbeat.unwrap().sequence, reply.sequence);
    }
    rpc.delete(v1::DeleteRequest { key: "a".into(), ..Default::default() }).await.unwrap();
    let range = Some(v1::KeyRange::new("c"..));
    rpc.delete_range(v1::DeleteRangeRequest { range, ..Default::default() }).await.unwrap();

    let mut pages = rpc.scan(v1::ScanRequest::default()).await.unwrap().into_inner();
    let page = pages.message().await.unwrap().unwrap();
    assert_eq!(page.entries, [v1::Entry { key: "b".into(), value: "v".into() }]);
    assert!(page.last && pages.message().await.unwrap().is_none());
}

#[tokio::test]
async fn malformed_requests_name_what_is_wrong() {
    let fixture = Fixture::new();
    let mut rpc = StoreClient::new(fixture.channel().await);
    let operations = vec![v1::Operation::default()];
    for (reply, cause) in [
        (rpc.delete_range(v1::DeleteRangeRequest::default()).await, "`range` is missing"),
        (rpc.batch(v1::BatchRequest { operations, ..Default::default() }).await, "operations[0]"),
        (rpc.put(v1::PutRequest { durability: 9, ..Default::default() }).await, "durability 9"),
    ] {
        let status = reply.unwrap_err();
        assert_eq!(Reason::of(&status), Some(Reason::InvalidInput));
        assert!(status.message().contains(cause), "{status}");
    }
}

#[tokio::test]
async fn health_and_reflection_know_the_store() {
    let fixture = Fixture::new();
    assert_eq!(fixture.health("sealstone.v1.Store").await, ServingStatus::Serving);

    let message_request = Some(MessageRequest::ListServices(String::new()));
    let requests = tokio_stream::once(ServerReflectionRequest { host: "".into(), message_request });
    let mut reflection = ServerReflectionClient::new(fixture.channel().await);
    let mut replies = reflection.server_reflection_info(requests).await.unwrap().into_inner();
    let reply = replies.message().await.unwrap().unwrap().message_response;
    let Some(MessageResponse::ListServicesResponse(list)) = reply else { panic!("{reply:?}") };
    for name in ["sealstone.v1.Store", "grpc.health.v1.Health"] {
        assert!(list.service.iter().any(|service| service.name == name), "{name} is not listed");
    }
}
