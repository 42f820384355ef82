//! A client for plain HTTP, in either version.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response, body::Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use owner::Identity;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::access::Site;
use crate::fixture::soon;

/// One connection.
pub enum Http {
    One(http1::SendRequest<Full<Bytes>>),
    Two(http2::SendRequest<Full<Bytes>>),
}

impl Http {
    pub async fn plain(address: SocketAddr, version: u8) -> Self {
        Self::over(TcpStream::connect(address).await.unwrap(), version).await
    }

    pub async fn tls(site: &Site, who: &Identity, version: u8) -> Self {
        Self::tls_at(site.fixture.address, &site.server_certificate, who, version).await
    }

    pub async fn tls_at(address: SocketAddr, ca: &str, who: &Identity, version: u8) -> Self {
        let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate(ca)).unwrap();
        let key = PrivateKeyDer::from_pem_slice(who.key.as_bytes()).unwrap();
        #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = rustls::ClientConfig::builder_with_provider(provider);
        let config =
            config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let mut config =
            config.with_client_auth_cert(vec![certificate(&who.certificate)], key).unwrap();
        config.alpn_protocols = vec![if version == 1 { "http/1.1" } else { "h2" }.into()];
        let socket = TcpStream::connect(address).await.unwrap();
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        Self::over(
            connector.connect("127.0.0.1".try_into().unwrap(), socket).await.unwrap(),
            version,
        )
        .await
    }

    async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        version: u8,
    ) -> Self {
        let stream = TokioIo::new(stream);
        if version == 1 {
            let (sender, connection) = http1::handshake(stream).await.unwrap();
            tokio::spawn(connection);
            return Self::One(sender);
        }
        let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(connection);
        Self::Two(sender)
    }

    /// With no body it is a GET.
    pub async fn open(
        &mut self,
        path: &str,
        headers: &[(&str, &str)],
        body: Option<&str>,
    ) -> Response<Incoming> {
        let request = Request::builder().method(if body.is_some() { "POST" } else { "GET" });
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        let body = Full::from(body.unwrap_or_default().to_owned());
        let reply = match self {
            Self::One(sender) => {
                sender.ready().await.unwrap();
                let request = request.uri(path).header("host", "server:1").body(body).unwrap();
                soon("an answer", sender.send_request(request)).await
            }
            Self::Two(sender) => {
                let request = request.uri(format!("http://server:1{path}")).body(body).unwrap();
                soon("an answer", sender.send_request(request)).await
            }
        };
        reply.unwrap()
    }

    pub async fn get(&mut self, path: &str) -> (u16, String) {
        text(self.open(path, &[], None).await).await
    }

    pub async fn post(&mut self, route: &str, body: &str) -> (u16, Value) {
        self.post_with(route, &[], body).await
    }

    pub async fn post_with(
        &mut self,
        route: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> (u16, Value) {
        let (status, text) =
            text(self.open(&format!("/v3/{route}"), headers, Some(body)).await).await;
        (status, serde_json::from_str(&text).unwrap_or_else(|_| panic!("no JSON: {text}")))
    }
}

pub async fn text(reply: Response<Incoming>) -> (u16, String) {
    let status = reply.status().as_u16();
    let body = soon("the body ends", reply.into_body().collect()).await.unwrap().to_bytes();
    (status, String::from_utf8(body.into()).unwrap())
}

/// The next line of a stream, which must end where a frame does.
pub async fn next_line(body: &mut Incoming) -> Value {
    let mut line = Vec::new();
    while !line.ends_with(b"\n") {
        line.extend(soon("a line", body.frame()).await.unwrap().unwrap().into_data().unwrap());
    }
    serde_json::from_slice(&line).unwrap()
}
