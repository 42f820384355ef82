//! etcd's API, beside the real etcd and under its real clients.

mod differential;
mod etcdctl;
mod gateway;
mod kubernetes;
mod linearizable;
mod python;
mod requests;
mod robustness;
mod settings;
mod snapshots;

use std::env;

use tonic::transport::{Channel, Endpoint};

use crate::support::{Etcd, LOCAL, Sandbox, Server, free_address, has};

/// A server that can be restarted at its address.
struct Site {
    sandbox: Sandbox,
    address: String,
}

impl Site {
    fn new() -> Self {
        Self { sandbox: Sandbox::with_store(""), address: free_address() }
    }

    fn start(&self) -> Server {
        Server::start(self.sandbox.command(&format!(
            "serve {LOCAL} --listen {} --insecure-no-tls --etcd-api",
            self.address
        )))
    }
}

/// The seeds to run, which are none without etcd.
fn seeds(usual_count: u64) -> impl Iterator<Item = u64> {
    let setting = |name, default| env::var(name).map_or(default, |number| number.parse().unwrap());
    let first = setting("ETCD_FIRST_SEED", 0);
    let count = if has("etcd-3.7") { setting("ETCD_SEEDS", usual_count) } else { 0 };
    first..first + count
}

/// The etcd that Sealstone is compared with.
fn oracle() -> Etcd {
    Etcd::start_program("etcd-3.7", "http", &["--unsafe-no-fsync".into()])
}

fn channel(url: &str) -> Channel {
    Endpoint::from_shared(url.to_owned()).unwrap().connect_lazy()
}

#[test]
fn one_server_is_anothers_witness() {
    let witness = Site::new();
    let sandbox = Sandbox::new();
    let server = witness.start();
    sandbox.run(&format!("keygen key --witness {}", server.url)).ok();
    sandbox.local().run("init").ok();
    sandbox.copy("store", "old");
    sandbox.local().run("put k v").ok();
    server.kill();
    let _server = witness.start();
    sandbox.store("--dir old --key-file key").run("get k").fails(4, "rolled back");
    assert_eq!(sandbox.local().run("get k").ok(), "v\n");
}
