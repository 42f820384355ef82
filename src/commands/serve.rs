//! `serve`: runs the gRPC server until a signal asks it to stop.

mod discreet;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use clap::Args;
use lsm::{Db, Options};
use server::{Opening, OwnerCa, Server, Transport, Unsealed};
use tokio::signal::unix::{SignalKind, signal};

use crate::args::{CreationArgs, StoreArgs};
use crate::etcd::EtcdArgs;
use crate::failure::{Failure, Result};
use crate::output;
use crate::store::Access;
use crate::store::local::{self, Location};
use crate::store::place::{self, Cache};
use crate::tls::{self, TlsArgs};

#[derive(Args)]
pub struct ServeArgs {
    /// The IP address and port to listen on; port 0 takes a free one
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: SocketAddr,
    /// Start with no key and no certificate, and wait for `sealstone unseal`
    #[arg(long, conflicts_with_all = ["client_ca", "insecure_no_tls", "create", "suite", "compression", "etcd_api"])]
    sealed: bool,
    /// Let only the holder of this CA's key unseal: the enclave-ca.pem that `ca init` made
    #[arg(long, value_name = "FILE")]
    owner_ca: Option<PathBuf>,
    /// Admit only clients with a certificate from this CA (PEM), each with the rights granted to it
    #[arg(long, value_name = "FILE", requires = "owner_cert")]
    client_ca: Option<PathBuf>,
    /// The certificate of the client that has every right (PEM)
    #[arg(long, value_name = "FILE", requires = "client_ca")]
    owner_cert: Option<PathBuf>,
    /// Serve in plaintext, to anyone who can reach the port
    #[arg(long, conflicts_with = "client_ca")]
    insecure_no_tls: bool,
    /// Also serve /metrics and /healthz here, in plain HTTP
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    metrics_listen: Option<SocketAddr>,
    /// Create the store if the directory holds none
    #[arg(long)]
    create: bool,
    #[command(flatten)]
    creation: CreationArgs,
    #[command(flatten)]
    etcd: EtcdArgs,
}

pub(super) enum Start {
    Open(Box<Db>, Transport),
    Sealed(PathBuf, Cache, Box<Options>, Option<OwnerCa>),
}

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
    // Binding comes first, so that a taken port leaves the store untouched.
    let server = Server::bind(args.listen).map_err(Failure::other)?.etcd_api(args.etcd.settings());
    let metrics = args.metrics_listen.map(|address| server.bind_metrics(address));
    let (metrics_address, metrics) = metrics.transpose().map_err(Failure::other)?.unzip();
    let start = if args.sealed { sealed(store, args) } else { open(store, args) }?;

    let scheme = if args.insecure_no_tls { "http" } else { "https" };
    let mut greeting = format!("Listening on {scheme}://{}", server.local_addr());
    greeting
        .extend(metrics_address.map(|address| format!("\nMetrics on http://{address}/metrics")));
    run(server, start, &greeting, async {
        if let Some(metrics) = metrics {
            metrics.await;
        }
    })
}

fn sealed(store: &StoreArgs, args: &ServeArgs) -> Result<Start> {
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
    let owner = args.owner_ca.as_deref().map(tls::read).transpose()?;
    let owner = owner.map(|pem| OwnerCa::from_pem(&pem)).transpose().map_err(Failure::usage)?;
    let options = local::options(store)?.connector(discreet::connect);
    output::note("Sealed: waiting for `sealstone unseal`.");
    if owner.is_none() {
        output::note(
            "No --owner-ca: anyone who reaches the port can unseal, with a key of their own.",
        );
    }
    let cache = Cache::from_args(store, Some(&dir));
    Ok(Start::Sealed(dir, cache, Box::new(options), owner))
}

fn open(store: &StoreArgs, args: &ServeArgs) -> Result<Start> {
    let transport = transport(&store.tls, args)?;
    // Whoever holds a heartbeat has seen a store here, and an empty one would hide its loss.
    let db = match args.create && store.expect.is_none() {
        true => Location::creating(store)?.with_creation(&args.creation).open_or_create(),
        false => Location::from_args(store)?.with_creation(&args.creation).open(Access::Write),
    }?;
    if args.insecure_no_tls {
        output::note("No TLS: anyone who reaches the port can read and change everything.");
    } else if args.client_ca.is_none() {
        output::note("No --client-ca: anyone who reaches the port can read and change everything.");
    }
    Ok(Start::Open(Box::new(db), transport))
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
            Transport::tls(&certificate, &key).map_err(Failure::usage)
        }
        (Some((certificate, key)), false, Some((ca, owner))) => {
            Transport::mutual_tls(&certificate, &key, &tls::read(ca)?, &tls::read(owner)?)
                .map_err(Failure::usage)
        }
        (None, true, _) => Ok(Transport::insecure_plaintext()),
        _ => Err(Failure::usage(
            "serve takes either --tls-cert FILE --tls-key FILE, --sealed or --insecure-no-tls",
        )),
    }
}

/// Prints `greeting` once calls and signals are both safe to send, and runs `beside` meanwhile.
pub(super) fn run(
    server: Server,
    start: Start,
    greeting: &str,
    beside: impl Future<Output = ()> + Send + 'static,
) -> Result<()> {
    let runtime = server::runtime().map_err(Failure::other)?;
    runtime.spawn(beside);
    let mut stop = pin!(runtime.block_on(async { stop_signal() }).map_err(Failure::other)?);
    // A server is of use even if nobody reads its output.
    let _ = output::line(greeting);
    let (server, db, transport) = match start {
        Start::Open(db, transport) => (server, *db, transport),
        Start::Sealed(dir, cache, options, owner) => {
            let open = move |Opening { key, options, create, bucket, .. }| {
                let directory = place::directory(&dir, create || bucket.is_some())?;
                let storage = bucket.map_or(Ok(directory), |bucket| cache.before(&bucket))?;
                let location = Location { storage, key, options };
                Ok(if create { location.open_or_create() } else { location.open(Access::Write) })
            };
            let unsealed =
                runtime.block_on(server.wait_for_holder_of(owner, *options, open, &mut stop));
            let Some(Unsealed { server, db, transport, .. }) = unsealed.map_err(Failure::other)?
            else {
                return Ok(());
            };
            output::note("Unsealed.");
            (server, db, transport)
        }
    };
    let db = Arc::new(db);
    let served =
        runtime.block_on(server.serve(db.clone(), transport, stop)).map_err(Failure::other);
    // Closing first ends any client's compaction or verification that the runtime would wait for.
    let closed = db.close();
    drop(runtime);
    served.and(closed.map_err(Failure::from))?;
    output::note("Closed the store.");
    Ok(())
}

fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

fn parse_address(text: &str) -> std::result::Result<SocketAddr, &'static str> {
    let text = text.replace("localhost:", "127.0.0.1:");
    text.parse().map_err(|_| "expected an IP address and a port, such as 127.0.0.1:7700")
}
