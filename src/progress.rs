//! One line on the terminal that shows how far long work has come.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use crate::size;

const REDRAW_EVERY: Duration = Duration::from_millis(200);
const CLEAR_LINE: &str = "\r\x1b[K";

/// Draws on standard error if that is a terminal, and clears its line when dropped.
pub struct Progress {
    activity: &'static str,
    /// When the line is next drawn, or `None` if it never is.
    next_draw: Option<Instant>,
    drawn: bool,
}

impl Progress {
    pub fn new(activity: &'static str) -> Self {
        Self { activity, next_draw: io::stderr().is_terminal().then(Instant::now), drawn: false }
    }

    /// For work that prints its result as it goes. The line is drawn only if that result goes to a
    /// file, since the two must not share a screen.
    pub fn beside_output(activity: &'static str) -> Self {
        let mut progress = Self::new(activity);
        if !stdout_is_a_file() {
            progress.next_draw = None;
        }
        progress
    }

    pub fn records(&mut self, count: u64) {
        self.show(format_args!("{count} records"));
    }

    pub fn bytes(&mut self, done: u64, total: u64) {
        self.show(format_args!("{} of {}", size::display(done), size::display(total)));
    }

    pub fn show(&mut self, state: impl Display) {
        if self.next_draw.is_some_and(|due| Instant::now() >= due) {
            let line = format!("{CLEAR_LINE}{}: {state}", self.activity);
            self.drawn = io::stderr().write_all(line.as_bytes()).is_ok();
            self.next_draw = Some(Instant::now() + REDRAW_EVERY);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.drawn {
            let _ = io::stderr().write_all(CLEAR_LINE.as_bytes());
        }
    }
}

/// A pipe does not count, since its other end usually prints to the terminal.
fn stdout_is_a_file() -> bool {
    std::fs::metadata("/dev/stdout").is_ok_and(|metadata| metadata.is_file())
}
