//! Members on loopback, each of which can be started again with the same command.

use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use sealstone_client::ConnectOptions;
use serde_json::Value;

use crate::support::{BINARY, Run, S3, Sandbox, Server, eventually, free_address, program};

const PLAIN: &str = "--key-file key --insecure-no-tls --etcd-api";

pub struct Member {
    pub dir: String,
    pub url: String,
    pub peer: String,
    /// What `serve` takes beside the directory and the addresses.
    pub options: String,
    /// Variables for its process.
    pub environment: Vec<(String, String)>,
    metrics: String,
    server: Option<Server>,
}

pub struct Cluster {
    /// These come first, so that their processes end before the sandbox is removed.
    pub members: Vec<Member>,
    pub sandbox: Sandbox,
    is_sealed: bool,
}

impl Cluster {
    /// Three members in plaintext, none of which has been started.
    pub fn planned() -> Self {
        Self::new(false)
    }

    /// The same with their files in a bucket.
    pub fn in_bucket(s3: &S3) -> Self {
        let mut cluster = Self::planned();
        cluster.sandbox = Sandbox::new().reaching(s3);
        cluster.sandbox.run("keygen key").ok();
        cluster.members.iter_mut().for_each(|it| it.dir = format!("s3://bucket/{}", it.dir));
        cluster
    }

    /// The same with sealed members. Commands then run as the owner.
    pub fn sealed() -> Self {
        let cluster = Self::new(true);
        cluster.sandbox.run("ca init ca").ok();
        cluster
    }

    fn new(is_sealed: bool) -> Self {
        let mut cluster = Self { members: Vec::new(), sandbox: Sandbox::new(), is_sealed };
        cluster.sandbox.run("keygen key").ok();
        for _ in 0..3 {
            cluster.plan_member();
        }
        cluster
    }

    /// Three members that are ready.
    pub fn running() -> Self {
        let mut cluster = Self::planned();
        cluster.start_all();
        cluster.run("cluster init").ok();
        cluster
    }

    pub fn plan_member(&mut self) -> usize {
        let index = self.members.len();
        let (scheme, options) =
            if self.is_sealed { ("https", "--sealed") } else { ("http", PLAIN) };
        self.members.push(Member {
            dir: format!("member{index}"),
            url: format!("{scheme}://{}", free_address()),
            peer: free_address(),
            options: options.into(),
            environment: Vec::new(),
            metrics: free_address(),
            server: None,
        });
        index
    }

    pub fn start(&mut self, index: usize) {
        self.start_with(index, &format!("--peer-listen {}", self.members[index].peer));
    }

