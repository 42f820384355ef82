//! Backing up an open store.

use super::Db;
use super::backup::{Added, Backups, Export};
use crate::{Progress, Result};

impl Db {
    /// Adds a backup of all that has been written so far. Writes go on meanwhile. Only the tables
    /// that `backups` lacks are copied, and those are verified where they have landed.
    ///
    /// A read-only store is not written to, and neither is one that has no room for a flush. What
    /// is only in its logs becomes tables in memory, which take up to the logs' size beyond the
    /// budget.
    ///
    /// It is refused while a key rotation that failed has yet to retire the old register.
    ///
    /// # Errors
    ///
    /// The errors of [`export`](Self::export) and of [`Backups::add`].
    pub fn back_up(&self, backups: &Backups, report: impl FnMut(Progress)) -> Result<Added> {
        let export = self.export()?;
        backups.add(
            export.catalog(),
            Some(export.key()),
            |file, offset| export.read(file, offset),
            report,
        )
    }

    /// The first half of [`back_up`](Self::back_up), for when [`Backups::add`] runs elsewhere.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the last key rotation did not finish, or one of the
    /// [maintenance errors](crate#maintenance-errors). A read-only store and a disk too full for a
    /// flush are not errors.
    pub fn export(&self) -> Result<Export> {
        Export::of(self.engine())
    }
}
