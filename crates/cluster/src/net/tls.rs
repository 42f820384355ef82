//! Mutual TLS between holders of one root key.
//!
//! Every member derives the same Ed25519 key from the root key. Each end shows it as a raw public
//! key (RFC 7250), and accepts no other. So there are no certificates, and no clock is trusted.

use std::sync::Arc;

use lsm::RootKey;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use zeroize::Zeroizing;

use super::wire::{GRPC_PROTOCOL, TUNNEL_PROTOCOL};

/// What comes before the seed of an Ed25519 key in PKCS #8 (RFC 8410, section 10.3).
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// Both ends of TLS for one root key.
pub(super) struct PeerKey {
    /// A caller names the key that it means in place of a host. The name gives nothing away.
    pub name: ServerName<'static>,
    pub acceptor: TlsAcceptor,
    pub connector: TlsConnector,
}

impl PeerKey {
    pub fn derive(root: &RootKey) -> Result<Self, Error> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange; the docs say so")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let seed = root.secret().derive("peer tls", &[]);
        let document = Zeroizing::new([PKCS8_PREFIX, seed.expose()].concat());
        let private = PrivatePkcs8KeyDer::from(document.as_slice());
        let private = rustls::crypto::ring::sign::any_eddsa_type(&private)?;
        let public = private.public_key().ok_or(Error::NoCertificatesPresented)?.to_vec();
        let own = Arc::new(CertifiedKey::new(vec![public.clone().into()], private));
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Arc::new(SameKey { public, algorithms });

        // No session is resumed, so each connection proves the key anew.
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(own.clone())));
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        server.alpn_protocols = vec![GRPC_PROTOCOL.into(), TUNNEL_PROTOCOL.into()];
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(own)));
        client.resumption = Resumption::disabled();
        let name = root.secret().derive("peer name", &[]);
        let name = format!("k{}", hex::encode(name.expose().split_at(16).0));
        let name = name.try_into().map_err(|_| Error::UnsupportedNameType)?;
        Ok(Self { name, acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }
}

/// Accepts the peer that proves to have this member's own key.
#[derive(Debug)]
struct SameKey {
    public: Vec<u8>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl SameKey {
    fn check_key(&self, shown: &CertificateDer<'_>) -> Result<(), Error> {
        (**shown == *self.public).then_some(()).ok_or(CertificateError::UnknownIssuer.into())
    }

    fn check_signature(
        &self,
        message: &[u8],
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let public = self.public.as_slice().into();
        verify_tls13_signature_with_raw_key(message, &public, signature, &self.algorithms)
    }
}

/// The methods that the verifiers of clients and of servers have alike.
macro_rules! signature_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.check_signature(message, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    signature_methods!();

    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_key(shown).map(|()| ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for SameKey {
    signature_methods!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_key(shown).map(|()| ClientCertVerified::assertion())
    }
}

#[cfg(test)]
mod tests {
    use rustls::client::ResolvesClientCert;

    use super::*;

    fn key(byte: u8) -> PeerKey {
        PeerKey::derive(&RootKey::from_bytes([byte; 32])).unwrap()
    }

    /// Says whether the client's end, and whether the server's end, has accepted the other.
    async fn handshake(client: TlsConnector, server: &PeerKey) -> (bool, bool) {
        let (near, far) = tokio::io::duplex(1 << 16);
        let name = ServerName::try_from("peer").unwrap();
        let (near, far) = tokio::join!(client.connect(name, near), server.acceptor.accept(far));
        (near.is_ok(), far.is_ok())
    }

    /// A client that trusts the cluster's key, and shows what `resolver` has.
    fn stranger(resolver: Arc<dyn ResolvesClientCert>) -> TlsConnector {
        let mut config = ClientConfig::clone(key(1).connector.config());
        config.client_auth_cert_resolver = resolver;
        Arc::new(config).into()
    }

    fn identity(byte: u8) -> Arc<CertifiedKey> {
        let config = key(byte).connector.config().clone();
        config.client_auth_cert_resolver.resolve(&[], &[SignatureScheme::ED25519]).unwrap()
    }

    #[tokio::test]
    async fn each_end_accepts_only_a_holder_of_the_root_key() {
        assert_eq!(handshake(key(1).connector, &key(1)).await, (true, true));
        assert_eq!(handshake(key(1).connector, &key(2)).await, (false, false));

        // The public key is no secret, so a stranger may show that too.
        let forged = CertifiedKey::new(identity(1).cert.clone(), identity(2).key.clone());
        for shown in [identity(2), Arc::new(forged)] {
            let client = stranger(Arc::new(AlwaysResolvesClientRawPublicKeys::new(shown)));
            assert!(!handshake(client, &key(1)).await.1);
        }
    }
}
