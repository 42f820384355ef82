//! The `sealstone` command line.

mod args;
mod commands;
mod etcd;
mod failure;
mod files;
mod output;
mod progress;
mod size;
mod store;
mod tls;
mod witnesses;

use std::process::ExitCode;

use crate::args::{Cli, Command};
use crate::failure::Status;

fn main() -> ExitCode {
    let cli = Cli::read();
    output::start_log(matches!(cli.command, None | Some(Command::Serve(_))));
    match commands::run(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            if failure.status != Status::Done {
                output::note(format_args!("sealstone: {}", failure.message));
            }
            ExitCode::from(failure.status as u8)
        }
    }
}
