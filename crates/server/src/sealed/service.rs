//! The calls of `sealstone.v1.Unsealing`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use machine::audit::event;
use parking_lot::Mutex;
use rpc::Routes;
use sealstone_proto::v1::restore_request::Step;
use sealstone_proto::v1::restore_response::Next;
use sealstone_proto::v1::unsealing_server::{Unsealing, UnsealingServer};
use sealstone_proto::v1::{
    Actor, AdmitRequest, AttestRequest, AttestResponse, DescribeRequest, DescribeResponse, Reason,
    RestoreRequest, RestoreResponse, UnsealRequest, UnsealResponse,
};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;
use tonic::{Request, Response, Status};
use zeroize::Zeroizing;

use super::request::{self, invalid};
use super::restore::{Restoration, Wanted};
use super::tls_key::TlsKey;
use super::vault::{Opens, Vault};
use crate::error::{Error, Failure, sealed};
use crate::net::Transport;
use crate::net::listener::Connection;

/// The largest request to a sealed server, and its largest reply.
pub(crate) const MAX_MESSAGE: usize = 640 << 10;
/// Real collateral takes a twentieth of this.
const MAX_COLLATERAL: u64 = 512 << 10;
/// A connection ends after this long, unless a restore keeps taking pieces from it.
const MAX_LIFE: Duration = Duration::from_secs(600);

/// An unsealing on its thread. It leads to a heartbeat.
type Attempt = JoinHandle<Result<String, Failure>>;

/// A restore that waits for the next `piece`.
struct Transfer {
    attempt: Attempt,
    requests: mpsc::Receiver<Wanted>,
    piece: oneshot::Sender<Vec<u8>>,
}

/// The unsealing service of one connection.
struct SealedConnection<T> {
    vault: Arc<Vault<T>>,
    fingerprint: [u8; 32],
    /// The connection's private key, as PEM. The first attempt takes it, so there is no second.
    tls_key: Mutex<Option<Zeroizing<String>>>,
    transfer: Mutex<Option<Transfer>>,
    progress: Arc<Notify>,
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
    let (tls_key, progress) = (Mutex::new(Some(private_key)), Arc::new(Notify::new()));
    let service = SealedConnection {
        vault,
        fingerprint,
        tls_key,
        transfer: Mutex::default(),
        progress: progress.clone(),
    };
    let service = UnsealingServer::new(service).max_decoding_message_size(MAX_MESSAGE);
    // The lock admits one call at a time, which bounds what a stranger can make the server hold.
    let routes = Arc::new(tokio::sync::Mutex::new(Routes::default().add_service(service)));
    let answer = move |request| {
        let routes = routes.clone();
        async move { routes.lock().await.answer(request).await }
    };
    tokio::select! {
        () = connection.serve(transport, "/sealstone.v1.Unsealing/", answer) => {}
        () = async { while timeout(MAX_LIFE, progress.notified()).await.is_ok() {} } => {}
    }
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
        let unseal =
            |vault: &Vault<T>, key: &str| vault.unseal(request.into_inner(), key, None, None);
        self.conclude(self.begin(unseal)?).await.map(Response::new)
    }

    async fn admit(
        &self,
        request: Request<AdmitRequest>,
    ) -> Result<Response<UnsealResponse>, Status> {
        let attempt = self.begin(|vault, _| vault.admit(request.into_inner()))?;
        self.conclude(attempt).await.map(Response::new)
    }

    async fn restore(
        &self,
        request: Request<RestoreRequest>,
    ) -> Result<Response<RestoreResponse>, Status> {
        let transfer = self.transfer.lock().take();
        let (attempt, mut requests) = match (request.into_inner().step, transfer) {
            (Some(Step::Begin(begin)), None) => {
                let (restore, request) = request::restore(begin)?;
                let (it, requests) = Restoration::new(restore);
                (self.begin(|vault, key| vault.unseal(request, key, None, Some(it)))?, requests)
            }
            (Some(Step::Piece(bytes)), Some(Transfer { attempt, requests, piece })) => {
                self.progress.notify_one();
                let _ = piece.send(bytes);
                (attempt, requests)
            }
            _ => return Err(invalid("a restore has one beginning, and then only pieces").into()),
        };
        // The requests end when the restore does.
        let next = match requests.recv().await {
            Some(Wanted { offset, piece }) => {
                *self.transfer.lock() = Some(Transfer { attempt, requests, piece });
                Next::Wanted(offset)
            }
            None => Next::Unsealed(self.conclude(attempt).await?),
        };
        Ok(Response::new(RestoreResponse { next: Some(next) }))
    }

    async fn describe(
        &self,
        _: Request<DescribeRequest>,
    ) -> Result<Response<DescribeResponse>, Status> {
        Err(sealed())
    }
}

impl<T: Opens> SealedConnection<T> {
    /// Begins the connection's one attempt.
    fn begin(
        &self,
        unseal: impl FnOnce(&Vault<T>, &str) -> Result<String, Failure> + Send + 'static,
    ) -> Result<Attempt, Status> {
        let spent = || Reason::InvalidInput.status("this connection has had its try; attest anew");
        let tls_key = self.tls_key.lock().take().ok_or_else(spent)?;
        let vault = self.vault.clone();
        // A failure is recorded even if its caller has left.
        let record = |vault: &Vault<T>, Failure(status): &Failure| {
            let reason = Reason::of(status).unwrap_or_default();
            tracing::warn!(?reason, "an unsealing failed");
            vault.backlog.refuse(Actor::default(), event("unseal", reason.as_str_name()));
        };
        Ok(spawn_blocking(move || unseal(&vault, &tls_key).inspect_err(|it| record(&vault, it))))
    }

    async fn conclude(&self, attempt: Attempt) -> Result<UnsealResponse, Status> {
        let interrupted = |_| Reason::Unspecified.status("the unsealing was interrupted");
        let heartbeat = attempt.await.map_err(interrupted)??;
        // The owner connects again at once, and must not meet a sealed server's certificate.
        self.vault.accepting.closed().await;
        Ok(UnsealResponse { heartbeat, member: T::IS_MEMBER })
    }
}

/// The file is read for each quote, so that the host can renew it without a restart.
fn read_collateral(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_COLLATERAL).read_to_end(&mut bytes)?;
    Ok(bytes)
}
