//! Attesting a sealed server, and only then sending it the key.

use std::time::SystemTime;

use sealstone_proto::MAX_PIECE_SIZE;
use sealstone_proto::v1::restore_request::{Begin, Step};
use sealstone_proto::v1::restore_response::Next;
use sealstone_proto::v1::unsealing_client::UnsealingClient;
use sealstone_proto::v1::{Reason, RestoreRequest, UnsealRequest, UnsealResponse};
use tonic::{Code, transport::Channel};

use crate::sealed::SealedServer;
use crate::{Attested, Authority, Error, Policy, Result};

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

/// How a sealed server is to restore a backup.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Restoring {
    /// The text of the key file that the store had when the backup was made, if it has another now.
    pub backup_key_file: Option<String>,
    /// Takes the place of a store that is there.
    pub replace: bool,
    /// Makes another store with the same contents.
    pub as_new: bool,
}

/// A server that has opened the store.
#[derive(Debug)]
#[non_exhaustive]
pub struct Unsealed {
    /// A heartbeat that covers the state in which the store was opened. A member gives one only after
    /// a restore.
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
    let (mut rpc, request, attested) = certify(endpoint, trust, authority, provision).await?;
    let reply = rpc.unseal(request).await.map_err(sealstone_client::Error::from_status)?;
    Ok(unsealed(reply.into_inner(), attested))
}

/// Like [`unseal`], but the server first makes its store from a backup. `read` gives the bytes of that
/// backup's archive from an offset, up to a length, and none only at its end.
///
/// # Errors
///
/// Those of [`unseal`] and of `read`. After the latter, the server stays sealed, with the store that it had.
pub async fn restore<E: From<Error>>(
    endpoint: &str,
    trust: &Trust,
    authority: &Authority,
    (provision, how): (Provision, Restoring),
    mut read: impl AsyncFnMut(u64, usize) -> std::result::Result<Vec<u8>, E>,
) -> std::result::Result<Unsealed, E> {
    let (mut rpc, request, attested) = certify(endpoint, trust, authority, provision).await?;
    let Restoring { backup_key_file, replace, as_new } = how;
    let mut step = Step::Begin(Begin { unseal: Some(request), backup_key_file, replace, as_new });
    loop {
        let reply = rpc.restore(RestoreRequest { step: Some(step) }).await.map_err(|status| {
            let too_old = "the server's release cannot restore; upgrade it";
            let status = match status.code() {
                Code::Unimplemented => Reason::InvalidInput.status(too_old),
                _ => status,
            };
            Error::from(sealstone_client::Error::from_status(status))
        })?;
        step = match reply.into_inner().next {
            Some(Next::Wanted(offset)) => Step::Piece(read(offset, MAX_PIECE_SIZE).await?),
            Some(Next::Unsealed(reply)) => return Ok(unsealed(reply, attested)),
            None => return Err(Error::invalid("the server's reply is incomplete").into()),
        };
    }
}

/// Attests the server. Returns the connection to it, and the request with its certificate.
async fn certify(
    endpoint: &str,
    trust: &Trust,
    authority: &Authority,
    provision: Provision,
) -> Result<(UnsealingClient<Channel>, UnsealRequest, Option<Attested>)> {
    let SealedServer { rpc, host, public_key, challenge, quote } =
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
    Ok((rpc, request, attested))
}

fn unsealed(reply: UnsealResponse, attested: Option<Attested>) -> Unsealed {
    Unsealed { heartbeat: reply.heartbeat, is_member: reply.member, attested }
}
