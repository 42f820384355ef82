//! Messages and the log. Both go to standard error, which may be closed at any time.

mod json;

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::sync::OnceLock;

use serde_json::json;
pub use tracing_subscriber::filter::LevelFilter as Level;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::prelude::*;

/// The crates whose events are written to hold no keys, values or secrets. No other crate is heard
/// below the level `info`, since a library's debug output may quote what it sends.
const OWN_CRATES: [&str; 11] = [
    "backend",
    "cluster",
    "enclave",
    "etcd",
    "lsm",
    "objects",
    "replication",
    "rpc",
    "server",
    "shards",
    "witness",
];

/// How messages are written once the log has started.
static STYLE: OnceLock<(Format, Role)> = OnceLock::new();

/// What the user has chosen for the log.
#[derive(Clone, Copy, Default)]
pub struct Log {
    /// The least severe events that are shown. Messages are shown at every level.
    pub level: Option<Level>,
    /// How events and messages are written.
    pub format: Option<Format>,
}

/// How the lines on standard error are written.
#[derive(Clone, Copy, Default)]
pub enum Format {
    /// They are for people.
    #[default]
    Text,
    /// Each is a JSON object.
    Json,
}

/// The kind of process whose log it is.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// By default, the events of every part are shown.
    Server,
    /// By default, only the reason why the command waits for S3 is shown.
    Command,
    /// A command that keeps running, so its messages carry the time.
    Watcher,
}

impl Log {
    /// Parses the name of a level.
    ///
    /// # Errors
    ///
    /// Lists the names, if `text` is none of them.
    pub fn parse_level(text: &str) -> Result<Level, &'static str> {
        let level = text.parse().ok().filter(|_| text.starts_with(char::is_alphabetic));
        level.ok_or("expected off, error, warn, info, debug or trace")
    }

    /// Parses the name of a format.
    ///
    /// # Errors
    ///
    /// Lists the names, if `text` is none of them.
    pub fn parse_format(text: &str) -> Result<Format, &'static str> {
        match text {
            "text" => Ok(Format::Text),
            "json" => Ok(Format::Json),
            _ => Err("expected text or json"),
        }
    }

    /// Starts the log. A process does this once.
    pub fn start(self, role: Role) {
        let (format, _) = STYLE.get_or_init(|| (self.format.unwrap_or_default(), role));
        let shown = filter_fn(move |event| *event.level() <= self.level_of(event.target(), role));
        let shown = shown.with_max_level_hint(self.level.unwrap_or(Level::INFO));
        let log = tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false);
        let log = log.with_max_level(Level::TRACE);
        match format {
            Format::Text => log.finish().with(shown).init(),
            Format::Json => log.event_format(json::JsonLines).finish().with(shown).init(),
        }
    }

    /// The least severe events that are shown of the module `target`.
    fn level_of(self, target: &str, role: Role) -> Level {
        let krate = target.split("::").next().unwrap_or_default();
        match self.level {
            Some(level) if OWN_CRATES.contains(&krate) => level,
            Some(level) => level.min(Level::INFO),
            None if role == Role::Server || krate == "objects" => Level::INFO,
            None => Level::OFF,
        }
    }
}

/// Prints a message to standard error. If that fails, there is nowhere left to say so.
pub fn note(text: impl Display) {
    say("NOTICE", &text.to_string());
}

/// Does the same for the message of a failure.
pub fn complain(text: impl Display) {
    say("ERROR", &text.to_string());
}

fn say(level: &str, text: &str) {
    let lines = match STYLE.get() {
        Some((Format::Json, _)) => {
            format!("{}\n", json::entry(level, "sealstone", json!({ "message": text })))
        }
        Some((_, Role::Watcher)) => {
            text.lines().map(|line| format!("{} {line}\n", now())).collect()
        }
        _ => format!("{text}\n"),
    };
    let _ = io::stderr().write_all(lines.as_bytes());
}

/// The time in UTC, as the log's events have it.
fn now() -> String {
    let mut time = String::new();
    let _ = SystemTime.format_time(&mut Writer::new(&mut time));
    time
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_level_shows_the_debug_output_of_a_dependency() {
        let log = Log { level: Some(Level::TRACE), format: None };
        assert_eq!(log.level_of("lsm::engine", Role::Server), Level::TRACE);
        for target in ["h2::codec", "hyper", "rustls::server", "object_store", "rpc_like::call"] {
            assert_eq!(log.level_of(target, Role::Server), Level::INFO);
            assert_eq!(Log::default().level_of(target, Role::Command), Level::OFF);
        }
    }
}
