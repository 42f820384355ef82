//! Messages and the log. Both go to standard error, which may be closed at any time.

use std::fmt::{self, Display};
use std::io::{self, Write};

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Starts a server's log, which shows the events of every part.
pub fn start_server_log() {
    start_log(Targets::new().with_default(LevelFilter::INFO));
}

/// Starts the log of a command that is not a server. It shows only why the command waits for S3.
pub fn start_command_log() {
    start_log(Targets::new().with_target("objects", LevelFilter::INFO));
}

fn start_log(shown: Targets) {
    let log = tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false);
    log.finish().with(shown).init();
}

/// Prints a line to standard error. If that fails, there is nowhere left to say so.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Displays untrusted bytes on one line, with nothing in them that a terminal would obey.
pub struct Escaped<'a>(pub &'a [u8]);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                if character.is_control() || character == '\\' {
                    character.encode_utf8(&mut [0; 4]).as_bytes().escape_ascii().fmt(f)?;
                } else {
                    character.fmt(f)?;
                }
            }
            chunk.invalid().escape_ascii().fmt(f)?;
        }
        Ok(())
    }
}
