//! What a local store and a remote one have in common.

use interchange::Record;
use lsm::Durability;
use sealstone_client::KeyRange;

use super::report::{Figures, Verified};
use crate::failure::Result;
use crate::progress::Progress;

/// Records in key order, or in reverse.
pub type Records<'a> = Box<dyn Iterator<Item = Result<Record>> + 'a>;

/// What a scan reads. The default is every record, in key order.
#[derive(Default)]
pub struct Query {
    pub range: KeyRange,
    pub reverse: bool,
    /// The records then have empty values.
    pub keys_only: bool,
}

/// What the commands need of a store. Keys belong to the keyspace that it was opened with.
pub trait Store {
    fn get(&self, key: Vec<u8>) -> Result<Option<Vec<u8>>>;
    fn scan(&self, query: Query) -> Result<Records<'_>>;
    /// Stores all of the records or none.
    fn put(&self, records: Vec<Record>, at_least: Durability) -> Result<()>;
    fn delete(&self, key: Vec<u8>) -> Result<()>;
    fn delete_range(&self, range: KeyRange) -> Result<()>;

    /// The names of the transactions that are prepared and not yet decided.
    fn prepared(&self) -> Result<Vec<String>>;
    fn commit_prepared(&self, name: &str) -> Result<()>;
    fn rollback_prepared(&self, name: &str) -> Result<()>;

    fn create_keyspace(&self, name: &str) -> Result<()>;
    fn drop_keyspace(&self, name: &str) -> Result<()>;
    fn keyspaces(&self) -> Result<Vec<String>>;

    /// Syncs every earlier write, and returns a token that covers them.
    fn heartbeat(&self) -> Result<String>;
    fn verify(&self, progress: &Progress) -> Result<Verified>;
    fn compact(&self, rekey: bool, progress: &Progress) -> Result<()>;
    fn stats(&self) -> Result<Figures>;
    fn close(&self) -> Result<()>;
}
