//! `completions`: prints the script with which a shell completes commands and options.

use std::sync::LazyLock;

use clap::builder::Resettable;
use clap::{Arg, Command, CommandFactory};
use clap_complete::Shell;

use crate::args::Cli;
use crate::failure::Result;
use crate::output;

/// `clap` takes only names that live for ever.
static COMMANDS: LazyLock<Command> = LazyLock::new(Cli::command);

pub fn print(shell: Shell) -> Result<()> {
    // The generator panics if it cannot write, so it is not given standard output.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut offered(&COMMANDS), "sealstone", &mut script);
    output::line(String::from_utf8_lossy(&script).trim_end())
}

/// A copy of `command` without the options that its help hides, which the generator would offer.
fn offered(command: &'static Command) -> Command {
    let options = command.get_arguments().filter(|it| !it.is_hide_set());
    Command::new(command.get_name())
        .version(command.get_version().map_or(Resettable::Reset, |it| Resettable::Value(it.into())))
        .about(command.get_about().cloned().unwrap_or_default())
        .args(options.map(without_rules))
        .subcommands(command.get_subcommands().map(offered))
}

/// An option's rules may name a hidden one, and completing needs none of them.
fn without_rules(option: &'static Arg) -> Arg {
    let plain = Arg::new(option.get_id())
        .short(option.get_short())
        .help(option.get_help().cloned().unwrap_or_default())
        .action(option.get_action().clone())
        .value_parser(option.get_value_parser().clone());
    option.get_long().into_iter().fold(plain, Arg::long)
}
