//! Turns the TLS options into settings for a client or a server.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use sealstone_client::ConnectOptions;
use server::Transport;
use zeroize::Zeroizing;

use crate::args::ServeArgs;
use crate::failure::{Failure, Result};

type Pem = Zeroizing<Vec<u8>>;

#[derive(Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsArgs {
    /// The CA that signed the server's certificate (PEM)
    #[arg(long, global = true, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// The certificate chain to present, as a server or as a client (PEM)
    #[arg(long, global = true, value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// That certificate's private key (PEM)
    #[arg(long, global = true, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
}

impl TlsArgs {
    pub fn is_given(&self) -> bool {
        self.tls_ca.is_some() || self.tls_cert.is_some() || self.tls_key.is_some()
    }

    pub fn for_client(&self, endpoint: &str) -> Result<ConnectOptions> {
        let mut options = ConnectOptions::default();
        if let Some(ca) = &self.tls_ca {
            options = options.ca(read(ca)?);
        } else if endpoint.starts_with("https://") {
            return Err(Failure::usage("https:// needs --tls-ca FILE, the server's CA"));
        }
        if let Some((certificate, key)) = self.identity()? {
            options = options.identity(certificate, key);
        }
        Ok(options)
    }

    pub fn for_server(&self, args: &ServeArgs) -> Result<Transport> {
        if self.tls_ca.is_some() {
            return Err(Failure::usage("--tls-ca is for clients; a server takes --client-ca"));
        }
        match (self.identity()?, args.insecure_no_tls) {
            (Some((certificate, key)), false) => {
                let client_ca = args.client_ca.as_deref().map(read).transpose()?;
                let client_ca = client_ca.as_ref().map(|pem| pem.as_slice());
                Transport::tls(&certificate, &key, client_ca).map_err(Failure::usage)
            }
            (None, true) => Ok(Transport::insecure_plaintext()),
            _ => Err(Failure::usage(
                "serve takes either --tls-cert FILE --tls-key FILE, or --insecure-no-tls",
            )),
        }
    }

    fn identity(&self) -> Result<Option<(Pem, Pem)>> {
        match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => Ok(Some((read(certificate)?, read(key)?))),
            (None, None) => Ok(None),
            _ => Err(Failure::usage("--tls-cert and --tls-key go together")),
        }
    }
}

pub fn read(path: &Path) -> Result<Pem> {
    fs::read(path).map(Zeroizing::new).map_err(|error| Failure::unreadable(path, error))
}