    /// Starts a member's directory at its address. Without `--peer-listen`, it is a single server.
    pub fn start_with(&mut self, index: usize, more: &str) {
        let Member { dir, url, options, environment, metrics, server, .. } =
            &mut self.members[index];
        let address = url.split_once("://").unwrap().1;
        let serve = format!(
            "serve --dir {dir} --listen {address} --metrics-listen {metrics} {options} {more}"
        );
        // A write past a limit on the size of files is to fail, and not to end the process.
        let mut shell = program("sh");
        shell
            .args(["-c", r#"trap '' XFSZ; exec "$0" "$@""#, BINARY])
            .args(serve.split_whitespace());
        shell.current_dir(self.sandbox.path("."));
        let reaching = self.sandbox.command("");
        shell.envs(reaching.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.envs(environment.iter().cloned());
        *server = Some(Server::start(shell));
    }

    pub fn start_all(&mut self) {
        (0..self.members.len()).for_each(|index| self.start(index));
    }

    pub fn stop(&mut self, index: usize) {
        self.members[index].server.take().unwrap().stop("TERM");
    }

    pub fn kill(&mut self, index: usize) {
        self.members[index].server.take().unwrap().kill();
    }

    pub fn kill_all(&mut self) {
        self.members.iter_mut().filter_map(|it| it.server.take()).for_each(Server::kill);
    }

    pub fn while_paused<T>(&self, index: usize, work: impl FnOnce() -> T) -> T {
        let id = self.members[index].server.as_ref().unwrap().id();
        let signal = |name: &str| {
            Run::of(Command::new("sh").args(["-c", &format!("kill -{name} {id}")]), b"").ok()
        };
        signal("STOP");
        let outcome = work();
        signal("CONT");
        outcome
    }

    /// Lets a running member write no file past `bytes`, or lifts that limit.
    pub fn limit_files(&self, index: usize, bytes: Option<u64>) {
        let id = Pid::from_raw(self.members[index].server.as_ref().unwrap().id().cast_signed());
        prlimit(id, Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
    }

    /// Copies a running member's directory, as its host could.
    pub fn keep_copy(&self, index: usize) {
        let dir = &self.members[index].dir;
        self.while_paused(index, || self.sandbox.copy(dir, &format!("{dir}.old")));
    }

    /// Puts that copy in the directory's place.
    pub fn roll_back(&self, index: usize) {
        let dir = &self.members[index].dir;
        self.wipe(index);
        fs::rename(self.sandbox.path(format!("{dir}.old")), self.sandbox.path(dir)).unwrap();
    }

    pub fn wipe(&self, index: usize) {
        fs::remove_dir_all(self.sandbox.path(&self.members[index].dir)).unwrap();
    }

    /// Flips a bit in each of a member's files whose name ends so.
    pub fn tamper(&self, index: usize, ending: &str) {
        let dir = &self.members[index].dir;
        let mut files = self.sandbox.files(dir);
        files.retain(|name, _| name.ends_with(ending));
        assert!(!files.is_empty(), "{dir} has no {ending}");
        for (name, mut bytes) in files {
            bytes[100] ^= 1;
            self.sandbox.write(&format!("{dir}/{name}"), bytes);
        }
    }

    pub fn list(&self, indexes: impl IntoIterator<Item = usize>) -> String {
        Vec::from_iter(indexes.into_iter().map(|index| &*self.members[index].url)).join(",")
    }

    /// How the owner's own client connects.
    pub fn connect_options(&self) -> ConnectOptions {
        let read = |name| fs::read(self.sandbox.path("ca/owner").join(name)).unwrap();
        match self.is_sealed {
            true => ConnectOptions::default()
                .ca(read("ca.pem"))
                .identity(read("client.pem"), read("client.key")),
            false => ConnectOptions::default(),
        }
    }

    pub fn command_on(&self, indexes: impl IntoIterator<Item = usize>, words: &str) -> Command {
        let identity = if self.is_sealed { "--identity ca/owner" } else { "" };
        self.sandbox.command(&format!("{words} --endpoint {} {identity}", self.list(indexes)))
    }

    pub fn run_on(&self, indexes: impl IntoIterator<Item = usize>, words: &str) -> Run {
        Run::of(&mut self.command_on(indexes, words), b"")
    }

    /// Runs a command with the endpoints of all members.
    pub fn run(&self, words: &str) -> Run {
        self.run_on(0..self.members.len(), words)
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.run("cluster status --json").ok()).unwrap()
    }

    /// What `cluster status` says of each slot.
    pub fn rows(&self) -> Vec<Value> {
        self.status()["shards"][0]["members"].as_array().unwrap().clone()
    }

    pub fn row(&self, index: usize) -> Value {
        let is_its = |row: &Value| row["peer_address"] == *self.members[index].peer;
        self.rows().into_iter().find(is_its).unwrap()
    }

    pub fn leader(&self) -> usize {
        let mut leader = None;
        eventually("a member leads", || {
            let row = self.rows().into_iter().find(|row| row["role"] == "leader");
            let is_it =
                |it: &Member| row.as_ref().is_some_and(|row| row["peer_address"] == *it.peer);
            leader = self.members.iter().position(is_it);
            leader.is_some()
        });
        leader.unwrap()
    }

    pub fn leader_of_first_group(&self) -> usize {
        let leader = self.status()["first_group"]["leader"].clone();
        self.members.iter().position(|it| leader == *it.peer).unwrap()
    }

    pub fn log(&mut self, index: usize) -> String {
        self.members[index].server.as_mut().unwrap().log()
    }

    #[track_caller]
    pub fn metric(&self, index: usize, name: &str) -> u64 {
        let mut socket = TcpStream::connect(&self.members[index].metrics).unwrap();
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let text = io::read_to_string(socket).unwrap();
        let line = text.lines().find(|line| line.split([' ', '{']).next() == Some(name));
        line.expect(&text).rsplit_once(' ').unwrap().1.parse().unwrap()
    }
}

impl Drop for Cluster {
    /// A failed test shows the members' logs.
    fn drop(&mut self) {
        for Member { dir, server, .. } in &mut self.members {
            if let Some(server) = server.as_mut().filter(|_| std::thread::panicking()) {
                eprintln!("The log of {dir}:\n{}", server.log());
            }
        }
    }
}
