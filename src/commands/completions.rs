//! `completions`: prints the script with which a shell completes commands and options.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::Cli;
use crate::failure::Result;
use crate::output;

pub fn print(shell: Shell) -> Result<()> {
    // The generator panics if it cannot write, so it is not given standard output.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "sealstone", &mut script);
    output::line(String::from_utf8_lossy(&script).trim_end())
}
