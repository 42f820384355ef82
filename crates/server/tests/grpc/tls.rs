//! Who may talk to whom.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use sealstone_client::{Client, ConnectOptions, Error};
use server::Transport;

use crate::fixture::Fixture;

struct Ca(CertifiedIssuer<'static, KeyPair>);

impl Ca {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test CA");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate and its key, as PEM.
    fn issue(&self, name: &str) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    fn serve(&self, name: &str) -> Fixture {
        let (certificate, key) = self.issue(name);
        Fixture::with(
            lsm::Options::default(),
            Transport::tls(certificate.as_bytes(), key.as_bytes()).unwrap(),
        )
    }

    fn trusted(&self) -> ConnectOptions {
        ConnectOptions::default().ca(self.0.pem())
    }
}

async fn put(fixture: &Fixture, scheme: &str, options: ConnectOptions) -> Result<(), Error> {
    let client = Client::connect(&format!("{scheme}://{}", fixture.address), options).await?;
    client.put("k", "v").await.map(drop)
}

#[tokio::test]
async fn a_client_accepts_only_its_ca_and_the_right_name() {
    let ca = Ca::new();
    let fixture = ca.serve("127.0.0.1");
    let misnamed = ca.serve("other.invalid");
    for refused in [
        put(&fixture, "https", Ca::new().trusted()).await,
        put(&misnamed, "https", ca.trusted()).await,
    ] {
        assert!(matches!(refused, Err(Error::Connection(why)) if why.contains("certificate")));
    }
    let plaintext = put(&fixture, "http", ConnectOptions::default()).await;
    assert!(matches!(plaintext, Err(Error::Connection(_))));
    put(&fixture, "https", ca.trusted()).await.unwrap();
}

#[tokio::test]
async fn a_client_never_falls_back_to_plaintext() {
    let fixture = Fixture::new();
    let ca = Ca::new();
    for (scheme, options) in
        [("http", ca.trusted()), ("https", ConnectOptions::default()), ("grpc", ca.trusted())]
    {
        assert!(matches!(put(&fixture, scheme, options).await, Err(Error::Config(_))));
    }
    assert!(matches!(put(&fixture, "https", ca.trusted()).await, Err(Error::Connection(_))));
}

#[test]
fn unusable_pem_is_named() {
    let ca = Ca::new();
    let (certificate, key) = ca.issue("a");
    let (_, other_key) = ca.issue("b");
    let good = &certificate;
    let junk = &String::new();
    for (parts, cause) in [
        ([&key, &key, good, good], "TLS certificate is not"),
        ([good, good, good, good], "TLS key is not"),
        ([good, &other_key, good, good], "not a usable pair"),
        ([good, &key, junk, good], "client CA is not"),
        ([good, &key, good, junk], "owner's certificate is not"),
    ] {
        let [certificate, key, ca, owner] = parts.map(String::as_bytes);
        let error = Transport::mutual_tls(certificate, key, ca, owner).err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
