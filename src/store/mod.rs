//! One interface to a store in a directory and a store behind a server.

pub mod local;
pub mod place;
mod remote;
mod report;

use interchange::Record;
use lsm::Durability;

use crate::args::StoreArgs;
use crate::failure::Result;
use crate::progress::Progress;
pub use remote::Remote;
use report::{Figures, Verified};

/// Records in key order, or in reverse.
pub type Records<'a> = Box<dyn Iterator<Item = Result<Record>> + 'a>;

/// What the commands need of a store. Keys belong to the keyspace that it was opened with.
pub trait Store {
    fn get(&self, key: Vec<u8>) -> Result<Option<Vec<u8>>>;
    fn scan(&self, prefix: Vec<u8>, reverse: bool) -> Result<Records<'_>>;
    /// Stores all of the records or none.
    fn put(&self, records: Vec<Record>, at_least: Durability) -> Result<()>;
    fn delete(&self, key: Vec<u8>) -> Result<()>;

    fn create_keyspace(&self, name: &str) -> Result<()>;
    fn drop_keyspace(&self, name: &str) -> Result<()>;
    fn keyspaces(&self) -> Result<Vec<String>>;

    /// Syncs every earlier write, and returns a token that covers them.
    fn heartbeat(&self) -> Result<String>;
    fn verify(&self, progress: &mut Progress) -> Result<Verified>;
    fn compact(&self, rekey: bool, progress: &mut Progress) -> Result<()>;
    fn stats(&self) -> Result<Figures>;
    fn close(&self) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Changes no file.
    Read,
    Write,
}

/// Opens the store, does the work, and closes the store whether or not the work succeeded.
pub fn with(
    args: &StoreArgs,
    access: Access,
    work: impl FnOnce(&dyn Store) -> Result<()>,
) -> Result<()> {
    let store: Box<dyn Store> = match &args.endpoint {
        Some(endpoint) => Box::new(Remote::connect(endpoint, args)?),
        None => Box::new(local::Local::open(args, access)?),
    };
    let outcome = work(store.as_ref());
    outcome.and(store.close())
}
