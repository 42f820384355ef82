//! Standard output and standard error, either of which may be closed at any time.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
pub use enclave::output::{Escaped, complain, note};
use serde_json::{Value, json};

use crate::failure::{Failure, Result, Status};

static WANTS_JSON: AtomicBool = AtomicBool::new(false);

/// Takes note of `--json`, before the command runs.
pub fn choose_json(json: bool) {
    WANTS_JSON.store(json, Ordering::Relaxed);
}

pub fn wants_json() -> bool {
    WANTS_JSON.load(Ordering::Relaxed)
}

/// Prints a command's result, or one item of a list: `text` for people, or else one line of `json`.
pub fn report(text: impl Display, json: Value) -> Result<()> {
    if wants_json() { json_line(&json) } else { line(text) }
}

/// Prints a result of which people are told on standard error.
pub fn report_only_json(json: Value) -> Result<()> {
    if wants_json() { json_line(&json) } else { Ok(()) }
}

/// Prints a list of names that users have chosen.
pub fn names(names: &[String]) -> Result<()> {
    names.iter().try_for_each(|name| report(Escaped(name.as_bytes()), json!({ "name": name })))
}

fn json_line(json: &Value) -> Result<()> {
    unless_reader_left(writeln_json(&mut io::stdout().lock(), json).map_err(Failure::output))
}

/// Writes one line of JSON that is safe to show on a terminal.
pub fn writeln_json(out: &mut impl Write, json: &Value) -> io::Result<()> {
    interchange::write_json(out, json)?;
    writeln!(out)
}

/// Adds a user's bytes to a JSON object as `export` does: as `name` if they are UTF-8, or else as
/// `name_base64`.
pub fn with_bytes(mut object: Value, name: &str, bytes: &[u8]) -> Value {
    let (name, text) = match str::from_utf8(bytes) {
        Ok(text) => (name.to_owned(), text.to_owned()),
        Err(_) => (format!("{name}_base64"), BASE64_STANDARD.encode(bytes)),
    };
    object.as_object_mut().map(|fields| fields.insert(name, text.into()));
    object
}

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
