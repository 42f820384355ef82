//! A server that holds no key, and waits for its owner.
//!
//! Each connection gets a new TLS key, and one attempt. So a certificate that the owner issues for an
//! attested key is of no use to anyone else who unseals the server, whichever of them comes first.

mod owner_ca;
mod request;
mod tls_key;

use std::sync::Arc;
use std::{fs, io, time::Duration};

use backend::MemberStore;
use lsm::{Db, Options};
use parking_lot::Mutex;
use rpc::Routes;
use sealstone_proto::v1::unsealing_server::{Unsealing, UnsealingServer};
use sealstone_proto::v1::{AttestRequest, AttestResponse, Reason, UnsealRequest, UnsealResponse};
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::{task::spawn_blocking, time::timeout};
use tonic::{Request, Response, Status};
use zeroize::Zeroizing;

pub use self::owner_ca::OwnerCa;
pub use self::request::{BucketSettings, Opening};
use self::request::{etcd_settings, invalid};
use self::tls_key::TlsKey;
use crate::error::Failure;
use crate::net::listener::{Connection, accept_until};
use crate::{Error, EtcdSettings, Transport};

/// Anyone may connect to a sealed server, so its connections are few and short-lived.
const MAX_CONNECTIONS: usize = 32;
const MAX_LIFE: Duration = Duration::from_secs(600);
const MAX_MESSAGE: usize = 640 << 10;
const CHALLENGE_LEN: usize = 32;

/// What an unsealing leads to.
pub(crate) trait Opens: Send + 'static {
    const IS_MEMBER: bool;

    /// What to tell the owner about the state in which the store was found.
    fn heartbeat(&self) -> lsm::Result<String>;
}

impl Opens for Db {
    const IS_MEMBER: bool = false;

    fn heartbeat(&self) -> lsm::Result<String> {
        Ok(Db::heartbeat(self)?.to_string())
    }
}

/// A member's disk may be in any state, as its cluster heals that.
impl Opens for MemberStore {
    const IS_MEMBER: bool = true;

    fn heartbeat(&self) -> lsm::Result<String> {
        Ok(String::new())
    }
}

type Opener<T> = dyn Fn(Opening) -> io::Result<lsm::Result<T>> + Send + Sync;
type Opened<T> = (T, Transport, Option<EtcdSettings>);

/// The state that all connections to a sealed server share.
struct Vault<T> {
    owner: Option<OwnerCa>,
    options: Options,
    open: Box<Opener<T>>,
    /// Receives the open store. It is locked during an attempt, and empty once one has succeeded.
    opened: Mutex<Option<oneshot::Sender<Opened<T>>>>,
    /// Closes once no more connections are accepted as a sealed server.
    accepting: watch::Sender<()>,
}

/// Offers only attestation and unsealing on `listener`, until `open` has opened the store or
/// `shutdown` has completed. Given an `owner`, it refuses everyone else.
pub(crate) async fn wait_until_unsealed<T: Opens>(
    listener: &TcpListener,
    owner: Option<OwnerCa>,
    options: Options,
    open: Box<Opener<T>>,
    shutdown: impl Future<Output = ()>,
) -> Option<Opened<T>> {
    let (opened, unsealed) = oneshot::channel();
    let (accepting, while_accepting) = watch::channel(());
    let opened = Mutex::new(Some(opened));
    let vault = Arc::new(Vault { owner, options, open, opened, accepting });
    let end = async {
        tokio::select! {
            unsealed = unsealed => unsealed.ok(),
            () = shutdown => None,
        }
    };
    let serve = |connection| {
        let visit = timeout(MAX_LIFE, visit(connection, vault.clone()));
        async { drop(visit.await) }
    };
    let (unsealed, connections) = accept_until(listener, MAX_CONNECTIONS, end, serve).await;
    drop(while_accepting);
    connections.drain().await;
    unsealed
}

/// The unsealing service of one connection.
struct SealedConnection<T> {
    vault: Arc<Vault<T>>,
    fingerprint: [u8; 32],
    /// The connection's private key, as PEM. The first attempt takes it, so there is no second.
    tls_key: Mutex<Option<Zeroizing<String>>>,
}

