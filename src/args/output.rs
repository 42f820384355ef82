//! The options that choose how results and the log are written.

use clap::Args;
use enclave::output::{Format, Level, Log};

#[derive(Args)]
#[command(next_help_heading = None)]
pub struct OutputArgs {
    /// Print the result as JSON
    #[arg(long, global = true, hide = true)]
    pub json: bool,
    /// off, error, warn, info, debug or trace [default: info for a server, or else next to nothing]
    #[arg(long, global = true, value_name = "LEVEL", value_parser = Log::parse_level)]
    #[arg(help_heading = "Log", hide_short_help = true)]
    log_level: Option<Level>,
    /// text, or json for one object on each line of standard error [default: text]
    #[arg(long, global = true, value_name = "FORMAT", value_parser = Log::parse_format)]
    #[arg(help_heading = "Log", hide_short_help = true)]
    log_format: Option<Format>,
}

impl OutputArgs {
    pub fn log(&self) -> Log {
        Log { level: self.log_level, format: self.log_format }
    }
}
