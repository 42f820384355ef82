//! Commands that run until they are stopped.

use std::io::{BufRead, BufReader, Read, Seek};
use std::process::{Child, ChildStdout, Command, Stdio};

/// A child that is killed with SIGKILL when dropped, so that a failed test leaves none behind.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Server {
    pub url: String,
    process: Process,
    stdout: BufReader<ChildStdout>,
    log: std::fs::File,
}

impl Server {
    /// Returns once the server says where it listens.
    pub fn start(mut command: Command) -> Self {
        let log = tempfile::tempfile().unwrap();
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log.try_clone().unwrap());
        let mut process = Process(command.spawn().unwrap());
        let stdout = BufReader::new(process.0.stdout.take().unwrap());
        let mut server = Self { url: String::new(), process, stdout, log };
        let mut line = String::new();
        server.stdout.read_line(&mut line).unwrap();
        match line.trim().strip_prefix("Listening on ") {
            Some(url) => server.url = url.into(),
            None => panic!("the server did not start: {line}{}", server.log()),
        }
        server
    }

    /// Requires a clean exit on this signal, and returns the rest of the output.
    pub fn stop(mut self, signal: &str) -> String {
        let kill = format!("kill -{signal} {}", self.process.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        let status = self.process.0.wait().unwrap();
        assert!(status.success(), "{status}: {}", self.log());
        std::io::read_to_string(self.stdout).unwrap()
    }

    #[allow(dead_code, reason = "a benchmark uses it")]
    pub fn id(&self) -> u32 {
        self.process.0.id()
    }

    /// Sends SIGKILL, to a server that must not have died or panicked of its own accord.
    pub fn kill(mut self) {
        let running = self.process.0.try_wait().unwrap().is_none();
        self.process.0.kill().unwrap();
        self.process.0.wait().unwrap();
        let log = self.log();
        assert!(running && !log.contains("panicked"), "{log}");
    }

    pub fn log(&mut self) -> String {
        let mut text = String::new();
        self.log.rewind().unwrap();
        self.log.read_to_string(&mut text).unwrap();
        text
    }
}
