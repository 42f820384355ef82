//! A register as one key of an etcd server, swapped by a transaction.

mod wire;

use std::io;
use std::time::Duration;

use prost::Message;
use tokio::runtime::{Builder, Runtime};
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic_prost::ProstCodec;

use self::wire::{Compare, PutRequest, RangeRequest, RangeResponse, RequestOp, TxnRequest};
use crate::{Tls, invalid};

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
        self.call(wire::RANGE, RangeRequest { key: register.into() }, timeout).map(value)
    }

    fn compare_and_swap(
        &mut self,
        register: &str,
        expected: Option<&[u8]>,
        new: &[u8],
        timeout: Duration,
    ) -> io::Result<Option<Vec<u8>>> {
        let key = || register.as_bytes().to_vec();
        let compare = Compare {
            key: key(),
            target: if expected.is_some() { wire::VALUE } else { wire::CREATE_REVISION },
            create_revision: expected.is_none().then_some(0),
            value: expected.map(Vec::from),
        };
        let put =
            RequestOp { put: Some(PutRequest { key: key(), value: new.into() }), range: None };
        let get = RequestOp { range: Some(RangeRequest { key: key() }), put: None };
        let swap = TxnRequest { compare: vec![compare], success: vec![put], failure: vec![get] };
        let mut reply: wire::TxnResponse = self.call(wire::TXN, swap, timeout)?;
        if reply.succeeded {
            return Ok(Some(new.into()));
        }
        let held = reply.responses.pop().and_then(|response| response.range);
        held.map(value).ok_or_else(|| io::Error::other("sent an incomplete reply"))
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
