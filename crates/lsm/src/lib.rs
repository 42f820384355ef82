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
mod background;
pub mod backup;
mod batch;
mod bounds;
mod codec;
mod compaction;
mod config;
mod cursor;
mod durability;
mod engine;
mod error;
mod freshness;
mod health;
mod key;
mod key_rotation;
mod keyspace;
mod lookup;
mod memory;
mod memtable;
mod merge;
mod progress;
mod range_delete;
mod read;
mod recovery;
pub mod salvage;
mod signal;
mod space;
pub mod storage;
mod table;
#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing;
mod transaction;
mod tree;
mod verify;
mod version;
mod wal;
pub mod witness;
mod write;

pub use api::{
    Batch, Db, Iter, Keyspace, LevelStats, Snapshot, Stats, Swap, Transaction, TransactionKeyspace,
};
pub use authcrypto::{RootKey, Suite};
pub use batch::{MAX_BATCH_SIZE, MAX_KEY_LEN, MAX_VALUE_LEN};
pub use bounds::KeyBounds;
pub use config::{Compression, KeyFile, Options};
pub use durability::{Durability, Position};
pub use error::{Error, ErrorKind, Result};
pub use freshness::Heartbeat;
pub use progress::Progress;
pub use transaction::{Committed, TransactionIter, TransactionOptions};
pub use verify::Verified;
#[doc(hidden)]
pub use {api::Committer, transaction::Written};
