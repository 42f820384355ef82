//! `access`: the rights of a server's clients.

use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use sealstone_client::{ClientAccess, Grant};

use crate::args::{AccessCommand, Right, StoreArgs, tls};
use crate::failure::{Failure, Result};
use crate::files;
use crate::output::{self, Escaped};
use crate::store::Remote;

pub fn run(store: &StoreArgs, command: AccessCommand) -> Result<()> {
    let endpoint = store
        .endpoint
        .as_ref()
        .ok_or_else(|| Failure::usage("this command takes --endpoint URL"))?;
    let server = Remote::connect(endpoint, store)?;
    match command {
        AccessCommand::Grant { client, right, prefix } => {
            let right = match right {
                Right::Read => sealstone_client::Right::Read,
                Right::Write => sealstone_client::Right::Write,
                Right::Admin => sealstone_client::Right::Admin,
            };
            let prefix = prefix.unwrap_or_default().into_vec();
            let grant = Grant { right: right.into(), keyspace: store.keyspace.clone(), prefix };
            let (client, label) = identify(&client)?;
            server.wait(server.client.grant(&client, &label, grant)).map(drop)
        }
        AccessCommand::Revoke { .. } if store.keyspace.is_some() => {
            Err(Failure::usage("revoke takes all of a client's rights; leave out --keyspace"))
        }
        AccessCommand::Revoke { client } => {
            server.wait(server.client.revoke(&identify(&client)?.0)).map(drop)
        }
        AccessCommand::List => server.wait(server.client.access())?.iter().try_for_each(print),
    }
}

/// Returns what the server knows a client by, which is its certificate or its id, and a label for it.
fn identify(client: &Path) -> Result<(String, String)> {
    if let Some(id) = client.to_str().filter(|id| id.len() == 32 && hex::decode(id).is_ok()) {
        return Ok((id.into(), String::new()));
    }
    let file = if client.is_dir() { client.join(tls::CERTIFICATE_FILE) } else { client.into() };
    // Only the certificate is sent, even if its file holds the key too.
    let text = zeroize::Zeroizing::new(files::read_text(&file)?);
    let begin = "-----BEGIN CERTIFICATE-----";
    let end = "-----END CERTIFICATE-----";
    let body = text.split_once(begin).and_then(|(_, rest)| rest.split_once(end));
    let (body, _) = body.ok_or_else(|| {
        Failure::usage(format_args!("{} is not a PEM certificate", file.display()))
    })?;
    Ok((
        format!("{begin}{body}{end}\n"),
        client.file_stem().unwrap_or_default().to_string_lossy().into(),
    ))
}

fn print(ClientAccess { client, label, grants }: &ClientAccess) -> Result<()> {
    grants.iter().try_for_each(|grant| {
        let right = format!("{:?}", grant.right()).to_lowercase();
        let [client, label, keyspace] = [client, label, grant.keyspace.as_deref().unwrap_or("*")]
            .map(|it| Escaped(it.as_bytes()));
        output::line(format_args!(
            "{client}\t{label}\t{right}\t{keyspace}\t{}",
            Escaped(&grant.prefix)
        ))
    })
}
