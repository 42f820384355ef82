//! A register as one key of an etcd server, swapped by a transaction.

use std::io;
use std::time::Duration;

use prost::Message;
use sealstone_proto::etcd::compare::{CompareResult, CompareTarget, Operand};
use sealstone_proto::etcd::{
    Compare, PutRequest, RangeRequest, RangeResponse, RequestOp, TxnRequest, TxnResponse,
    request_op::Request, response_op::Response,
};
use tokio::runtime::{Builder, Runtime};
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic_prost::ProstCodec;

use crate::{Tls, invalid};

const RANGE: &str = "/etcdserverpb.KV/Range";
const TXN: &str = "/etcdserverpb.KV/Txn";

/// A record is a few hundred bytes, and a witness may lie.
const MAX_REPLY: usize = 16 << 10;

pub(crate) struct Etcd {
    endpoint: Endpoint,
    /// Made by the first call, so that it lives and ends on the thread that makes the calls.
    runtime: Option<Runtime>,
    /// Given up after any failure.
    connection: Option<Grpc<Channel>>,
}

impl Etcd {
    pub(crate) fn new(url: &str, tls: &Tls) -> io::Result<Self> {
        let bad_url =
            || invalid("a witness is https://HOST:PORT, http://HOST:PORT or file:DIRECTORY");
        let endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| bad_url())?;
        let endpoint = match endpoint.uri().scheme_str() {
            _ if endpoint.uri().path() != "/" || url.contains('@') => return Err(bad_url()),
            Some("http") if tls.is_given() => {
                return Err(invalid("certificates were given, but http:// is plaintext"));
            }
            Some("http") => endpoint,
            Some("https") => endpoint.tls_config(tls_config(tls)?).map_err(|error| {
                invalid(format!("its certificates are unusable: {}", root_cause(&error)))
            })?,
            _ => return Err(bad_url()),
        };
        Ok(Self { endpoint, runtime: None, connection: None })
    }

    fn call<Reply: Message + Default + 'static>(
        &mut self,
        method: &'static str,
        request: impl Message + 'static,
        timeout: Duration,
    ) -> io::Result<Reply> {
        let runtime = match &mut self.runtime {
            Some(runtime) => runtime,
            none => none.insert(
                Builder::new_current_thread().max_blocking_threads(1).enable_all().build()?,
            ),
        };
        let exchange = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => {
                    let channel =
                        self.endpoint.connect().await.map_err(|error| root_cause(&error))?;
                    Grpc::new(channel).max_decoding_message_size(MAX_REPLY)
                }
            };
            connection.ready().await.map_err(|error| root_cause(&error))?;
            let (request, method) =
                (tonic::Request::new(request), PathAndQuery::from_static(method));
            let reply = connection.unary(request, method, ProstCodec::default()).await;
            let reply = reply.map_err(|status| match std::error::Error::source(&status) {
                Some(cause) => root_cause(cause),
                None => io::Error::other(status.message().to_owned()),
            })?;
            self.connection = Some(connection);
            Ok(reply.into_inner())
        };
        runtime.block_on(async { tokio::time::timeout(timeout, exchange).await? })
    }
}

impl lsm::witness::Witness for Etcd {
    fn read(&mut self, register: &str, timeout: Duration) -> io::Result<Option<Vec<u8>>> {
        self.call(RANGE, get(register), timeout).map(value)
    }

    fn compare_and_swap(
        &mut self,
        register: &str,
        expected: Option<&[u8]>,
        new: &[u8],
        timeout: Duration,
    ) -> io::Result<Option<Vec<u8>>> {
        let put = PutRequest { key: register.into(), value: new.into(), ..PutRequest::default() };
        let swap = TxnRequest {
            compare: vec![holds(register, expected)],
            success: vec![RequestOp { request: Some(Request::Put(put)) }],
            failure: vec![RequestOp { request: Some(Request::Range(get(register))) }],
        };
        let mut reply: TxnResponse = self.call(TXN, swap, timeout)?;
        if reply.succeeded {
            return Ok(Some(new.into()));
        }
        match reply.responses.pop().and_then(|operation| operation.response) {
            Some(Response::Range(held)) => Ok(value(held)),
            _ => Err(io::Error::other("sent an incomplete reply")),
        }
    }
}

/// A read of the register's key. etcd's reads are linearizable by default.
fn get(register: &str) -> RangeRequest {
    RangeRequest { key: register.into(), ..RangeRequest::default() }
}

/// The condition that the register holds `expected`, or for `None` that its key does not exist.
fn holds(register: &str, expected: Option<&[u8]>) -> Compare {
    let (target, operand) = match expected {
        Some(value) => (CompareTarget::Value, Operand::Value(value.into())),
        None => (CompareTarget::Create, Operand::CreateRevision(0)),
    };
    Compare {
        result: CompareResult::Equal.into(),
        target: target.into(),
        key: register.into(),
        range_end: Vec::new(),
        operand: Some(operand),
    }
}

fn value(mut reply: RangeResponse) -> Option<Vec<u8>> {
    reply.kvs.pop().map(|entry| entry.value)
}

fn tls_config(tls: &Tls) -> io::Result<ClientTlsConfig> {
    let ca = tls
        .ca
        .as_ref()
        .ok_or_else(|| invalid("https:// needs the CA that signed its certificate"))?;
    if !String::from_utf8_lossy(ca).contains("-----BEGIN CERTIFICATE-----") {
        return Err(invalid("its CA is not a PEM certificate"));
    }
    let config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca));
    match (&tls.certificate, &tls.key) {
        (Some(certificate), Some(key)) => Ok(config.identity(Identity::from_pem(certificate, key))),
        (None, None) => Ok(config),
        _ => Err(invalid("a client certificate and its key go together")),
    }
}

/// The outer layers of a transport error say no more than "transport error".
fn root_cause(mut error: &dyn std::error::Error) -> io::Error {
    while let Some(source) = error.source() {
        error = source;
    }
    io::Error::other(error.to_string())
}
