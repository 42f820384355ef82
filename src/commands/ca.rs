//! `ca`: the owner's certificates, as a directory.
//!
//! A directory is either for enclaves or for servers whose keys lie on their hosts, and never for
//! both. So the clients of an enclave trust no such server.

use std::path::{Path, PathBuf};

use owner::{Authority, Identity, ServerAuthority};

use crate::args::tls::{
    CA_FILE, CERTIFICATE_FILE, CLIENT_CA_FILE, KEY_FILE, OWNER_FILE, SERVER_FILE, SERVER_KEY_FILE,
};
use crate::args::{CaCommand, ServerCertificateArgs};
use crate::failure::{Failure, Result};
use crate::files::{self, read_text};
use crate::output;

/// Names the file of a certificate, and that of its key.
type Pair = [&'static str; 2];

const ENCLAVE_CA: Pair = ["enclave-ca.pem", "enclave-ca.key"];
const SERVER_CA: Pair = ["server-ca.pem", "server-ca.key"];
const CLIENT_CA: Pair = [CLIENT_CA_FILE, "client-ca.key"];
const CLIENT: Pair = [CERTIFICATE_FILE, KEY_FILE];
const SERVER: Pair = [SERVER_FILE, SERVER_KEY_FILE];
const OWNER: &str = "owner";
const OLD_OWNER: &str = "owner.old";

pub fn run(command: CaCommand) -> Result<()> {
    match command {
        CaCommand::Init { ca, no_enclave: false } => {
            let Authority { enclave_ca, client_ca, owner } = &Authority::generate()?;
            init(&ca, (ENCLAVE_CA, enclave_ca), client_ca, owner)
        }
        CaCommand::Init { ca, no_enclave: true } => {
            let ServerAuthority { server_ca, client_ca, owner } = &ServerAuthority::generate()?;
            init(&ca, (SERVER_CA, server_ca), client_ca, owner)
        }
        CaCommand::Client { ca, name } => client(&ca, &name),
        CaCommand::Owner { ca } => owner(&ca),
        CaCommand::Server(args) => server(args),
    }
}

/// Loads the CAs of a directory that is for enclaves.
pub(super) fn load(dir: &Path) -> Result<Authority> {
    if is_for_servers(dir) {
        return Err(Failure::usage(format_args!(
            "{} was made with --no-enclave; an enclave needs CAs of its own, from `sealstone ca \
             init DIR`",
            dir.display()
        )));
    }
    let enclave_ca = read(dir, ENCLAVE_CA)
        .map_err(|it| it.with_note("`sealstone ca init DIR` makes the CAs."))?;
    let (client_ca, owner) = read_clients(dir)?;
    Ok(Authority { enclave_ca, client_ca, owner })
}

fn load_for_servers(dir: &Path) -> Result<ServerAuthority> {
    let advice = "`sealstone ca init DIR --no-enclave` makes CAs for servers and witnesses.";
    if has(dir, ENCLAVE_CA) {
        let message = format!(
            "the clients of {} trust only attested enclaves, so it certifies no server whose key \
             lies on a host",
            dir.display()
        );
        return Err(Failure::usage(message).with_note(advice));
    }
    let server_ca = read(dir, SERVER_CA).map_err(|it| it.with_note(advice))?;
    let (client_ca, owner) = read_clients(dir)?;
    Ok(ServerAuthority { server_ca, client_ca, owner })
}

/// `trusted` is the CA that the clients are to trust, with the names of its files.
fn init(
    dir: &Path,
    (names, trusted): (Pair, &Identity),
    client_ca: &Identity,
    owner: &Identity,
) -> Result<()> {
    let mut all = Vec::from(pair(names, trusted));
    all.extend(pair(CLIENT_CA, client_ca));
    let owner = client_files(trusted, owner);
    all.extend(owner.map(|(name, text)| (Path::new(OWNER).join(name), text)));
    files::create_directory(dir, &all)?;
    output::note(format_args!("Wrote {}. Keep it secret, and off the host.", dir.display()));
    Ok(())
}

fn client(ca: &Path, name: &str) -> Result<()> {
    if !is_name(name, "-_") {
        return Err(Failure::usage(
            "a client's name is 1 to 64 letters, digits, hyphens and underscores",
        ));
    }
    let (client, trusted) = issue(ca, name)?;
    let dir = ca.join(name);
    files::create_directory(&dir, &client_files(&trusted, &client))?;
    output::note(format_args!("Wrote {0}. Next: sealstone access grant {0} read", dir.display()));
    Ok(())
}

/// The old certificate moves aside first, so a run that is killed is finished by the next.
fn owner(ca: &Path) -> Result<()> {
    let (dir, old) = (ca.join(OWNER), ca.join(OLD_OWNER));
    let (owner, trusted) = issue(ca, OWNER)?;
    if dir.exists() && old.exists() {
        return Err(Failure::usage(format_args!(
            "{} may still be some server's owner; remove it once none has it",
            old.display()
        )));
    } else if dir.exists() {
        let unmoved = || Failure::other(format_args!("cannot move {}", dir.display()));
        std::fs::rename(&dir, &old).map_err(|cause| unmoved().because(cause))?;
    }
    files::create_directory(&dir, &client_files(&trusted, &owner))?;
    output::note(format_args!(
        "Wrote {0}. A server takes it when it is next started or unsealed with it, or at once by: \
         sealstone access replace-owner {0} --identity {1}",
        dir.display(),
        old.display()
    ));
    Ok(())
}

/// Returns a new client's certificate, and the CA that it is to trust.
fn issue(ca: &Path, name: &str) -> Result<(Identity, Identity)> {
    let trusted = read(ca, if is_for_servers(ca) { SERVER_CA } else { ENCLAVE_CA })
        .map_err(|it| it.with_note("`sealstone ca init DIR` makes the CAs."))?;
    Ok((owner::issue_client(&read(ca, CLIENT_CA)?, name)?, trusted))
}

fn server(ServerCertificateArgs { ca, name, hosts, renew }: ServerCertificateArgs) -> Result<()> {
    if !is_name(&name, "-_.") || name.starts_with('.') {
        return Err(Failure::usage(
            "a server's name is 1 to 64 letters, digits, hyphens, underscores and dots, and starts \
             with no dot",
        ));
    }
    let authority = load_for_servers(&ca)?;
    let dir = ca.join(&name);
    let hosts = if hosts.is_empty() { vec![name.clone()] } else { hosts };
    // A renewal keeps the key, so a running server never reads a pair that does not match.
    let old = renew.then(|| read(&dir, SERVER)).transpose()?;
    let server = authority.issue_server(&name, &hosts, old.as_ref())?;
    let [certificate, key] = pair(SERVER, &server);
    let mut all = vec![
        certificate,
        (CLIENT_CA_FILE.into(), &authority.client_ca.certificate),
        (OWNER_FILE.into(), &authority.owner.certificate),
    ];
    if renew {
        all.iter().try_for_each(|(file, text)| files::replace(&dir.join(file), text))?;
    } else if has(&dir, SERVER) {
        return Err(Failure::usage(format_args!(
            "{} exists; --renew replaces its certificate, and keeps its key",
            dir.display()
        )));
    } else {
        all.push(key);
        files::create_directory(&dir, &all)?;
    }
    output::note(format_args!(
        "Wrote {0}, for {1}. The server takes it as: sealstone serve --identity {0}",
        dir.display(),
        hosts.join(", ")
    ));
    Ok(())
}

fn is_name(name: &str, signs: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
}

fn is_for_servers(dir: &Path) -> bool {
    has(dir, SERVER_CA) && !has(dir, ENCLAVE_CA)
}

fn has(dir: &Path, [certificate, _]: Pair) -> bool {
    dir.join(certificate).is_file()
}

fn read(dir: &Path, [certificate, key]: Pair) -> Result<Identity> {
    Ok(Identity {
        certificate: read_text(&dir.join(certificate))?,
        key: read_text(&dir.join(key))?.into(),
    })
}

/// Reads the clients' CA, and the owner's certificate.
fn read_clients(dir: &Path) -> Result<(Identity, Identity)> {
    Ok((read(dir, CLIENT_CA)?, read(&dir.join(OWNER), CLIENT)?))
}

fn client_files<'a>(trusted: &'a Identity, client: &'a Identity) -> [(PathBuf, &'a str); 3] {
    let [certificate, key] = pair(CLIENT, client);
    [certificate, key, (CA_FILE.into(), &trusted.certificate)]
}

fn pair([certificate, key]: Pair, identity: &Identity) -> [(PathBuf, &str); 2] {
    [(certificate.into(), &identity.certificate), (key.into(), &identity.key)]
}
