//! The progress bars of long work. They are drawn on standard error, if that is a terminal.

use std::io::Read;

use indicatif::{ProgressBar, ProgressStyle};

const BYTES: &str = "{prefix} [{wide_bar}] {binary_bytes} of {binary_total_bytes}, {binary_bytes_per_sec}, {eta} left";
const STEPS: &str = "{prefix} [{wide_bar}] step {pos} of {len}, {eta} left";
// These two are for work of unknown length, so they show no time left.
const STREAM: &str = "{prefix}: {binary_bytes} in {elapsed}, {binary_bytes_per_sec}";
const RECORDS: &str = "{prefix}: {human_pos} records in {elapsed}, {per_sec:0}";

/// A bar, which clears its line when it is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    /// For work that reports the bytes that it has read.
    pub fn new(activity: &'static str) -> Self {
        Self::styled(activity, BYTES)
    }

    pub fn of_steps(activity: &'static str) -> Self {
        Self::styled(activity, STEPS)
    }

    pub fn of_records(activity: &'static str) -> Self {
        Self::styled(activity, RECORDS)
    }

    /// For work that prints records as it goes. The bar is drawn only if those go to a file, since the
    /// two must not share a screen.
    pub fn beside_output(activity: &'static str) -> Self {
        if stdout_is_a_file() { Self::of_records(activity) } else { Self(ProgressBar::hidden()) }
    }

    fn styled(activity: &'static str, template: &str) -> Self {
        let style = ProgressStyle::with_template(template);
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
        Self(ProgressBar::no_length().with_style(style).with_prefix(activity))
    }

    pub fn set(&self, done: u64, total: u64) {
        self.0.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
    }

    pub fn count_one(&self) {
        self.0.inc(1);
    }

    /// For work that is done once it has read `input`, whose length may be unknown.
    pub fn of_input(
        activity: &'static str,
        input: impl Read,
        len: Option<u64>,
    ) -> (Self, impl Read) {
        let progress = Self::styled(activity, if len.is_some() { BYTES } else { STREAM });
        len.into_iter().for_each(|len| progress.0.set_length(len));
        let input = progress.0.wrap_read(input);
        (progress, input)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// A pipe does not count, since its other end usually prints to the terminal.
fn stdout_is_a_file() -> bool {
    std::fs::metadata("/dev/stdout").is_ok_and(|metadata| metadata.is_file())
}
