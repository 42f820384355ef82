//! What ordinary clients do with a connection, frame by frame.

use std::io::Write;

use bytes::Bytes;
use etcd::wire::{LeaseKeepAliveRequest, LeaseKeepAliveResponse, PutRequest};
use flate2::{Compression, write::GzEncoder};
use h2::client::{Builder, ResponseFuture, SendRequest};
use prost::Message;
use sealstone_client::{Client, ConnectOptions, Reason, TransactionOptions};
use sealstone_proto::v1::{self, Operation, TransactRequest, operation::Change};
use tokio::net::TcpStream;
use tonic::{Code, Status};

use crate::etcd_api::{Etcd, serve};
use crate::fixture::{Fixture, eventually, soon};

const PUT: &str = "/etcdserverpb.KV/Put";

struct Connection(SendRequest<Bytes>);

type Call = (ResponseFuture, h2::SendStream<Bytes>);

impl Connection {
    async fn to(fixture: &Fixture) -> Self {
        let socket = TcpStream::connect(fixture.address).await.unwrap();
        let mut settings = Builder::new();
        settings.initial_window_size(8 << 20).initial_connection_window_size(64 << 20);
        let (calls, connection) = settings.handshake(socket).await.unwrap();
        tokio::spawn(connection);
        Self(calls)
    }

    async fn open(&self, path: &str, headers: &[(&str, &str)]) -> Call {
        let mut request = hyper::Request::post(format!("http://server{path}"));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let mut calls = self.0.clone().ready().await.unwrap();
        calls.send_request(request.body(()).unwrap(), false).unwrap()
    }

    async fn unary(&self, path: &str, headers: &[(&str, &str)], body: Bytes) -> Status {
        let (reply, mut requests) = self.open(path, headers).await;
        requests.send_data(body, true).unwrap();
        finish(reply).await.1
    }

    async fn put(&self) -> Code {
        soon("a put is answered", self.unary(PUT, &[], frame(0, &put(1)))).await.code()
    }
}

