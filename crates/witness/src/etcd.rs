//! A register as one key of an etcd server, swapped by a transaction.

use std::error::Error;
use std::io;
use std::time::Duration;

use prost::Message;
use sealstone_proto::etcd::compare::{CompareResult, CompareTarget, Operand};
use sealstone_proto::etcd::{
    Compare, PutRequest, RangeRequest, RangeResponse, RequestOp, TxnRequest, TxnResponse,
    request_op::Request, response_op::Response,
};
use sealstone_proto::root_cause;
use tokio::runtime::{Builder, Runtime};
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic_prost::ProstCodec;

use crate::{Tls, invalid};

const RANGE: &str = "/etcdserverpb.KV/Range";
const TXN: &str = "/etcdserverpb.KV/Txn";

/// The largest reply that is accepted. A record is a few hundred bytes, and a witness that lies
/// must not be able to fill the memory.
const MAX_REPLY: usize = 16 << 10;

pub(crate) struct Etcd {
    endpoint: Endpoint,
    /// The first call creates the runtime, so that it lives and ends on the thread that makes the
    /// calls.
    runtime: Option<Runtime>,
    /// The connection is dropped after any failure, and the next call makes a new one.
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
                let message = format!("its certificates are unusable: {}", root_cause(&error));
                caused_by(io::ErrorKind::InvalidInput, message, error)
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
        let witness = self.endpoint.uri();
        let was_connected = self.connection.is_some();
        let exchange = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => {
                    let channel = self.endpoint.connect().await.map_err(transport_error)?;
                    tracing::debug!(%witness, "connected to a witness");
                    Grpc::new(channel).max_decoding_message_size(MAX_REPLY)
                }
            };
            connection.ready().await.map_err(transport_error)?;
            let request = tonic::Request::new(request);
            let method = PathAndQuery::from_static(method);
            let reply = connection.unary(request, method, ProstCodec::default()).await;
            let reply = reply.map_err(status_error)?;
            self.connection = Some(connection);
            Ok(reply.into_inner())
        };
        let reply = runtime.block_on(async { tokio::time::timeout(timeout, exchange).await? });
        if was_connected && reply.is_err() {
            tracing::debug!(%witness, method, "a call has failed, so the next one will reconnect");
        }
        reply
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
            success: vec![RequestOp { request: Some(Request::RequestPut(put)) }],
            failure: vec![RequestOp { request: Some(Request::RequestRange(get(register))) }],
        };
        let mut reply: TxnResponse = self.call(TXN, swap, timeout)?;
        if reply.succeeded {
            return Ok(Some(new.into()));
        }
        match reply.responses.pop().and_then(|operation| operation.response) {
            Some(Response::ResponseRange(held)) => Ok(value(held)),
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

/// Shows the innermost cause of a transport error, and keeps the whole error as the source.
fn transport_error(error: impl Error + Send + Sync + 'static) -> io::Error {
    caused_by(io::ErrorKind::Other, root_cause(&error).to_string(), error)
}

/// A status with no source is etcd's own answer, and one with a source is the transport's.
fn status_error(status: tonic::Status) -> io::Error {
    match status.source() {
        Some(_) => transport_error(status),
        None => caused_by(io::ErrorKind::Other, status.message().to_owned(), status),
    }
}

/// An I/O error of this `kind` whose text is `message`, and whose `source()` is `cause`.
fn caused_by(
    kind: io::ErrorKind,
    message: String,
    cause: impl std::error::Error + Send + Sync + 'static,
) -> io::Error {
    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct Caused(String, #[source] Box<dyn std::error::Error + Send + Sync>);

    io::Error::new(kind, Caused(message, Box::new(cause)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_shows_its_innermost_cause_and_keeps_its_source() {
        let refused = io::Error::from(io::ErrorKind::ConnectionRefused);
        let error = status_error(tonic::Status::from_error(Box::new(refused)));
        assert_eq!(error.to_string(), "connection refused");
        assert!(error.source().unwrap().is::<tonic::Status>());

        let error = status_error(tonic::Status::unavailable("etcdserver: no leader"));
        assert_eq!(error.to_string(), "etcdserver: no leader");
        assert!(error.source().unwrap().is::<tonic::Status>());
    }
}
