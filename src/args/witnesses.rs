//! The arguments about witnesses, and the set of witnesses that they name.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use lsm::witness::{Address, Witnesses};
use witness::Tls;

use super::help::Help;
use super::help::Shared::*;
use crate::failure::{Failure, Result};
use crate::{files, output};

#[derive(Subcommand)]
pub enum WitnessCommand {
    /// Print what each witness of --key-file holds
    #[command(uses = [Key, Only("witness-timeout"), Json])]
    #[command(example = "witness status --key-file key")]
    Status,
    /// Enroll a store with witnesses, or replace its witnesses; writes a new key file
    #[command(uses = [Directory, Expect, Json])]
    #[command(example = "witness set --dir store --key-file key --new-key-file key2\n\
        --witness https://w1:2379 --witness-ca witnesses.pem")]
    #[command(brief = [
        "new-key-file", "abandon-old", "none", "witness", "witness-ca", "witness-cert",
        "witness-key", "dir", "key-file",
    ])]
    Set {
        /// Where to write the key file that opens the store from now on
        #[arg(long, value_name = "FILE")]
        new_key_file: PathBuf,
        /// Do not ask the old witnesses, so that a rollback goes unseen
        ///
        /// This is for when most of them are lost for good.
        #[arg(long)]
        abandon_old: bool,
        /// Go on without witnesses, as a store must to become a cluster
        ///
        /// This retires the register, and prints a heartbeat.
        #[arg(long, conflicts_with_all = ["abandon_old", "urls"])]
        none: bool,
        #[command(flatten)]
        witnesses: WitnessArgs,
    },
}

#[derive(Args)]
#[command(next_help_heading = "Witnesses")]
pub struct WitnessArgs {
    /// An etcd at https://HOST:PORT, or file:DIRECTORY; repeat for more
    ///
    /// A directory must be on a trusted disk.
    #[arg(long = "witness", value_name = "URL")]
    urls: Vec<String>,
    /// The CA of their certificates (PEM); once, or once for each
    #[arg(long, value_name = "FILE", requires = "urls")]
    witness_ca: Vec<PathBuf>,
    /// The certificate to present to them (PEM); once, or once for each
    #[arg(long, value_name = "FILE", requires_all = ["witness_ca", "witness_key"])]
    witness_cert: Vec<PathBuf>,
    /// That certificate's private key (PEM); once, or once for each
    #[arg(long, value_name = "FILE", requires = "witness_cert")]
    witness_key: Vec<PathBuf>,
    /// How many witnesses may lie; this takes 3N+1 of them
    #[arg(long, value_name = "N", default_value_t = 0, requires = "urls")]
    liars: usize,
}

impl WitnessArgs {
    /// Returns the named witnesses with a new register, or `None` if none are named.
    pub fn witnesses(&self) -> Result<Option<Witnesses>> {
        let secure = self.urls.iter().filter(|url| is_secure(url)).count();
        for files in [&self.witness_ca, &self.witness_cert, &self.witness_key] {
            if files.len() > secure.min(1) && files.len() != secure {
                return Err(Failure::usage(format_args!(
                    "give each --witness-ca, -cert and -key once, or once for each of the {secure} \
                     https:// witnesses"
                )));
            }
        }
        let mut addresses = Vec::new();
        let mut index = 0;
        for url in &self.urls {
            addresses.push(self.address(url, index)?);
            index += usize::from(is_secure(url));
        }
        if self.urls.iter().any(|url| url.starts_with("http://")) {
            output::note(
                "An http:// witness has no TLS: whoever controls the network can speak for it.",
            );
        }
        Ok((!addresses.is_empty()).then(|| Witnesses::new(addresses, self.liars)).transpose()?)
    }

    /// `index` counts the `https://` witnesses before this one, and so picks its TLS files.
    fn address(&self, url: &str, index: usize) -> Result<Address> {
        let read = |paths: &[PathBuf]| {
            let file = paths.get(index).or(paths.first()).filter(|_| is_secure(url));
            file.map(|file| files::read_secret(file)).transpose()
        };
        let mut tls = Tls::default();
        if let Some(ca) = read(&self.witness_ca)? {
            tls = tls.ca(ca);
        } else if is_secure(url) {
            return Err(Failure::usage("an https:// witness needs --witness-ca FILE"));
        }
        if let Some((certificate, key)) = read(&self.witness_cert)?.zip(read(&self.witness_key)?) {
            tls = tls.identity(certificate, key);
        }
        witness::address(url, &tls).map_err(|error| {
            Failure::usage(format_args!("cannot use the witness {url:?}")).because(error)
        })
    }
}

fn is_secure(url: &str) -> bool {
    url.starts_with("https://")
}
