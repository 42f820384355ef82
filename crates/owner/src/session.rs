//! The owner's connection to a server that has been unsealed.

use std::time::Duration;

use sealstone_client::{Shown, Verifier};
use sealstone_proto::v1::unsealing_client::UnsealingClient;
use sealstone_proto::v1::{
    DescribeRequest, DescribeResponse, GetHeartbeatRequest, GetMemberRequest, Reason,
};
use sealstone_proto::v1::{cluster_client::ClusterClient, store_client::StoreClient};
use tonic::Code;
use tonic::transport::{Channel, ClientTlsConfig, Identity};

use crate::authority::bare_host;
use crate::{Authority, CONNECT_TIMEOUT, Error, Result};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection to a server that has a certificate from the owner's CA.
pub struct Session {
    channel: Channel,
    certificate: Shown,
}

enum Attempt {
    Connected(Session),
    /// The server has shown this certificate, which is not from the owner's CA.
    Foreign(Shown),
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
        let reply = StoreClient::new(self.channel.clone()).get_heartbeat(request).await;
        let reply = reply.map_err(sealstone_client::Error::from_status)?.into_inner();
        reply.heartbeat.map(|it| it.token).ok_or_else(|| no_answer("the reply is incomplete"))
    }

    /// Whether the server was started as a cluster's member.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Server`] if the server does not answer.
    pub async fn is_member(&mut self) -> Result<bool> {
        let reply = ClusterClient::new(self.channel.clone()).get_member(GetMemberRequest {}).await;
        let Err(status) = reply else { return Ok(true) };
        // An earlier release does not know the call.
        if status.code() == Code::Unimplemented || Reason::of(&status) == Some(Reason::InvalidInput)
        {
            return Ok(false);
        }
        Err(sealstone_client::Error::from_status(status).into())
    }

    /// What the server runs with. An earlier release does not say.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Server`] if the server does not answer, or has another owner.
    pub async fn describe(&mut self) -> Result<Option<DescribeResponse>> {
        match UnsealingClient::new(self.channel.clone()).describe(DescribeRequest {}).await {
            Ok(reply) => Ok(Some(reply.into_inner())),
            Err(status) if status.code() == Code::Unimplemented => Ok(None),
            Err(status) => Err(sealstone_client::Error::from_status(status).into()),
        }
    }

    /// Whether the server's certificate is for this host name or address.
    pub fn is_certified_for(&self, host: &str) -> bool {
        self.certificate.names(&bare_host(host).replace('*', "any"))
    }
}

async fn attempt(url: &str, authority: &Authority) -> Result<Attempt> {
    let verifier = Verifier::new(authority.enclave_ca.certificate.as_bytes()).ok().flatten();
    let verifier =
        verifier.ok_or_else(|| Error::invalid("the enclave CA is not a PEM certificate"))?;
    let identity = Identity::from_pem(&authority.owner.certificate, &authority.owner.key);
    let tls = ClientTlsConfig::new().identity(identity).timeout(CONNECT_TIMEOUT);
    let endpoint = crate::endpoint(url)?.0.timeout(CALL_TIMEOUT);
    let endpoint = endpoint.tls_config_with_verifier(tls, verifier.clone());
    let endpoint = endpoint.map_err(|error| {
        let message = format!("the owner's certificate is unusable: {}", crate::describe(&error));
        Error::invalid_because(message, error)
    })?;
    match (endpoint.connect().await, verifier.first().cloned()) {
        (Ok(channel), Some(certificate)) => {
            Ok(Attempt::Connected(Session { channel, certificate }))
        }
        (Ok(_), None) => Err(no_answer("it has shown no certificate")),
        (Err(_), Some(certificate)) if certificate.is_foreign => Ok(Attempt::Foreign(certificate)),
        (Err(error), _) => Err(no_answer(&format!("{url}: {}", crate::describe(&error)))),
    }
}

fn no_answer(cause: &str) -> Error {
    sealstone_client::Error::Connection(cause.into()).into()
}
