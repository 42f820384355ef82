//! Standard output and standard error, either of which may be closed at any time.

use std::fmt::Display;
use std::io::{self, Write};

pub use enclave::output::{Escaped, note};

use crate::failure::{Failure, Result, Status};

/// Prints a line of a command's result. If the reader has left, the command still goes on to its
/// verdict, which the exit status gives.
pub fn line(text: impl Display) -> Result<()> {
    unless_reader_left(writeln!(io::stdout(), "{text}").map_err(Failure::output))
}

/// Turns a broken pipe into success. A reader that has left, as `head` does, has all that it wanted,
/// and its leaving must not hide a later failure.
pub fn unless_reader_left(printed: Result<()>) -> Result<()> {
    match printed {
        Err(failure) if failure.status == Status::Done => Ok(()),
        printed => printed,
    }
}
