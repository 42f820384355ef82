//! The CAs of servers and witnesses that run outside an enclave.
//!
//! Such a server's key lies on its host. So it is never certified by an [`Authority`](crate::Authority),
//! whose clients are promised an attested enclave.

use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, KeyPair};
use rustls::pki_types::ServerName;

use crate::authority::{CLIENTS, bare_host, issue_client, named, new_ca, new_key, sign};
use crate::{Error, Identity, Result};

const SERVERS: &str = "Sealstone server CA";

/// All of the certificates of an owner whose servers are not attested.
#[derive(Clone)]
pub struct ServerAuthority {
    /// Clients that trust this CA talk to whoever has the key of one of its servers.
    pub server_ca: Identity,
    /// A server admits only clients of this CA.
    pub client_ca: Identity,
    /// The client that has every right.
    pub owner: Identity,
}

impl ServerAuthority {
    /// Generates both CAs, and a certificate for the owner.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Invalid`] if a key cannot be generated or a certificate cannot be signed.
    pub fn generate() -> Result<Self> {
        let client_ca = new_ca(CLIENTS)?;
        Ok(Self {
            server_ca: new_ca(SERVERS)?,
            owner: issue_client(&client_ca, "owner")?,
            client_ca,
        })
    }

    /// Issues a certificate for the host names and addresses under which clients reach a server. It
    /// is for the key of `renewed`, or else for a new one.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Invalid`] if one of `hosts` is no name or address, if a key is not a PEM
    /// private key, or if generating or signing fails.
    pub fn issue_server(
        &self,
        name: &str,
        hosts: &[String],
        renewed: Option<&Identity>,
    ) -> Result<Identity> {
        let hosts = hosts.iter().map(|host| checked_host(host)).collect::<Result<Vec<_>>>()?;
        let params = named(CertificateParams::new(hosts).map_err(Error::from_library)?, name);
        let key = match renewed {
            // The parser's error is dropped, because it may quote the key.
            Some(renewed) => KeyPair::from_pem(&renewed.key)
                .map_err(|_| Error::invalid("the server's key is not a PEM private key"))?,
            None => new_key()?,
        };
        let purpose = ExtendedKeyUsagePurpose::ServerAuth;
        let certificate = sign(params, purpose, &key, SERVERS, &self.server_ca)?;
        Ok(Identity { certificate, key: key.serialize_pem().into() })
    }
}

/// Refuses what no client could ever match, such as a name with a port.
fn checked_host(host: &str) -> Result<String> {
    let bare = bare_host(host);
    match ServerName::try_from(bare.strip_prefix("*.").unwrap_or(bare)) {
        Ok(_) => Ok(bare.into()),
        Err(_) => Err(Error::invalid(format!(
            "{host:?} is no host name or IP address; give it without a scheme or a port"
        ))),
    }
}
