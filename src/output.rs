//! Standard output and standard error, either of which may be closed at any time.

use std::fmt::{self, Display};
use std::io::{self, Write};

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::failure::{Failure, Result, Status};

/// Prints a line of a command's result. If the reader has left, the command still goes on to its
/// verdict, which the exit status gives.
pub fn line(text: impl Display) -> Result<()> {
    unless_reader_left(writeln!(io::stdout(), "{text}").map_err(Failure::output))
}

/// A reader that left, as `head` does, has all it wanted. That is no failure, and must not hide one.
pub fn unless_reader_left(printed: Result<()>) -> Result<()> {
    match printed {
        Err(failure) if failure.status == Status::Done => Ok(()),
        printed => printed,
    }
}

/// Sends the log to standard error: all of a server's, and else only why a command waits for S3.
pub fn start_log(is_server: bool) {
    let shown = match is_server {
        true => Targets::new().with_default(LevelFilter::INFO),
        false => Targets::new().with_target("objects", LevelFilter::INFO),
    };
    let log = tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false);
    log.finish().with(shown).init();
}

/// Prints a line to standard error. If that fails, there is nowhere left to say so.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Stored bytes on one line, with nothing in them that a terminal would obey.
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
