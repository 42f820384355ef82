//! The `sealstone` command line.
//!
//! The modules form layers, and each imports only from those below it: `commands`, `store`, `args`,
//! then the helpers `files`, `output`, `progress` and `size`, and last `failure`.

mod args;
mod commands;
mod failure;
mod files;
mod output;
mod progress;
mod size;
mod store;

use std::process::ExitCode;

use crate::args::{Cli, Command};
use crate::failure::Status;

fn main() -> ExitCode {
    let cli = Cli::read();
    match cli.command {
        None | Some(Command::Serve(_)) => enclave::output::start_server_log(),
        Some(_) => enclave::output::start_command_log(),
    }
    match commands::run(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            if failure.status != Status::Done {
                output::note(format_args!("sealstone: {failure}"));
            }
            failure.status.into()
        }
    }
}
