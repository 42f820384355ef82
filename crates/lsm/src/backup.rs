//! Backups: online, consistent, incremental and sealed.
//!
//! A place for backups holds a store's tables as they are, and for each backup a catalog. A table
//! is named after its key, so that one which is already there is never copied again, even across
//! forks.
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # use std::sync::Arc;
//! # use lsm::{Db, Options, backup::{Backups, Restore}, storage::LocalStorage};
//! # let data = tempfile::tempdir()?;
//! # let place = tempfile::tempdir()?;
//! # let elsewhere = tempfile::tempdir()?;
//! # let key = lsm::KeyFile::generate()?;
//! # let db = Db::create(&data, &key, Options::default())?;
//! db.put("k", "v")?;
//! let backups = Backups::new(Arc::new(LocalStorage::new(&place)?));
//! let added = db.back_up(&backups, |_| {})?;
//! assert_eq!(backups.verify(None, &key, |_| {})?.number, added.number);
//!
//! let target = Arc::new(LocalStorage::new(&elsewhere)?);
//! let restored = backups.restore(target, &key, Options::default(), Restore::default(), |_| {})?;
//! assert_eq!(restored.get("k")?, Some(b"v".to_vec()));
//! # Ok(())
//! # }
//! ```

pub use crate::api::backup::{Added, Backups, Checked, Export, Newest, Pruned, Restore};
#[doc(hidden)]
pub use crate::api::backup::{Archive, Outgoing, Part};