fn frame(flag: u8, message: &[u8]) -> Bytes {
    [&[flag][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}

fn gzip(message: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(message).unwrap();
    frame(1, &encoder.finish().unwrap())
}

fn put(len: usize) -> Vec<u8> {
    PutRequest { key: "k".into(), value: vec![b'v'; len], ..Default::default() }.encode_to_vec()
}

/// The messages of a reply, and its status.
async fn finish(reply: ResponseFuture) -> (Vec<Vec<u8>>, Status) {
    let (head, mut body) = reply.await.unwrap().into_parts();
    let mut bytes = Vec::new();
    while let Some(data) = body.data().await {
        bytes.extend(data.unwrap());
    }
    let mut messages = Vec::new();
    let mut rest = &bytes[..];
    while let Some(([_, length @ ..], after)) = rest.split_first_chunk::<5>() {
        let message;
        (message, rest) = after.split_at(u32::from_be_bytes(*length) as usize);
        messages.push(message.to_vec());
    }
    let trailers = body.trailers().await.unwrap().unwrap_or(head.headers);
    (messages, Status::from_header_map(&trailers).unwrap())
}

#[tokio::test]
async fn a_burst_of_keep_alives_is_answered_and_shares_its_witness_rounds() {
    let (mut fixture, _) = serve(|_| {}).await;
    fixture.restart_with_witness().await;
    Etcd(fixture.channel().await).grant(7, 600).await;
    let rounds = fixture.db().stats().witness_rounds;

    let connection = Connection::to(&fixture).await;
    let (reply, mut requests) = connection.open("/etcdserverpb.Lease/LeaseKeepAlive", &[]).await;
    let keep_alive = frame(0, &LeaseKeepAliveRequest { id: 7 }.encode_to_vec());
    (0..20_000).for_each(|_| requests.send_data(keep_alive.clone(), false).unwrap());
    requests.send_data(Bytes::new(), true).unwrap();
    let (replies, status) = soon("all are answered", finish(reply)).await;
    assert_eq!((replies.len(), status.code()), (20_000, Code::Ok));
    assert!(replies.iter().all(|it| LeaseKeepAliveResponse::decode(&**it).unwrap().ttl == 600));
    assert!(fixture.db().stats().witness_rounds - rounds < 1000);
}

#[tokio::test]
async fn thousands_of_streams_on_one_connection_are_served() {
    let (_fixture, mut etcd) = serve(|_| {}).await;
    let mut watches = Vec::new();
    for _ in 0..2000 {
        watches.push(soon("a watch is created", etcd.watch("k", |_| {})).await);
    }
    soon("a put is answered", etcd.put("k", "v")).await;
    for watch in &mut watches {
        assert_eq!(watch.next().await.events.len(), 1);
    }
}

#[tokio::test]
async fn bursts_of_cancelled_and_of_refused_calls_do_not_end_the_connection() {
    let (fixture, _) = serve(|_| {}).await;
    let connection = Connection::to(&fixture).await;
    for _ in 0..20 {
        let mut calls = Vec::new();
        for _ in 0..200 {
            calls.push(connection.open(PUT, &[]).await);
        }
        drop(calls);
        assert_eq!(connection.put().await, Code::Ok);
    }
    // Each call goes on sending small frames, which are still on their way when the server refuses
    // it.
    let mut refused = Vec::new();
    for _ in 0..3000 {
        let (reply, mut requests) = connection.open("/no.Such/Method", &[]).await;
        (0..3).for_each(|_| drop(requests.send_data(frame(0, &[]), false)));
        refused.push((reply, requests));
    }
    for (reply, _requests) in refused {
        assert_eq!(reply.await.unwrap().headers()["grpc-status"], "12");
    }
    assert_eq!(connection.put().await, Code::Ok);
    fixture.memory_falls_to(2 << 20).await;
}

#[tokio::test]
async fn calls_whose_input_waits_do_not_hold_up_their_connection() {
    let (fixture, _) = serve(|_| {}).await;
    let locking = TransactionOptions::default().pessimistic(true);
    let lock = fixture.client().await.begin(locking).await.unwrap();
    lock.put("locked", "").await.unwrap();
    let write = |begin, len| {
        let put = Change::Put(v1::Entry { key: "locked".into(), value: vec![0; len] });
        let operations = vec![Operation { keyspace: String::new(), change: Some(put) }];
        frame(0, &TransactRequest { begin, operations, ..Default::default() }.encode_to_vec())
    };
    let begin = v1::transact_request::Begin {
        pessimistic: true,
        lock_timeout_ms: 60_000,
        ..Default::default()
    };

    let connection = Connection::to(&fixture).await;
    let mut waiting = Vec::new();
    for _ in 0..8 {
        let (reply, mut requests) = connection.open("/sealstone.v1.Store/Transact", &[]).await;
        requests.send_data(write(Some(begin), 1), false).unwrap();
        requests.send_data(write(None, 1 << 20), false).unwrap();
        waiting.push((reply, requests));
    }
    let is_charged = async || fixture.metric("traffic_bytes").await >= 8 * (100 << 10);
    eventually("what each has sent ahead is charged", is_charged).await;
    assert_eq!(connection.put().await, Code::Ok);
}

#[tokio::test]
async fn a_gzip_request_is_taken_within_the_same_limits() {
    let (fixture, mut etcd) = serve(|_| {}).await;
    let connection = Connection::to(&fixture).await;
    let send = async |path, encoding, body| {
        let status = connection.unary(path, &[("grpc-encoding", encoding)], body).await;
        (status.code(), status.message().to_owned())
    };
    for len in [0, 5000, (64 << 10) - 7, 1 << 20] {
        assert_eq!(send(PUT, "gzip", gzip(&put(len))).await.0, Code::Ok);
        assert_eq!(etcd.get("k", 0).await.unwrap().kvs[0].value.len(), len);
    }
    let native = v1::PutRequest { key: "k".into(), value: "native".into(), ..Default::default() };
    let native = gzip(&native.encode_to_vec());
    assert_eq!(send("/sealstone.v1.Store/Put", "gzip", native).await.0, Code::Ok);
    assert_eq!(fixture.db().get("k").unwrap().unwrap(), b"native");
    assert_eq!(send("/grpc.health.v1.Health/Check", "gzip", gzip(&[])).await.0, Code::Ok);
    assert_eq!(send(PUT, "gzip", frame(0, &put(1))).await.0, Code::Ok);

    assert_eq!(send(PUT, "gzip", gzip(&put(5 << 20))).await.1, "etcdserver: request is too large");
    assert_eq!(send(PUT, "gzip", frame(1, &put(99))).await.1, "the request is not valid gzip");
    assert_eq!(send(PUT, "identity", gzip(&put(1))).await.0, Code::InvalidArgument);
    assert_eq!(send(PUT, "zstd", gzip(&put(1))).await.0, Code::Unimplemented);
}

#[tokio::test]
async fn a_call_may_carry_a_large_token() {
    let (fixture, _) = serve(|_| {}).await;
    let token = "t".repeat(40_000);
    let connection = Connection::to(&fixture).await;
    let status = connection.unary(PUT, &[("token", &token)], frame(0, &put(1))).await;
    assert_eq!(status.code(), Code::Ok);
}

#[tokio::test]
async fn a_request_that_stops_halfway_gives_its_memory_back() {
    let mut fixture = Fixture::new();
    fixture.limits.patience.sending = std::time::Duration::from_millis(200);
    fixture.restart_with_etcd(Default::default()).await;
    let (reply, mut requests) = Connection::to(&fixture).await.open(PUT, &[]).await;
    requests.send_data(frame(0, &put(1 << 20)).slice(..1000), false).unwrap();
    assert!(soon("it ends", finish(reply)).await.1.message().contains("stopped sending"));
    fixture.memory_falls_to(0).await;
}

#[tokio::test]
async fn connections_leave_descriptors_for_files_and_past_that_are_refused_by_name() {
    let mut fixture = Fixture::new();
    fixture.limits.open_files = 240;
    fixture.restart_with_etcd(Default::default()).await;
    let mut clients = Vec::new();
    let error = loop {
        let client = Client::connect(&fixture.url(), ConnectOptions::default()).await.unwrap();
        match client.get("k").await {
            Ok(_) => clients.push(client),
            Err(error) => break error,
        }
    };
    assert_eq!((clients.len(), error.reason()), (55, Some(Reason::Busy)));
    assert!(error.to_string().contains("too many connections"), "{error}");

    clients.truncate(1);
    clients[0].put("k", "v").await.unwrap();
    let is_served = async || fixture.client().await.get("k").await.is_ok();
    eventually("a new connection is served", is_served).await;
}

#[tokio::test]
async fn streams_that_are_open_when_their_connection_ends_give_their_memory_back() {
    let (fixture, _) = serve(|_| {}).await;
    let socket = TcpStream::connect(fixture.address).await.unwrap();
    let (calls, connection) = h2::client::handshake(socket).await.unwrap();
    let connection = tokio::spawn(connection);
    let calls = Connection(calls);
    let mut open = Vec::new();
    for path in [
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        "/etcdserverpb.Watch/Watch",
        "/etcdserverpb.Lease/LeaseKeepAlive",
        "/sealstone.v1.Store/Transact",
    ] {
        let (reply, requests) = calls.open(path, &[]).await;
        open.push((reply.await.unwrap(), requests));
    }
    connection.abort();
    fixture.memory_falls_to(0).await;
}

/// The test's runtime has one thread, so the status is answered only if the other call lets it.
#[tokio::test]
async fn a_gzip_request_that_is_slow_to_inflate_lets_other_calls_go_first() {
    let (fixture, _) = serve(|_| {}).await;
    let four_empty_blocks = [0x02, 0x08, 0x20, 0x80, 0x00];
    let header = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
    let gzip = [&header[..], &four_empty_blocks.repeat(20_000), &[3, 0], &[0; 8]].concat();
    let slow = Connection::to(&fixture).await;
    let (mut reply, mut requests) = slow.open(PUT, &[("grpc-encoding", "gzip")]).await;
    requests.send_data(frame(1, &gzip), true).unwrap();
    let is_inflating = async || fixture.metric("traffic_bytes").await > 0;
    eventually("it has arrived", is_inflating).await;

    let other = Connection::to(&fixture).await;
    let status = other.unary("/etcdserverpb.Maintenance/Status", &[], frame(0, &[])).await;
    assert_eq!(status.code(), Code::Ok);
    assert!(tokio::time::timeout(std::time::Duration::ZERO, &mut reply).await.is_err());
}

#[tokio::test]
async fn a_gzip_stream_whose_replies_go_unread_holds_up_no_other_gzip_request() {
    let (fixture, _) = serve(|_| {}).await;
    let socket = TcpStream::connect(fixture.address).await.unwrap();
    let (calls, connection) =
        Builder::new().initial_window_size(0).handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let headers = [("grpc-encoding", "gzip")];
    let (reply, mut requests) =
        Connection(calls).open("/etcdserverpb.Lease/LeaseKeepAlive", &headers).await;
    // The server begins to decompress the second request, and then stops polling it while the reply
    // to the first waits.
    let keep_alive = gzip(&LeaseKeepAliveRequest { id: 7 }.encode_to_vec());
    requests.send_data(keep_alive.repeat(2).into(), false).unwrap();
    let _unread = reply.await.unwrap();

    let other = Connection::to(&fixture).await;
    let status = soon("the put is answered", other.unary(PUT, &headers, gzip(&put(1)))).await;
    assert_eq!(status.code(), Code::Ok);
}
