//! etcd's API, beside the real etcd and under its real clients.

mod differential;
mod etcdctl;
mod kubernetes;
mod linearizable;
mod requests;
mod robustness;

use tonic::transport::{Channel, Endpoint};

use crate::support::{LOCAL, Sandbox, Server, free_address};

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
