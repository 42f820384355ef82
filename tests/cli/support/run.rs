//! Commands that run to their end.

use std::io::Write;
use std::process::{Command, Output, Stdio};
use std::thread;

use serde_json::Value;

use super::Sandbox;

/// The options that name one store, to be added to every command.
pub struct Store<'a> {
    pub sandbox: &'a Sandbox,
    pub(super) options: String,
}

impl Store<'_> {
    pub fn command(&self, arguments: &str) -> Command {
        self.sandbox.command(&format!("{arguments} {}", self.options))
    }

    pub fn run(&self, arguments: &str) -> Run {
        self.feed(arguments, "")
    }

    pub fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Run {
        Run::of(&mut self.command(arguments), input.as_ref())
    }
}

/// A finished command.
#[must_use = "check how it ended"]
pub struct Run(pub Output);

impl Run {
    pub fn of(command: &mut Command, input: &[u8]) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        thread::scope(|scope| {
            // The command may rightly stop before it has read everything.
            scope.spawn(move || stdin.write_all(input).is_ok());
            Self(child.wait_with_output().unwrap())
        })
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.0.stderr).into()
    }

    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn bytes(self) -> Vec<u8> {
        assert!(self.0.status.success(), "{}: {}", self.0.status, self.stderr());
        self.0.stdout
    }

    #[track_caller]
    pub fn ok(self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn json_lines(self) -> Vec<Value> {
        self.ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Requires this exit status and these words in the message, and returns the message.
    #[track_caller]
    pub fn fails(self, status: i32, words: &str) -> String {
        let message = self.stderr();
        assert_eq!(self.0.status.code(), Some(status), "{message}");
        assert!(!message.is_empty() && message.contains(words), "no {words:?} in: {message}");
        message
    }
}
