//! The connection to a sealed process. Until it has been attested, it may be anybody.

use std::sync::Arc;
use std::{future::ready, io};

use attestation::{Attested, PinnedKeyVerifier, authenticate_without_clock};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use sealstone_proto::v1::unsealing_client::UnsealingClient;
use sealstone_proto::v1::{AdmitRequest, AttestRequest, Reason};
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use crate::error::interrupted;
use crate::net::listener::HANDSHAKE_TIMEOUT;
use crate::net::provider;
use crate::sealed::MAX_MESSAGE;

/// How much is repeated of what the process says.
const MAX_MESSAGE_CHARS: usize = 200;

pub(super) struct Newcomer {
    /// It has one connection, and never makes another.
    rpc: UnsealingClient<Channel>,
    /// That of the TLS key at the other end.
    pub fingerprint: [u8; 32],
}

impl Newcomer {
    /// Returns `None` if nothing answers at `address`, or a member that is not sealed.
    pub async fn reach(address: &str) -> Option<Self> {
        timeout(HANDSHAKE_TIMEOUT, Self::connect(address)).await.ok()?
    }

    async fn connect(address: &str) -> Option<Self> {
        let pin = Arc::new(PinnedKeyVerifier::new(&provider()));
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .ok()?
            .dangerous()
            .with_custom_certificate_verifier(pin.clone())
            .with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec()];
        let socket = TcpStream::connect(address).await.ok()?;
        socket.set_nodelay(true).ok()?;
        let connect =
            TlsConnector::from(Arc::new(config)).connect("sealed".try_into().ok()?, socket);
        let mut stream = Some(TokioIo::new(connect.await.ok()?));
        let once = tower::service_fn(move |_| {
            ready(stream.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        let channel =
            Endpoint::from_static("http://sealed").connect_with_connector(once).await.ok()?;
        let rpc = UnsealingClient::new(channel).max_decoding_message_size(MAX_MESSAGE);
        Some(Self { rpc, fingerprint: authcrypto::fingerprint(pin.key()?) })
    }

    /// What its quote says under Intel's signature. That has yet to be held to a policy.
    pub async fn attest(&mut self, challenge: [u8; 32]) -> Result<Attested, Status> {
        let reply = self.rpc.attest(AttestRequest { challenge: challenge.into() }).await;
        let reply = reply.map_err(in_its_words)?.into_inner();
        let verdict =
            spawn_blocking(move || authenticate_without_clock(&reply.quote, &reply.collateral));
        let verdict = verdict.await.map_err(|_| interrupted())?;
        verdict.map_err(|refusal| Reason::PermissionDenied.status(refusal.to_string()))
    }

    pub async fn admit(&mut self, request: AdmitRequest) -> Result<(), Status> {
        self.rpc.admit(request).await.map(drop).map_err(in_its_words)
    }
}

fn in_its_words(status: Status) -> Status {
    let words = String::from_iter(status.message().chars().take(MAX_MESSAGE_CHARS));
    Status::new(status.code(), format!("it answers {words:?}"))
}
