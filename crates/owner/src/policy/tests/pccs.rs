//! Collateral from a mock PCCS on loopback, which serves the sample's.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, mpsc};
use std::thread;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, PublicKeyData, SigningKey,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::*;

/// Starts a mock PCCS. Returns its URL, and a channel of the paths that it is asked for.
fn start(identity: Option<(&[u8], &KeyPair)>) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let scheme = if identity.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}", listener.local_addr().unwrap());
    let tls = identity.map(|(certificate, key)| tls(certificate, key));
    let (asked, paths) = mpsc::channel();
    thread::spawn(move || {
        for socket in listener.incoming().map(io::Result::unwrap) {
            // A client that refuses the certificate hangs up.
            let _ = match tls.clone().map(|tls| ServerConnection::new(tls).unwrap()) {
                Some(connection) => answer(StreamOwned::new(connection, socket), &asked),
                None => answer(socket, &asked),
            };
        }
    });
    (url, paths)
}

fn tls(certificate: &[u8], key: &KeyPair) -> Arc<ServerConfig> {
    let provider = crate::provider();
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    let key = provider.key_provider.load_private_key(key).unwrap();
    let identity =
        SingleCertAndKey::from(CertifiedKey::new(vec![certificate.to_vec().into()], key));
    let builder = ServerConfig::builder_with_provider(provider.into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    Arc::new(builder.with_no_client_auth().with_cert_resolver(Arc::new(identity)))
}

fn answer(mut socket: impl Read + Write, asked: &mpsc::Sender<String>) -> io::Result<()> {
    let lines = BufReader::new(&mut socket).lines();
    let head = lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<io::Result<Vec<_>>>()?;
    let path = head[0].split(' ').nth(1).unwrap().strip_prefix("/sgx/certification/v4/").unwrap();
    let _ = asked.send(path.into());

    let it: QuoteCollateralV3 = serde_json::from_slice(&SAMPLE.collateral).unwrap();
    let signed = |field, text, signature| {
        format!(r#"{{"{field}":{text},"signature":"{}"}}"#, hex::encode(signature)).into_bytes()
    };
    let (issuer, chain, body) = match path.split('?').next().unwrap() {
        "pckcrl" => ("SGX-PCK-CRL", it.pck_crl_issuer_chain, it.pck_crl),
        "tcb" => {
            let body = signed("tcbInfo", it.tcb_info, it.tcb_info_signature);
            ("TCB-Info", it.tcb_info_issuer_chain, body)
        }
        "qe/identity" => {
            let body = signed("enclaveIdentity", it.qe_identity, it.qe_identity_signature);
            ("SGX-Enclave-Identity", it.qe_identity_issuer_chain, body)
        }
        "rootcacrl" => ("No", String::new(), hex::encode(it.root_ca_crl).into()),
        path => panic!("unexpected request for {path}"),
    };
    let chain = utf8_percent_encode(&chain, NON_ALPHANUMERIC);
    let len = body.len();
    let head = format!(
        "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {len}\r\n{issuer}-Issuer-Chain: {chain}\r\n\r\n"
    );
    socket.write_all(&[head.as_bytes(), &body].concat())?;
    socket.flush()
}

fn verify_by(collateral: Collateral) -> Result<Attested> {
    verify(&Policy { collateral, ..lenient() }, &SAMPLE.quote, THEN)
}

fn verify_at(url: &str, ca: &str) -> Result<Attested> {
    verify_by(Collateral::from_pccs(url, Some(ca.as_bytes()))?)
}

/// A self-signed certificate of X.509 version 1, which has no extensions. `openssl x509 -req
/// -signkey` has long made such certificates.
fn first_version(key: &KeyPair) -> Vec<u8> {
    fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
        let body = parts.concat();
        let len = match (body.len() as u16).to_be_bytes() {
            [0, low @ ..0x80] => vec![low],
            [0, low] => vec![0x81, low],
            [high, low] => vec![0x82, high, low],
        };
        [vec![tag], len, body].concat()
    }
    let integer = 0x02;
    let bits = 0x03;
    let oid = 0x06;
    let time = 0x17;
    let sequence = 0x30;
    let ecdsa_with_sha256 = der(sequence, &[&der(oid, &[b"\x2a\x86\x48\xce\x3d\x04\x03\x02"])]);
    let serial = der(integer, &[&[1]]);
    let name = der(sequence, &[]);
    let [from, until] = [b"250101000000Z", b"490101000000Z"].map(|it| der(time, &[it]));
    let validity = der(sequence, &[&from, &until]);
    let public_key = key.subject_public_key_info();
    let body = der(sequence, &[&serial, &ecdsa_with_sha256, &name, &validity, &name, &public_key]);
    der(sequence, &[&body, &ecdsa_with_sha256, &der(bits, &[&[0], &key.sign(&body).unwrap()])])
}

fn pem(der: &[u8]) -> String {
    pem::encode(&pem::Pem::new("CERTIFICATE", der))
}

#[test]
fn a_pccs_is_asked_for_the_standard_evaluation_or_the_early_one() {
    let (url, paths) = start(None);
    let collateral = Collateral::from_pccs(&format!("{url}/sgx/certification/v4/"), None).unwrap();
    let list = "pckcrl?ca=processor&encoding=der";
    let tcb = "tcb?fmspc=00A067110000";
    verify_by(collateral.clone()).unwrap();
    assert_eq!(Vec::from_iter(paths.try_iter()), [list, tcb, "qe/identity", "rootcacrl"]);
    verify_by(collateral.early()).unwrap();
    assert_eq!(
        Vec::from_iter(paths.try_iter()),
        [list, &format!("{tcb}&update=early"), "qe/identity?update=early", "rootcacrl"]
    );
}

#[test]
fn a_self_signed_certificate_with_no_name_is_trusted_only_if_it_is_listed() {
    let [key, other] = [(); 2].map(|()| KeyPair::generate().unwrap());
    let third_version = |is_ca| {
        let mut params = CertificateParams::default();
        params.is_ca = is_ca;
        params.self_signed(&key).unwrap().der().to_vec()
    };
    let as_ca = third_version(IsCa::Ca(BasicConstraints::Unconstrained));
    let unlisted = pem(&first_version(&other));
    for certificate in [first_version(&key), third_version(IsCa::NoCa), as_ca] {
        let (url, _) = start(Some((&certificate, &key)));
        verify_at(&url, &(unlisted.clone() + &pem(&certificate))).unwrap();
        let public = verify_by(Collateral::from_pccs(&url, None).unwrap());
        for refused in [verify_at(&url, &unlisted), public] {
            assert!(matches!(refused, Err(Error::Pccs(why, Some(_))) if why.contains("--pccs-ca")));
        }
        let (impostor, _) = start(Some((&certificate, &other)));
        assert!(matches!(verify_at(&impostor, &pem(&certificate)), Err(Error::Pccs(..))));
    }
}

#[test]
fn a_certificate_from_a_listed_ca_must_have_the_right_name() {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let verify_as = |name: &str| {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.into()]).unwrap().signed_by(&key, &ca);
        verify_at(&start(Some((certificate.unwrap().der(), &key))).0, &ca.pem())
    };
    verify_as("127.0.0.1").unwrap();
    assert!(matches!(verify_as("other.invalid"), Err(Error::Pccs(..))));
    assert!(matches!(verify_at("https://127.0.0.1:1", "text"), Err(Error::Invalid(..))));
}
