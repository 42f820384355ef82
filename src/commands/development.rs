//! The development server, which runs when no command is given and makes its own store and key.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::{env, io};

use enclave::Listening;
use lsm::KeyFile;
use server::{Server, Transport};

use crate::args::StoreArgs;
use crate::failure::{Failure, Result};
use crate::store::{Location, local};

const HOME: &str = "sealstone-dev";
const STORE: &str = "sealstone-dev/store";
const KEY: &str = "sealstone-dev/key";
/// An earlier release may have left this draft of the key.
const UNFINISHED_KEY: &str = "sealstone-dev/key.new";

const PORT_VARIABLE: &str = "SEALSTONE_DEV_PORT";
const DEFAULT_PORT: u16 = 7700;

pub fn serve(args: &StoreArgs) -> Result<()> {
    let names_a_store = args.dir.is_some() || args.key_file.is_some() || args.endpoint.is_some();
    if names_a_store || args.expect.is_some() || args.keyspace.is_some() || args.tls.is_given() {
        return Err(Failure::usage("these options need a command; `sealstone --help` lists them"));
    }
    let options = local::options(args)?;
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port()?));
    let server = Server::bind(address).map_err(|error| {
        Failure::other_error(error)
            .with_note(format_args!("Set {PORT_VARIABLE} to use another port."))
    })?;
    let key = key()?;
    let storage =
        enclave::store::directory(Path::new(STORE), true).map_err(Failure::other_error)?;
    let db = Location { storage, key, options }.open_or_create()?;
    let greeting = greeting(server.local_addr());
    Ok(Listening::new(server, None)?.serve(db, Transport::insecure_plaintext(), &greeting)?)
}

fn port() -> Result<u16> {
    let Some(text) = env::var_os(PORT_VARIABLE) else { return Ok(DEFAULT_PORT) };
    let port = text.to_str().and_then(|text| text.parse().ok());
    port.ok_or_else(|| Failure::usage(format_args!("{PORT_VARIABLE} is not a port number")))
}

/// Loads the key, making it first if need be. It gets its name only once it is whole, so a start
/// that died halfway leaves nothing for the next to trip over.
fn key() -> Result<KeyFile> {
    let failed =
        |error: io::Error| Failure::other(format_args!("cannot set up {HOME}")).because(error);
    fs::create_dir_all(HOME).map_err(failed)?;
    // Without the lock, two first starts could each put a key in place.
    let home = File::open(HOME).map_err(failed)?;
    home.lock().map_err(failed)?;

    if !fs::exists(KEY).map_err(failed)? {
        if fs::read_dir(STORE).is_ok_and(|mut files| files.next().is_some()) {
            return Err(Failure::other(format_args!(
                "{STORE} has lost its key; put {KEY} back, or remove {HOME} to start afresh"
            )));
        }
        if fs::exists(UNFINISHED_KEY).map_err(failed)? {
            fs::remove_file(UNFINISHED_KEY).map_err(failed)?;
        }
        KeyFile::generate()?.save_new(KEY)?;
    }
    Ok(KeyFile::load(KEY)?)
}

fn greeting(address: SocketAddr) -> String {
    // Under `cargo run` the program is not on the PATH.
    let program = env::args_os().next().unwrap_or_else(|| "sealstone".into());
    let program = program.display();
    format!(
        "\
Listening on http://{address}

This is a development server, with its data in {STORE}. It does not protect:
  - the key, which lies next to the data in {KEY}
  - the connection: there is no TLS, and every local user can read and write
  - its memory: it runs outside an enclave
  - against an older copy of the directory, unless a client holds a heartbeat

Next, in another terminal:
  {program} put --endpoint http://{address} greeting hello
  {program} get --endpoint http://{address} greeting
  {program} --help

Ctrl-C stops it."
    )
}
