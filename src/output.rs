//! Standard output and standard error, either of which may be closed at any time.

use std::fmt::{self, Display};
use std::io::{self, Write};

use crate::failure::{Failure, Result};

/// Prints a line of a command's result.
pub fn line(text: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{text}").map_err(Failure::output)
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
