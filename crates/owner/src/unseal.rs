//! Attesting a sealed server, and only then sending it the key.

use std::time::SystemTime;

use sealstone_proto::v1::UnsealRequest;

#[cfg(doc)]
use crate::Error;
use crate::sealed::SealedServer;
use crate::{Attested, Authority, Policy, Result};

/// What a server must show before it gets the key.
#[derive(Clone)]
#[non_exhaustive]
pub enum Trust {
    /// A quote that satisfies this policy.
    Attested(Policy),
    /// The server need show nothing. Whoever answers at the endpoint gets the key, and a
    /// certificate as an enclave.
    InsecureAnyone,
}

/// What the owner sends to an enclave to unseal it.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Provision {
    /// The key file and the settings. [`unseal`] fills in the certificates.
    pub request: UnsealRequest,
    /// Host names and addresses under which clients reach the server, beside the endpoint's.
    pub hosts: Vec<String>,
}

/// A server that has opened the store.
#[derive(Debug)]
#[non_exhaustive]
pub struct Unsealed {
    /// A heartbeat that covers the state in which the store was opened. A member gives none.
    pub heartbeat: String,
    /// Whether the server is a cluster's member, which has checked no heartbeat.
    pub is_member: bool,
    /// What the server's quote said. It is absent if attestation was skipped.
    pub attested: Option<Attested>,
}

/// Attests the sealed server at `https://HOST:PORT`, certifies its TLS key, and provisions it.
///
/// # Errors
///
/// Returns [`Error::NotSealed`] if the server is unsealed already, [`Error::Attestation`] if its
/// quote does not satisfy the policy, [`Error::Pccs`] if no collateral can be fetched, and
/// [`Error::Invalid`] if the endpoint, a host name or a key is unusable. In none of these cases has
/// a secret been sent. Returns [`Error::Server`] if the server cannot be reached, refuses the
/// request, or cannot open the store.
pub async fn unseal(
    endpoint: &str,
    trust: &Trust,
    authority: &Authority,
    provision: Provision,
) -> Result<Unsealed> {
    let SealedServer { mut rpc, host, public_key, challenge, quote } =
        SealedServer::challenge(endpoint).await?;
    let attested = match trust {
        Trust::InsecureAnyone => None,
        Trust::Attested(policy) => {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            let fingerprint = authcrypto::fingerprint(&public_key);
            Some(policy.verify(&quote, &fingerprint, &challenge, now).await?)
        }
    };

    let request = UnsealRequest {
        certificate: authority
            .certify_enclave(&public_key, [provision.hosts, vec![host]].concat())?,
        client_ca: authority.client_ca.certificate.clone(),
        owner: authority.owner.certificate.clone(),
        ..provision.request
    };
    let reply = rpc.unseal(request).await.map_err(sealstone_client::Error::from_status)?;
    let reply = reply.into_inner();
    Ok(Unsealed { heartbeat: reply.heartbeat, is_member: reply.member, attested })
}
