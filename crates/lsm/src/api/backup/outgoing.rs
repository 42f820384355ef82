//! Reading one of a place's backups as an [`Archive`], without writing that anywhere.

use std::collections::BTreeMap;

use super::place::ANY_NAME;
use super::{Archive, Backups};
use crate::Result;
use crate::storage::Directory;

/// The archive of a backup. Nothing in it is verified, so its reader must do that. No part of the
/// stable API.
#[doc(hidden)]
pub struct Outgoing {
    directory: Directory,
    head: Vec<u8>,
    /// Each table's name and size, by the offset at which it ends.
    tables: BTreeMap<u64, (String, u64)>,
}

impl Backups {
    /// The backup `number`, to be sent elsewhere. No part of the stable API.
    #[doc(hidden)]
    pub fn outgoing(&self, number: u64) -> Result<Outgoing> {
        let Archive { head, tables: listed, .. } = Archive::of(&self.read_catalog(number)?);
        let (mut tables, mut end) = (BTreeMap::new(), head.len() as u64);
        for (name, size) in listed {
            end = end.saturating_add(size);
            tables.entry(end).or_insert((name, size));
        }
        Ok(Outgoing { directory: self.directory.clone(), head, tables })
    }
}

impl Outgoing {
    /// The length of the archive, without the zeros at its end.
    pub fn size(&self) -> u64 {
        self.tables.keys().next_back().copied().unwrap_or(self.head.len() as u64)
    }

    /// Up to `most` bytes from `offset`, and none only at the end.
    ///
    /// # Errors
    ///
    /// `Tampered` if a table is missing or cut short, and `Io` if it cannot be read.
    pub fn read(&self, offset: u64, most: usize) -> Result<Vec<u8>> {
        if let Some(rest @ [_, ..]) = offset.try_into().ok().and_then(|at| self.head.get(at..)) {
            return Ok(rest.iter().take(most).copied().collect());
        }
        let Some((end, (name, size))) = self.tables.range(offset.saturating_add(1)..).next() else {
            return Ok(Vec::new());
        };
        let left = end.saturating_sub(offset);
        let mut bytes = vec![0; left.min(most as u64) as usize];
        let table = self.directory.with_alias(name).open(ANY_NAME)?;
        table.read_exact_at(size.saturating_sub(left), &mut bytes)?;
        Ok(bytes)
    }
}
