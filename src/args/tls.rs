//! The TLS options, and the settings for a client that they describe.

use std::path::{Path, PathBuf};

use clap::Args;
use sealstone_client::ConnectOptions;

use crate::failure::{Failure, Result};
use crate::files::read_secret;

// These are the files in a client's directory, as `ca` makes it.
pub const CA_FILE: &str = "ca.pem";
pub const CERTIFICATE_FILE: &str = "client.pem";
pub const KEY_FILE: &str = "client.key";
// These are the files in a server's directory.
pub const SERVER_FILE: &str = "server.pem";
pub const SERVER_KEY_FILE: &str = "server.key";
pub const CLIENT_CA_FILE: &str = "client-ca.pem";
pub const OWNER_FILE: &str = "owner.pem";

#[derive(Args, Clone)]
pub struct TlsArgs {
    /// A directory of certificates, from `ca client` or `ca server`
    ///
    /// It stands for the --tls options, and with `serve` for --client-ca and --owner-cert too.
    #[arg(long, global = true, value_name = "DIR", conflicts_with_all = ["tls_ca", "tls_cert", "tls_key"])]
    pub identity: Option<PathBuf>,
    /// The CA that signed the server's certificate (PEM)
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(hide_short_help = true)]
    pub tls_ca: Option<PathBuf>,
    /// The certificate chain to present, as a server or as a client (PEM)
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(hide_short_help = true)]
    pub tls_cert: Option<PathBuf>,
    /// That certificate's private key (PEM)
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(hide_short_help = true)]
    pub tls_key: Option<PathBuf>,
}

impl TlsArgs {
    pub fn is_given(&self) -> bool {
        [&self.identity, &self.tls_ca, &self.tls_cert, &self.tls_key].iter().any(|it| it.is_some())
    }

    pub fn for_client(&self, endpoints: &[&str]) -> Result<ConnectOptions> {
        let mut options = ConnectOptions::default();
        if let Some(dir) = &self.identity {
            let [ca, certificate, key] =
                [CA_FILE, CERTIFICATE_FILE, KEY_FILE].map(|name| read_secret(&dir.join(name)));
            return Ok(options.ca(ca?).identity(certificate?, key?));
        }
        if let Some(ca) = &self.tls_ca {
            options = options.ca(read_secret(ca)?);
        } else if !endpoints.is_empty() && endpoints.iter().all(|it| it.starts_with("https://")) {
            return Err(Failure::usage(
                "https:// needs --identity DIR, or --tls-ca FILE, the server's CA",
            ));
        }
        if let Some([certificate, key]) = self.certificate_and_key()? {
            options = options.identity(read_secret(certificate)?, read_secret(key)?);
        }
        Ok(options)
    }

    pub fn certificate_and_key(&self) -> Result<Option<[&Path; 2]>> {
        match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => Ok(Some([certificate, key])),
            (None, None) => Ok(None),
            _ => Err(Failure::usage("--tls-cert and --tls-key go together")),
        }
    }
}
