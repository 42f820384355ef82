//! The owner's connection to a server that has been unsealed.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject};
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};
use sealstone_proto::v1::{GetHeartbeatRequest, GetMemberRequest, Reason};
use sealstone_proto::v1::{cluster_client::ClusterClient, store_client::StoreClient};
use tonic::Code;
use tonic::transport::{Channel, ClientTlsConfig, Identity};

use crate::{Authority, CONNECT_TIMEOUT, Error, Result, Verdict};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection to a server that has a certificate from the owner's CA.
pub struct Session(Channel);

enum Attempt {
    Connected(Session),
    /// The server has shown this certificate, which is not from the owner's CA.
    Foreign(Vec<u8>),
}

impl Session {
    /// Connects to `https://HOST:PORT` as the owner.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Stranger`] if someone else has unsealed the server, and [`Error::Server`]
    /// if it cannot be reached or is still sealed. Returns [`Error::Invalid`] if `endpoint` is
    /// malformed or the authority's certificates are unusable.
    pub async fn connect(endpoint: &str, authority: &Authority) -> Result<Self> {
        let first = match attempt(endpoint, authority).await? {
            Attempt::Connected(session) => return Ok(session),
            Attempt::Foreign(certificate) => certificate,
        };
        // A second attempt tells a sealed server from a stranger's. A sealed server makes a new
        // certificate for each connection, and an unsealed one always shows the same.
        match attempt(endpoint, authority).await? {
            Attempt::Connected(session) => Ok(session),
            Attempt::Foreign(second) if second == first => Err(Error::Stranger),
            Attempt::Foreign(_) => Err(no_answer("it is sealed, and may just have restarted")),
        }
    }

    /// Returns a heartbeat for the store's present state, once the store has checked all the
    /// `expected` ones.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Server`] if the server does not answer or refuses. For an expected
    /// heartbeat that does not hold, its reason is `RolledBack`, `Forked`, `Restored` or
    /// `HeartbeatTooOld`.
    pub async fn heartbeat(&mut self, expected: Vec<String>) -> Result<String> {
        let request = GetHeartbeatRequest { expect: expected, ..GetHeartbeatRequest::default() };
        let reply = StoreClient::new(self.0.clone()).get_heartbeat(request).await;
        let reply = reply.map_err(sealstone_client::Error::from_status)?.into_inner();
        reply.heartbeat.map(|it| it.token).ok_or_else(|| no_answer("the reply is incomplete"))
    }

    /// Whether the server was started as a cluster's member.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Server`] if the server does not answer.
    pub async fn is_member(&mut self) -> Result<bool> {
        let reply = ClusterClient::new(self.0.clone()).get_member(GetMemberRequest {}).await;
        let Err(status) = reply else { return Ok(true) };
        // An earlier release does not know the call.
        if status.code() == Code::Unimplemented || Reason::of(&status) == Some(Reason::InvalidInput)
        {
            return Ok(false);
        }
        Err(sealstone_client::Error::from_status(status).into())
    }
}

async fn attempt(url: &str, authority: &Authority) -> Result<Attempt> {
    let verifier = Arc::new(OwnerCaVerifier::by(&authority.enclave_ca.certificate)?);
    let identity = Identity::from_pem(&authority.owner.certificate, &authority.owner.key);
    let tls = ClientTlsConfig::new().identity(identity).timeout(CONNECT_TIMEOUT);
    let endpoint = crate::endpoint(url)?.0.timeout(CALL_TIMEOUT);
    let endpoint = endpoint.tls_config_with_verifier(tls, verifier.clone());
    let endpoint = endpoint.map_err(|error| {
        let message = format!("the owner's certificate is unusable: {}", crate::describe(&error));
        Error::invalid_because(message, error)
    })?;
    match (endpoint.connect().await, verifier.foreign.get()) {
        (Ok(channel), _) => Ok(Attempt::Connected(Session(channel))),
        (Err(_), Some(certificate)) => Ok(Attempt::Foreign(certificate.clone())),
        (Err(error), None) => Err(no_answer(&format!("{url}: {}", crate::describe(&error)))),
    }
}

fn no_answer(cause: &str) -> Error {
    sealstone_client::Error::Connection(cause.into()).into()
}

/// Verifies as any client does, and remembers a certificate that another CA has issued.
#[derive(Debug)]
struct OwnerCaVerifier {
    standard: Arc<WebPkiServerVerifier>,
    foreign: OnceLock<Vec<u8>>,
}

impl OwnerCaVerifier {
    fn by(ca: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
        let standard =
            WebPkiServerVerifier::builder_with_provider(roots.into(), crate::provider().into());
        let standard = standard.build().map_err(|cause| {
            Error::invalid_because("the enclave CA is not a PEM certificate", cause)
        })?;
        Ok(Self { standard, foreign: OnceLock::new() })
    }
}

impl ServerCertVerifier for OwnerCaVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        use CertificateError::{BadSignature, UnknownIssuer};
        let verdict = self.standard.verify_server_cert(certificate, chain, name, ocsp, now);
        // Every owner's CA has the same name, so a certificate from another owner's CA fails as a
        // bad signature.
        if let Err(rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature)) = verdict {
            self.foreign.get_or_init(|| certificate.to_vec());
        }
        verdict
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.standard.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.standard.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
