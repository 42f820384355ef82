//! The sealed server and nothing else, so that an enclave trusts as little code as it can.

mod args;

use std::io::{self, Write};
use std::process::ExitCode;

use enclave::{Listening, Sealed, Status, output};
use server::Server;

use crate::args::{Args, Request};

const NAME: &str = env!("CARGO_BIN_NAME");

fn main() -> ExitCode {
    let status = match args::parse(lexopt::Parser::from_env()) {
        Ok(Request::Help) => print(args::HELP),
        Ok(Request::Version) => print(&format!("{NAME} {}", env!("CARGO_PKG_VERSION"))),
        Ok(Request::Serve(args)) => match serve(*args) {
            Ok(()) => Status::Done,
            Err(error) => {
                output::complain(format_args!("{NAME}: {error}"));
                error.status()
            }
        },
        Err(error) => {
            output::note(format_args!("{NAME}: {error}\nFor more information, try '--help'."));
            Status::BadInput
        }
    };
    status.into()
}

fn serve(args: Args) -> enclave::Result<()> {
    args.log.start(output::Role::Server);
    let listening = Listening::new(Server::bind(args.listen)?, args.metrics_listen)?;
    let sealed = || Sealed::new(args.dir, args.owner_ca.as_deref(), args.resources);
    match args.peer_listen {
        Some(address) => listening
            .for_peers(address, args.peer_address, args.collateral)?
            .serve_sealed(sealed()?),
        None => listening.serve_sealed(sealed()?),
    }
}

fn print(text: &str) -> Status {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Status::Other,
        _ => Status::Done,
    }
}