/// Serves one connection, under a TLS key that is made for it alone.
async fn visit<T: Opens>(connection: Connection, vault: Arc<Vault<T>>) {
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
        let challenge = request.into_inner().challenge;
        if challenge.len() != CHALLENGE_LEN {
            return Err(
                Reason::InvalidInput.status(format!("a challenge has {CHALLENGE_LEN} bytes"))
            );
        }
        let report_data = [&self.fingerprint[..], &challenge].concat();
        let quote =
            spawn_blocking(move || quote(&report_data)).await.map_err(io::Error::other).flatten();
        let quote = quote.map_err(|cause| {
            Reason::Io.status(format!(
                "the enclave cannot get a quote; is the host's AESM service up? {cause}"
            ))
        })?;
        Ok(Response::new(AttestResponse { quote }))
    }

    async fn unseal(
        &self,
        request: Request<UnsealRequest>,
    ) -> Result<Response<UnsealResponse>, Status> {
        let spent = || Reason::InvalidInput.status("this connection has had its try; attest anew");
        let tls_key = self.tls_key.lock().take().ok_or_else(spent)?;
        let vault = self.vault.clone();
        let request = request.into_inner();
        let fingerprint = self.fingerprint;
        let unseal = move || {
            vault.check_owner(&request, &fingerprint)?;
            vault.unseal(request, &tls_key)
        };
        match spawn_blocking(unseal).await {
            Ok(Ok(heartbeat)) => {
                // The owner connects again at once, and must not meet a sealed server's certificate.
                self.vault.accepting.closed().await;
                Ok(Response::new(UnsealResponse { heartbeat, member: T::IS_MEMBER }))
            }
            Ok(Err(Failure(status))) => {
                tracing::warn!(reason = ?Reason::of(&status).unwrap_or_default(), "an unsealing failed");
                Err(status)
            }
            Err(_) => Err(Reason::Unspecified.status("the unsealing was interrupted")),
        }
    }
}

impl<T: Opens> Vault<T> {
    /// Refuses the request if the server names an owner, and someone else has sent it.
    fn check_owner(&self, request: &UnsealRequest, fingerprint: &[u8; 32]) -> Result<(), Failure> {
        if self
            .owner
            .as_ref()
            .is_some_and(|ca| !ca.has_certified(&request.certificate, fingerprint))
        {
            let message =
                "only its owner may unseal this server, and it names another CA as theirs";
            return Err(Failure::new(Reason::PermissionDenied, message));
        }
        Ok(())
    }

    /// Opens the store and hands it to the server. Returns a heartbeat of the state that it found.
    fn unseal(&self, request: UnsealRequest, tls_key: &str) -> Result<String, Failure> {
        let [certificate, ca, owner] =
            [&request.certificate, &request.client_ca, &request.owner].map(String::as_bytes);
        let transport =
            Transport::mutual_tls(certificate, tls_key.as_bytes(), ca, owner).map_err(invalid)?;
        let etcd = request.etcd_api.map(etcd_settings);
        let opening = request::opening(self.options.clone(), request, T::IS_MEMBER)?;
        let mut opened = self.opened.lock();
        let taken =
            || Failure::new(Reason::AlreadyExists, "someone else has just unsealed the server");
        opened.as_ref().ok_or_else(taken)?;
        let store = (self.open)(opening).map_err(invalid)??;
        let heartbeat = store.heartbeat()?;
        let _ = opened.take().ok_or_else(taken)?.send((store, transport, etcd));
        Ok(heartbeat)
    }
}

/// Gets Gramine's quote for 64 bytes of report data. Outside an SGX enclave the result is empty: a
/// quote is never simulated.
fn quote(report_data: &[u8]) -> io::Result<Vec<u8>> {
    use io::Write;
    // Gramine keeps one report data for the whole process, so callers take turns.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    match fs::File::options().write(true).open("/dev/attestation/user_report_data") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        file => file?.write_all(report_data)?,
    }
    fs::read("/dev/attestation/quote")
}
