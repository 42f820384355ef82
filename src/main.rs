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

use crate::args::Cli;
use crate::failure::{Result, Status};

fn main() -> ExitCode {
    match args::read().and_then(run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            if failure.status != Status::Done {
                output::complain(format_args!("sealstone: {failure}"));
            }
            failure.status.into()
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    cli.output.log().start(cli.role());
    output::choose_json(cli.output.json);
    let Cli { command, store, variables, .. } = cli;
    commands::run(command, store).map_err(|failure| failure.with_variables(&variables))
}
