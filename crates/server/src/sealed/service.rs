//! The calls of `sealstone.v1.Unsealing`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use machine::audit::event;
use parking_lot::Mutex;
use rpc::Routes;
use sealstone_proto::v1::unsealing_server::{Unsealing, UnsealingServer};
use sealstone_proto::v1::{
    Actor, AdmitRequest, AttestRequest, AttestResponse, Reason, UnsealRequest, UnsealResponse,
};
use tokio::task::spawn_blocking;
use tonic::{Request, Response, Status};
use zeroize::Zeroizing;

use super::tls_key::TlsKey;
use super::vault::{Opens, Vault};
use crate::error::{Error, Failure};
use crate::net::Transport;
use crate::net::listener::Connection;

/// The largest request to a sealed server, and its largest reply.
pub(crate) const MAX_MESSAGE: usize = 640 << 10;
/// Real collateral takes a twentieth of this.
const MAX_COLLATERAL: u64 = 512 << 10;

/// The unsealing service of one connection.
struct SealedConnection<T> {
    vault: Arc<Vault<T>>,
    fingerprint: [u8; 32],
    /// The connection's private key, as PEM. The first attempt takes it, so there is no second.
    tls_key: Mutex<Option<Zeroizing<String>>>,
}

/// Serves one connection, under a TLS key that is made for it alone.
pub(super) async fn visit<T: Opens>(connection: Connection, vault: Arc<Vault<T>>) {
    let set_up = || -> Result<_, Error> {
        let key = TlsKey::generate().map_err(Error::start)?;
        let transport = Transport::tls(key.certificate.as_bytes(), key.private_key.as_bytes())?;
        Ok((transport, key))
    };
    let (transport, TlsKey { private_key, fingerprint, .. }) = match set_up() {
        Ok(parts) => parts,
        Err(error) => return tracing::error!(%error, "cannot make a TLS key"),
    };
    let service = SealedConnection { vault, fingerprint, tls_key: Mutex::new(Some(private_key)) };
    let service = UnsealingServer::new(service).max_decoding_message_size(MAX_MESSAGE);
    // The lock admits one call at a time, which bounds what a stranger can make the server hold.
    let routes = Arc::new(tokio::sync::Mutex::new(Routes::default().add_service(service)));
    let answer = move |request| {
        let routes = routes.clone();
        async move { routes.lock().await.answer(request).await }
    };
    connection.serve(transport, answer).await;
}

#[tonic::async_trait]
impl<T: Opens> Unsealing for SealedConnection<T> {
    async fn attest(
        &self,
        request: Request<AttestRequest>,
    ) -> Result<Response<AttestResponse>, Status> {
        let challenge = request.into_inner().challenge.try_into();
        let challenge =
            challenge.map_err(|_| Reason::InvalidInput.status("a challenge has 32 bytes"))?;
        let (vault, fingerprint) = (self.vault.clone(), self.fingerprint);
        let attest = move || {
            let quote = attestation::quote(&fingerprint, &challenge)?;
            // The owner needs no collateral from here, and a cluster says that it has had none.
            let collateral =
                vault.terms.collateral.as_deref().and_then(|it| read_collateral(it).ok());
            Ok(AttestResponse { quote, collateral: collateral.unwrap_or_default() })
        };
        let reply = spawn_blocking(attest).await.map_err(io::Error::other).flatten();
        reply.map(Response::new).map_err(|cause| {
            Reason::Io.status(format!(
                "the enclave cannot get a quote; is the host's AESM service up? {cause}"
            ))
        })
    }

    async fn unseal(
        &self,
        request: Request<UnsealRequest>,
    ) -> Result<Response<UnsealResponse>, Status> {
        self.attempt(|vault, tls_key| vault.unseal(request.into_inner(), tls_key, None)).await
    }

    async fn admit(
        &self,
        request: Request<AdmitRequest>,
    ) -> Result<Response<UnsealResponse>, Status> {
        self.attempt(|vault, _| vault.admit(request.into_inner())).await
    }
}

impl<T: Opens> SealedConnection<T> {
    async fn attempt(
        &self,
        unseal: impl FnOnce(&Vault<T>, &str) -> Result<String, Failure> + Send + 'static,
    ) -> Result<Response<UnsealResponse>, Status> {
        let spent = || Reason::InvalidInput.status("this connection has had its try; attest anew");
        let tls_key = self.tls_key.lock().take().ok_or_else(spent)?;
        let vault = self.vault.clone();
        match spawn_blocking(move || unseal(&vault, &tls_key)).await {
            Ok(Ok(heartbeat)) => {
                // The owner connects again at once, and must not meet a sealed server's certificate.
                self.vault.accepting.closed().await;
                Ok(Response::new(UnsealResponse { heartbeat, member: T::IS_MEMBER }))
            }
            Ok(Err(Failure(status))) => {
                let reason = Reason::of(&status).unwrap_or_default();
                tracing::warn!(?reason, "an unsealing failed");
                self.vault.backlog.refuse(Actor::default(), event("unseal", reason.as_str_name()));
                Err(status)
            }
            Err(_) => Err(Reason::Unspecified.status("the unsealing was interrupted")),
        }
    }
}

/// The file is read for each quote, so that the host can renew it without a restart.
fn read_collateral(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_COLLATERAL).read_to_end(&mut bytes)?;
    Ok(bytes)
}
