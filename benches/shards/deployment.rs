//! Real processes on loopback, each with its defaults and without TLS for clients.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use sealstone_client::{Client, ConnectOptions};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::server::Server;

pub struct Deployment {
    /// This has the endpoints of all servers, as an application's would.
    pub client: Client,
    /// There is one for each server.
    pub clients: Vec<Client>,
    pub servers: Vec<Server>,
    pub runtime: Runtime,
    _dir: TempDir,
}

impl Deployment {
    pub fn single() -> Result<Self> {
        Self::start(None)
    }

    /// Three members, with a shard that starts at each of these keys.
    pub fn cluster(starts: &[Vec<u8>]) -> Result<Self> {
        Self::start(Some(starts))
    }

    fn start(starts: Option<&[Vec<u8>]>) -> Result<Self> {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let sealstone = |arguments: &str| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_sealstone"));
            command.current_dir(&dir).args(arguments.split_whitespace()).stderr(Stdio::null());
            command
        };
        let run = |arguments: &str| {
            ensure!(sealstone(arguments).status()?.success(), "`{arguments}` has failed");
            Ok(())
        };
        let serve = |more: &str| {
            Server::start(sealstone(&format!(
                "serve --key-file key --insecure-no-tls --listen 127.0.0.1:0 {more}"
            )))
        };
        run("keygen key")?;
        let mut servers = Vec::new();
        if let Some(starts) = starts {
            servers.extend(
                (0..3).map(|index| serve(&format!("--dir {index} --peer-listen 127.0.0.1:0"))),
            );
            let list = endpoints(&servers);
            let splits: String =
                starts.iter().map(|key| format!(" --split-at {}", hex::encode(key))).collect();
            run(&format!(
                "cluster init --endpoint {list} {splits} {}",
                if starts.is_empty() { "" } else { "--hex" }
            ))?;
        } else {
            run("init --dir store --key-file key")?;
            servers.push(serve("--dir store"));
        }
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let connect = |url: &str| runtime.block_on(Client::connect(url, ConnectOptions::default()));
        let clients = servers.iter().map(|it| connect(&it.url)).collect::<Result<_, _>>()?;
        Ok(Self { client: connect(&endpoints(&servers))?, clients, servers, runtime, _dir: dir })
    }
}

fn endpoints(servers: &[Server]) -> String {
    Vec::from_iter(servers.iter().map(|it| &*it.url)).join(",")
}
