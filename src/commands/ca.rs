//! `ca`: the owner's certificates, as a directory.

use std::path::{Path, PathBuf};

use owner::{Authority, Identity};

use crate::args::CaCommand;
use crate::args::tls::{CA_FILE, CERTIFICATE_FILE, KEY_FILE};
use crate::failure::{Failure, Result};
use crate::files::{self, read_text};
use crate::output;

// Each pair names the file of a certificate, and that of its key.
const ENCLAVE_CA: [&str; 2] = ["enclave-ca.pem", "enclave-ca.key"];
const CLIENT_CA: [&str; 2] = ["client-ca.pem", "client-ca.key"];
const CLIENT: [&str; 2] = [CERTIFICATE_FILE, KEY_FILE];
const OWNER: &str = "owner";

pub fn run(command: CaCommand) -> Result<()> {
    match command {
        CaCommand::Init { ca } => {
            let authority = Authority::generate()?;
            let mut all = Vec::from(pair(ENCLAVE_CA, &authority.enclave_ca));
            all.extend(pair(CLIENT_CA, &authority.client_ca));
            let owner = client_files(&authority, &authority.owner);
            all.extend(owner.map(|(name, text)| (Path::new(OWNER).join(name), text)));
            files::create_directory(&ca, &all)?;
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
            let authority = load(&ca)?;
            let dir = ca.join(&name);
            let client = authority.issue_client(&name)?;
            files::create_directory(&dir, &client_files(&authority, &client))?;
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

fn client_files<'a>(authority: &'a Authority, client: &'a Identity) -> [(PathBuf, &'a str); 3] {
    let [certificate, key] = pair(CLIENT, client);
    [certificate, key, (CA_FILE.into(), &authority.enclave_ca.certificate)]
}

fn pair<'a>([certificate, key]: [&str; 2], identity: &'a Identity) -> [(PathBuf, &'a str); 2] {
    [(certificate.into(), &identity.certificate), (key.into(), &identity.key)]
}
