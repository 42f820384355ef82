//! Opening a connection.

use std::time::Duration;

use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::endpoints::{Endpoints, HEAD_START, Peer};
use crate::error::{Error, Result, describe};
use crate::{Verifier, failover::Target, list};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// With several endpoints, this is the limit for opening a connection, and again for TLS.
const FAILOVER_CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// With several endpoints, one that sends nothing for this long gets a ping.
const FAILOVER_PING_INTERVAL: Duration = Duration::from_secs(1);
const FAILOVER_PING_TIMEOUT: Duration = Duration::from_secs(2);
/// The flow-control window of a stream: how much of a scan may arrive ahead of its reader.
const STREAM_WINDOW: u32 = 1 << 20;
/// The flow-control window of the connection. It is more than all streams together can hold, so
/// that unread scans never block other calls.
const CONNECTION_WINDOW: u32 = 1 << 30;

/// The settings of a connection: the CA to trust, the certificate to present, and a heartbeat that
/// the store must satisfy.
///
/// # Examples
///
/// ```
/// # mod loopback { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/loopback.rs")); }
/// use sealstone_client::{Client, ConnectOptions};
///
/// # loopback::with_server(async |url| {
/// let client = Client::connect(url, ConnectOptions::default()).await?;
/// client.put("balance", "10").await?;
/// let token = client.heartbeat().await?; // Keep this where the server's host cannot change it.
///
/// // A later client refuses a copy of the store that lacks the write.
/// let client = Client::connect(url, ConnectOptions::default().expect(token)).await?;
/// assert_eq!(client.get("balance").await?, Some(b"10".to_vec()));
/// # Ok(()) });
/// ```
#[derive(Clone, Default)]
pub struct ConnectOptions {
    ca: Option<Certificate>,
    identity: Option<Identity>,
    pub(crate) expected: Option<String>,
}

impl ConnectOptions {
    /// Trusts these PEM certificates and no others. Required for `https://`.
    pub fn ca(mut self, pem: impl AsRef<[u8]>) -> Self {
        self.ca = Some(Certificate::from_pem(pem));
        self
    }

    /// Presents this PEM certificate chain and key to a server that asks for one.
    pub fn identity(mut self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        self.identity = Some(Identity::from_pem(certificate, key));
        self
    }

    /// Makes every call fail unless this heartbeat token lies in the store's past.
    pub fn expect(mut self, heartbeat: impl ToString) -> Self {
        self.expected = Some(heartbeat.to_string());
        self
    }

    pub(crate) async fn open(&self, list: &str) -> Result<Target> {
        let entries = list::parse(list)?;
        if let [(url, endpoint)] = entries.as_slice() {
            let channel = self
                .configure(endpoint.clone(), CONNECT_TIMEOUT)?
                .http2_keep_alive_interval(PING_INTERVAL)
                .connect()
                .await
                .map_err(|error| Error::Connection(format!("{url}: {}", describe(&error))))?;
            return Ok(Target::One(Peer::new(url, channel)));
        }
        let peers = entries.into_iter().map(|(url, endpoint)| {
            let endpoint = self
                .configure(endpoint, FAILOVER_CONNECT_TIMEOUT)?
                .http2_keep_alive_interval(FAILOVER_PING_INTERVAL)
                .keep_alive_timeout(FAILOVER_PING_TIMEOUT)
                // Otherwise hyper arms no timer while idle, and relies on a later poll to do so.
                .keep_alive_while_idle(true);
            Ok(Peer::new(url, endpoint.connect_lazy()))
        });
        let endpoints = Endpoints::new(peers.collect::<Result<_>>()?);
        endpoints.route(HEAD_START, CONNECT_TIMEOUT).await?;
        Ok(Target::Several(endpoints))
    }

    pub(crate) fn configure(&self, endpoint: Endpoint, timeout: Duration) -> Result<Endpoint> {
        Ok(self
            .secure(endpoint, timeout)?
            .connect_timeout(timeout)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW))
    }

    fn secure(&self, endpoint: Endpoint, timeout: Duration) -> Result<Endpoint> {
        let is_https = endpoint.uri().scheme_str() == Some("https");
        match (is_https, &self.ca) {
            (false, None) if self.identity.is_none() => Ok(endpoint),
            (false, _) => Err(Error::Config(
                "certificates were given, but http:// is plaintext; use https://".into(),
            )),
            (true, None) => Err(Error::Config(
                "https:// needs the certificate of the CA that signed the server's".into(),
            )),
            (true, Some(ca)) => {
                let mut tls = ClientTlsConfig::new().timeout(timeout);
                if let Some(identity) = &self.identity {
                    tls = tls.identity(identity.clone());
                }
                let secured = match Verifier::new(ca.as_ref())? {
                    Some(verifier) => endpoint.tls_config_with_verifier(tls, verifier),
                    // With no CA to trust, every handshake fails.
                    None => endpoint.tls_config(tls),
                };
                secured.map_err(|error| {
                    Error::Config(format!("unusable TLS settings: {}", describe(&error)))
                })
            }
        }
    }
}
