//! Listing the backups in a place, from their catalogs alone.

use std::collections::BTreeSet;

use super::catalog;
use super::place::{Backups, catalog_file, heartbeat_of, is_unfinished, numbers, tables_of};
use crate::{ErrorKind, Heartbeat, KeyFile, Result};

/// What a catalog says of its backup. It is authentic only if it has a heartbeat.
pub struct Listed {
    /// The backup's number.
    pub number: u64,
    /// The size of its tables, some of which other backups may share.
    pub bytes: u64,
    /// How a restore would fail: `Unfinished`, `Tampered`, `NewerFormat` or `WrongKey`.
    pub flaw: Option<ErrorKind>,
    /// A heartbeat that covers the backup, if there was a key and there is no flaw.
    pub heartbeat: Option<Heartbeat>,
}

impl Backups {
    /// Lists the backups, oldest first, and reads no table. No part of the stable API.
    #[doc(hidden)]
    pub fn list(&self, key: Option<&KeyFile>) -> Result<Vec<Listed>> {
        let files = self.files()?;
        self.check_holds_no_store(&files)?;
        let mut all = Vec::new();
        for number in numbers(&files) {
            let Some(catalog) = self.read_catalog_if_there(number)? else { continue };
            let bytes = catalog::listed(&catalog).map(|it| it.1).fold(0, u64::saturating_add);
            let (heartbeat, flaw) = match examine(&catalog, number, &files, key) {
                Ok(heartbeat) => (heartbeat, None),
                Err(flaw) => (None, Some(flaw)),
            };
            all.push(Listed { number, bytes, flaw, heartbeat });
        }
        Ok(all)
    }
}

fn examine(
    catalog: &[u8],
    number: u64,
    files: &BTreeSet<String>,
    key: Option<&KeyFile>,
) -> Result<Option<Heartbeat>, ErrorKind> {
    if is_unfinished(catalog, number, files) {
        return Err(ErrorKind::Unfinished);
    }
    if !catalog::looks_whole(catalog) {
        return Err(ErrorKind::Tampered);
    }
    if catalog::is_newer_format(catalog) {
        return Err(ErrorKind::NewerFormat);
    }
    if !tables_of(catalog).all(|table| files.contains(&table)) {
        return Err(ErrorKind::Tampered);
    }
    let open = |key: &KeyFile| {
        heartbeat_of(number, &catalog::open_all(catalog, &catalog_file(number), key.root())?)
    };
    key.map(open).transpose().map_err(|error| error.kind())
}
