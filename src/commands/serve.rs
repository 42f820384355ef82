//! `serve`: runs the gRPC server until a signal asks it to stop.

use enclave::{Listening, Sealed};
use lsm::Db;
use server::{MemberServer, MemberStore, Server, Transport};

use crate::args::tls::TlsArgs;
use crate::args::{ServeArgs, StoreArgs};
use crate::failure::{Failure, Result};
use crate::store::{Access, Location, local};
use crate::{files, output};

pub fn serve(store: &StoreArgs, args: &ServeArgs) -> Result<()> {
    if store.keyspace.is_some() {
        return Err(Failure::usage("a server offers every keyspace; leave out --keyspace"));
    }
    if store.durability.is_some() || store.freshness.is_some() {
        return Err(Failure::usage("--durability and --freshness are each client's to choose"));
    }
    if args.owner_ca.is_some() && !args.sealed {
        return Err(Failure::usage("--owner-ca goes with --sealed"));
    }
    if args.collateral.is_some() && !args.sealed {
        return Err(Failure::usage("--collateral goes with --sealed"));
    }
    let server = Server::bind(args.listen).map_err(Failure::other_error)?;
    let listening = Listening::new(server.etcd_api(args.etcd.settings()), args.metrics_listen)?;
    if let Some(address) = args.peer_listen {
        return serve_member(
            listening.for_peers(address, args.peer_address.clone(), args.collateral.clone())?,
            store,
            args,
        );
    }
    if args.sealed {
        return Ok(listening.serve_sealed(sealed(store, args)?)?);
    }
    let transport = transport(&store.tls, args)?;
    let db = open(store, args)?;
    let greeting = listening.greeting(note_protection(args));
    Ok(listening.serve(db, transport, &greeting)?)
}

fn serve_member(
    listening: Listening<MemberServer>,
    store: &StoreArgs,
    args: &ServeArgs,
) -> Result<()> {
    if args.sealed {
        return Ok(listening.serve_sealed(sealed(store, args)?)?);
    }
    if store.expect.is_some() {
        return Err(Failure::usage(
            "a member that is behind is healed, and not refused; give --expect to `cluster init`, \
             to `cluster recover` and to clients",
        ));
    }
    let transport = transport(&store.tls, args)?;
    let Location { storage, key, options } = local::new_location(store)?;
    let options = args.creation.apply(options);
    options.budget()?;
    let previous = args.previous_key_file.as_deref().map(local::key).transpose()?;
    let member = MemberStore::new(storage, key, previous, options).map_err(Failure::bad_input)?;
    let greeting = listening.greeting(note_protection(args));
    Ok(listening.serve(member, transport, &greeting)?)
}

/// Warns if the port is open to anyone, and returns the scheme of its URL.
fn note_protection(args: &ServeArgs) -> &'static str {
    if args.insecure_no_tls {
        output::note("No TLS: anyone who reaches the port can read and change everything.");
    } else if args.client_ca.is_none() {
        output::note("No --client-ca: anyone who reaches the port can read and change everything.");
    }
    if args.insecure_no_tls { "http" } else { "https" }
}

fn sealed(store: &StoreArgs, args: &ServeArgs) -> Result<Sealed> {
    if store.key_file.is_some()
        || store.expect.is_some()
        || store.endpoint.is_some()
        || store.tls.is_given()
    {
        return Err(Failure::usage(
            "a sealed server gets its key, heartbeat and certificates from `unseal`",
        ));
    }
    let dir = store.dir.clone().ok_or_else(|| Failure::usage("a sealed server needs --dir DIR"))?;
    Ok(Sealed::new(dir, args.owner_ca.as_deref(), store.resources())?)
}

fn open(store: &StoreArgs, args: &ServeArgs) -> Result<Db> {
    // Whoever holds a heartbeat has seen a store here, and an empty one would hide its loss.
    let may_create = args.create && store.expect.is_none();
    let mut location =
        if may_create { local::new_location(store) } else { local::location(store) }?;
    location.options = args.creation.apply(location.options);
    Ok(if may_create { location.open_or_create() } else { location.open(Access::Write) }?)
}

fn transport(tls: &TlsArgs, args: &ServeArgs) -> Result<Transport> {
    if tls.tls_ca.is_some() || tls.identity.is_some() {
        return Err(Failure::usage(
            "--tls-ca and --identity are for clients; a server takes --client-ca",
        ));
    }
    let clients = args.client_ca.as_ref().zip(args.owner_cert.as_ref());
    match (tls.certificate_and_key()?, args.insecure_no_tls, clients) {
        (Some((certificate, key)), false, None) => {
            Transport::tls(&certificate, &key).map_err(Failure::bad_input)
        }
        (Some((certificate, key)), false, Some((ca, owner))) => Transport::mutual_tls(
            &certificate,
            &key,
            &files::read_secret(ca)?,
            &files::read_secret(owner)?,
        )
        .map_err(Failure::bad_input),
        (None, true, _) => Ok(Transport::insecure_plaintext()),
        _ => Err(Failure::usage(
            "serve takes either --tls-cert FILE --tls-key FILE, --sealed or --insecure-no-tls",
        )),
    }
}
