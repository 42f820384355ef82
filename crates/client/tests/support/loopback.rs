// The server for the examples in the crate's documentation, which include this file.

use std::error::Error;
use std::sync::Arc;

use sealstone_client::{Client, ConnectOptions};

type Outcome = Result<(), Box<dyn Error>>;

/// Serves a new, empty store on loopback, and runs `example` with the server's URL.
pub fn with_server(example: impl AsyncFnOnce(&str) -> Outcome) {
    let dir = tempfile::tempdir().unwrap();
    let key = lsm::RootKey::generate().unwrap();
    let db = Arc::new(lsm::Db::create(dir.path(), &key, lsm::Options::default()).unwrap());
    let server = server::Server::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", server.local_addr());

    let runtime = server::runtime().unwrap();
    let plaintext = server::Transport::insecure_plaintext();
    runtime.spawn(server.serve(db, plaintext, std::future::pending()));
    runtime.block_on(example(&url)).unwrap();
}

/// Like `with_server`, and runs `example` with a client that is connected to the server.
pub fn with_client(example: impl AsyncFnOnce(Client) -> Outcome) {
    with_server(async |url| example(Client::connect(url, ConnectOptions::default()).await?).await);
}
