//! An LSM key-value engine for a machine that its owner does not trust.
//!
//! The host cannot read the data, and a read returns the right answer or an error.
//!
//! ```
//! # fn main() -> lsm::Result<()> {
//! # let scratch = tempfile::tempdir().unwrap();
//! # let dir = scratch.path().join("data");
//! let key = lsm::RootKey::from_bytes([7; 32]);
//! let db = lsm::Db::create(&dir, &key, lsm::Options::default())?;
//! db.put("k", "v")?;
//! assert_eq!(db.get("k")?.as_deref(), Some(&b"v"[..]));
//!
//! // Kept out of the host's reach, a heartbeat exposes any older copy of the store.
//! let heartbeat = db.heartbeat()?;
//! db.close()?;
//! lsm::Db::open(&dir, &key, lsm::Options::default().expect(heartbeat))?;
//! # Ok(())
//! # }
//! ```

mod api;
mod assembly;
pub mod backup;
mod codec;
mod compaction;
mod engine;
mod error;
mod freshness;
mod key;
mod memory;
mod memtable;
mod range_delete;
mod read;
mod recovery;
pub mod salvage;
pub mod storage;
mod table;
#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing;
mod transaction;
mod version;
pub mod witness;
mod write;

pub use api::{
    Compression, Db, Iter, KeyBounds, KeyFile, Keyspace, LevelStats, Options, Progress, Snapshot,
    Stats, Verified,
};
pub use authcrypto::{RootKey, Suite};
pub use error::{Error, ErrorKind, Result};
pub use freshness::Heartbeat;
pub use transaction::{
    Committed, Swap, Transaction, TransactionIter, TransactionKeyspace, TransactionOptions,
};
pub use write::{Batch, Durability, MAX_BATCH_SIZE, MAX_KEY_LEN, MAX_VALUE_LEN, Position};
