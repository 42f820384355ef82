//! `serve`: runs the gRPC server until a signal asks it to stop.

use std::io;
use std::sync::Arc;

use lsm::Db;
use server::Server;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::{ServeArgs, StoreArgs};
use crate::failure::{Failure, Result};
use crate::output;
use crate::store::Access;
use crate::store::local::Location;

pub fn serve(store: &StoreArgs, args: &ServeArgs) -> Result<()> {
    if store.keyspace.is_some() {
        return Err(Failure::usage("a server offers every keyspace; leave out --keyspace"));
    }
    if store.durability.is_some() || store.freshness.is_some() {
        return Err(Failure::usage("--durability and --freshness are each client's to choose"));
    }
    let transport = store.tls.for_server(args)?;
    let location = Location::from_args(store)?.with_creation(&args.creation);
    // Binding comes first, so that a taken port leaves the store untouched.
    let server = Server::bind(args.listen, transport).map_err(Failure::other)?;
    // Whoever holds a heartbeat has seen a store here, and an empty one would hide its loss.
    let db = if args.create && store.expect.is_none() {
        location.open_or_create()?
    } else {
        location.open(Access::Write)?
    };

    if args.insecure_no_tls {
        output::note("No TLS: anyone who reaches the port can read and change everything.");
    } else if args.client_ca.is_none() {
        output::note("No --client-ca: anyone who reaches the port can read and change everything.");
    }
    let scheme = if args.insecure_no_tls { "http" } else { "https" };
    let greeting = format!("Listening on {scheme}://{}", server.local_addr());
    run(server, db, &greeting)
}

/// Prints `greeting` once calls and signals are both safe to send.
pub(super) fn run(server: Server, db: Db, greeting: &str) -> Result<()> {
    tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false).init();
    let db = Arc::new(db);
    let runtime = server::runtime().map_err(Failure::other)?;
    let served = runtime.block_on(async {
        let stop = stop_signal().map_err(Failure::other)?;
        // A server is of use even if nobody reads its output.
        let _ = output::line(greeting);
        server.serve(db.clone(), stop).await.map_err(Failure::other)
    });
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
