//! Runs a Sealstone server as a process, from its options to its exit status.
//!
//! The program `sealstone-enclave` is this library and a small parser of arguments. The `sealstone`
//! command line uses the same library for `serve`, so a sealed server behaves alike in both.
//!
//! Everything here runs inside the enclave and is trusted. Code that only the owner or a client
//! needs belongs elsewhere.

mod discreet;
mod error;
mod listening;
pub mod output;
pub mod parse;
mod sealed;
pub mod store;

pub use self::error::{Error, Result, Status};
pub use self::listening::Listening;
pub use self::sealed::Sealed;
