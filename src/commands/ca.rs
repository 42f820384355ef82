//! `ca`: the owner's certificates, as a directory.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use clap::Subcommand;
use owner::{Authority, Identity};

use crate::failure::{Failure, Result};
use crate::output;
use crate::tls::{CA_FILE, CERTIFICATE_FILE, KEY_FILE, read_text};

const ENCLAVE_CA: [&str; 2] = ["enclave-ca.pem", "enclave-ca.key"];
const CLIENT_CA: [&str; 2] = ["client-ca.pem", "client-ca.key"];
const CLIENT: [&str; 2] = [CERTIFICATE_FILE, KEY_FILE];
const OWNER: &str = "owner";

#[derive(Subcommand)]
pub enum CaCommand {
    /// Make a directory with two new CAs, and the owner's own certificate in its `owner`
    Init {
        /// Where; it must not exist
        #[arg(value_name = "DIR")]
        ca: PathBuf,
    },
    /// Make a client's certificate, in DIR/NAME; it has no rights until they are granted
    Client {
        /// The directory that `ca init` made
        #[arg(value_name = "DIR")]
        ca: PathBuf,
        /// Letters, digits, hyphens and underscores
        name: String,
    },
}

pub fn run(command: CaCommand) -> Result<()> {
    match command {
        CaCommand::Init { ca } => {
            let authority = Authority::generate()?;
            write_directory(
                &ca,
                &[files(ENCLAVE_CA, &authority.enclave_ca), files(CLIENT_CA, &authority.client_ca)]
                    .concat(),
            )?;
            write_client(&ca.join(OWNER), &authority, &authority.owner)?;
            output::note(format_args!("Wrote {}. Keep it secret, and off the host.", ca.display()));
        }
        CaCommand::Client { ca, name } => {
            if !(1..=64).contains(&name.len())
                || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
            {
                return Err(Failure::usage(
                    "a client's name is 1 to 64 letters, digits, hyphens and underscores",
                ));
            }
            let (authority, dir) = (load(&ca)?, ca.join(&name));
            write_client(&dir, &authority, &authority.issue_client(&name)?)?;
            output::note(format_args!(
                "Wrote {0}. Next: sealstone access grant {0} read",
                dir.display()
            ));
        }
    }
    Ok(())
}

pub(super) fn load(dir: &Path) -> Result<Authority> {
    let read = |dir: &Path, [certificate, key]: [&str; 2]| {
        Ok::<_, Failure>(Identity {
            certificate: read_text(&dir.join(certificate))?,
            key: read_text(&dir.join(key))?.into(),
        })
    };
    let enclave_ca = read(dir, ENCLAVE_CA)
        .map_err(|it| it.with_note("`sealstone ca init DIR` makes the CAs."))?;
    Ok(Authority {
        enclave_ca,
        client_ca: read(dir, CLIENT_CA)?,
        owner: read(&dir.join(OWNER), CLIENT)?,
    })
}

fn write_client(dir: &Path, authority: &Authority, client: &Identity) -> Result<()> {
    write_directory(
        dir,
        &[&files(CLIENT, client)[..], &[(CA_FILE, &authority.enclave_ca.certificate)]].concat(),
    )
}

fn files<'a>([certificate, key]: [&'a str; 2], identity: &'a Identity) -> [(&'a str, &'a str); 2] {
    [(certificate, &identity.certificate), (key, &identity.key)]
}

fn write_directory(dir: &Path, files: &[(&str, &str)]) -> Result<()> {
    let write = || {
        DirBuilder::new().mode(0o700).create(dir)?;
        for (name, text) in files {
            let mut file =
                File::options().write(true).create_new(true).mode(0o600).open(dir.join(name))?;
            file.write_all(text.as_bytes()).and_then(|()| file.sync_all())?;
        }
        File::open(dir)?.sync_all()
    };
    write().map_err(|error: io::Error| match error.kind() {
        io::ErrorKind::AlreadyExists => {
            Failure::usage(format_args!("{} exists, and a key is never overwritten", dir.display()))
        }
        _ => Failure::other(format_args!("cannot write {}: {error}", dir.display())),
    })
}
