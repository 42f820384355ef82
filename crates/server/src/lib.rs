//! Serves an [`lsm::Db`] over gRPC, with the standard health and reflection services.
//!
//! ```no_run
//! use std::sync::Arc;
//! use server::{Server, Transport};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let key = lsm::KeyFile::load("store.key")?;
//! let db = Arc::new(lsm::Db::open("data", &key, lsm::Options::default())?);
//! let [certificate, tls_key] = ["cert.pem", "key.pem"].map(std::fs::read);
//! let server = Server::bind("127.0.0.1:7700".parse()?)?;
//! let tls = Transport::tls(&certificate?, &tls_key?)?;
//! server::runtime()?.block_on(server.serve(db.clone(), tls, std::future::pending()))?;
//! db.close()?;
//! # Ok(())
//! # }
//! ```
//!
//! A call passes through `listener`, `admission` and `service`, and then runs on one of the threads
//! that `engine` lends it. A server in an enclave starts in `sealed`.

mod access;
mod admission;
mod call;
mod engine;
mod error;
mod etcd_caller;
mod health;
mod limits;
mod listener;
mod metrics;
mod prepared;
mod sealed;
mod server;
mod service;
mod threads;
mod transport;

pub use error::Error;
pub use etcd::Settings as EtcdSettings;
pub use limits::Limits;
pub use sealed::{BucketSettings, Opening, OwnerCa, Unsealed};
pub use server::Server;
pub use threads::{MAX_THREADS, runtime};
pub use transport::Transport;
