//! What a local store and a remote one have in common.

use interchange::Record;
use lsm::Durability;

use super::report::{Figures, Verified};
use crate::failure::Result;
use crate::progress::Progress;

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
