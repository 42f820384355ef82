//! `prepared` settles the transactions that a client has prepared and left.

use sealstone_client::{Client, ConnectOptions, TransactionOptions};

use crate::cluster::Cluster;
use crate::support::{LOCAL, Sandbox, Store};

/// Leaves three transactions prepared, each of which writes its own name as a key.
#[tokio::main]
async fn prepare(endpoint: &str) {
    let client = Client::connect(endpoint, ConnectOptions::default()).await.unwrap();
    for name in ["dropped", "kept", "odd\\"] {
        let transaction = client.begin(TransactionOptions::default()).await.unwrap();
        transaction.put(name, "v").await.unwrap();
        transaction.prepare(name).await.unwrap();
    }
}

fn settle(store: &Store) {
    assert_eq!(store.run("prepared list").ok(), "dropped\nkept\nodd\\\\\n");
    store.run("prepared commit kept").ok();
    store.run("prepared rollback dropped").ok();
    store.run("prepared commit dropped").fails(6, "prepared");
    assert_eq!(store.run("prepared list --json").ok(), "{\"name\":\"odd\\\\\"}\n");
    store.run("prepared rollback odd\\").ok();
    assert_eq!(store.run("scan").ok(), "kept\tv\n");
    store.run("put dropped unlocked").ok();
}

#[test]
fn they_are_settled_on_a_server_and_in_its_directory() {
    let sandbox = Sandbox::with_store("");
    let server = sandbox.serve(LOCAL);
    prepare(&server.url);
    server.kill();
    sandbox.copy("store", "copy");
    settle(&sandbox.local());
    settle(&sandbox.remote(&sandbox.serve("--dir copy --key-file key")));
}

#[test]
fn they_are_settled_on_a_cluster_with_shards() {
    let cluster = Cluster::running();
    cluster.run("cluster split k").ok();
    prepare(&cluster.list(0..3));
    settle(&cluster.sandbox.store(&format!("--endpoint {}", cluster.list(0..3))));
}
