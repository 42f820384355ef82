//! Serves an [`lsm::Db`] over gRPC, with the standard health and reflection services.
//!
//! ```no_run
//! use std::sync::Arc;
//! use server::{Server, Transport};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let key = lsm::KeyFile::load("store.key")?;
//! let db = Arc::new(lsm::Db::open("data", &key, lsm::Options::default())?);
//! let tls = Transport::tls(&std::fs::read("cert.pem")?, &std::fs::read("key.pem")?, None)?;
//! let server = Server::bind("127.0.0.1:7700".parse()?, tls)?;
//! server::runtime()?.block_on(server.serve(db.clone(), std::future::pending()))?;
//! db.close()?;
//! # Ok(())
//! # }
//! ```
//!
//! A call passes through `listener`, `admission` and `service`, and then runs on one of the threads
//! that `engine` lends it.

mod admission;
mod engine;
mod error;
mod health;
mod listener;
mod service;
mod threads;
mod transport;

pub use error::Error;
pub use listener::Server;
pub use service::wire_stats;
pub use threads::{MAX_THREADS, runtime};
pub use transport::Transport;
