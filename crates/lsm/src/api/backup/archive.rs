//! One backup in one file.
//!
//! ```text
//! "sealstone-archive 1\n" | the catalog's length 8 | catalog | its tables, in its order | zeros
//! ```
//!
//! The zeros make the length a multiple of 512. None of this framing is trusted: the catalog and the
//! tables are authenticated as in any other backup.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind::NotFound, ErrorKind::ReadOnlyFilesystem};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::place::{MAX_CATALOG_LEN, catalog_file};
use super::{Backups, catalog};
use crate::storage::{AppendFile, OldFile, ReadFile, Storage};
use crate::{Error, ErrorKind, Result};

const MAGIC: &[u8; 20] = b"sealstone-archive 1\n";
const NAME: &[u8] = b"sealstone-archive ";
const START_LEN: u64 = 28;
const BLOCK: u64 = 512;

/// What the file of a backup is made of, in this order. No part of the stable API.
#[doc(hidden)]
pub struct Archive {
    /// The bytes before the first table.
    pub head: Vec<u8>,
    /// Each table's name in the export, and its size.
    pub tables: Vec<(String, u64)>,
    /// How many zeros follow.
    pub padding: usize,
    /// The length of all that.
    pub len: u64,
}

impl Archive {
    /// The file for the backup that has this `catalog`.
    pub fn of(catalog: &[u8]) -> Self {
        let head = [MAGIC, &(catalog.len() as u64).to_le_bytes()[..], catalog].concat();
        let tables =
            Vec::from_iter(catalog::listed(catalog).map(|(file, size)| (file.into(), size)));
        let used =
            tables.iter().fold(head.len() as u64, |sum, (_, size)| sum.saturating_add(*size));
        let padding = (BLOCK - used % BLOCK) % BLOCK;
        Self { head, tables, padding: padding as usize, len: used.saturating_add(padding) }
    }

    /// Whether a file that begins with `start` is an archive, of any version.
    pub fn begins(start: &[u8]) -> bool {
        start.starts_with(NAME)
    }

    /// Opens the file at `path` as a place that holds one backup, and cannot be written.
    ///
    /// # Errors
    ///
    /// `NotAStore` if it is no archive, `NewerFormat`, `Tampered` if it has no whole catalog, or `Io`.
    pub fn open(path: &Path) -> Result<Backups> {
        let label = path.display().to_string();
        let file = File::open(path).map_err(|cause| Error::io("open", &label, cause))?;
        Self::read_from(Arc::new(OldFile(file)), label, MAX_CATALOG_LEN)
    }

    /// Like [`open`](Self::open), for an archive that is anywhere. Errors call it `label`.
    ///
    /// # Errors
    ///
    /// Those of `open`, and `LimitExceeded` if the catalog is longer than `most` bytes.
    pub fn read_from(file: Arc<dyn ReadFile>, label: String, most: u64) -> Result<Backups> {
        let read = |mut buffer: &mut [u8], mut offset| {
            while !buffer.is_empty() {
                let read = file.read_at(offset, buffer);
                let len = read.map_err(|cause| Error::io("read", &label, cause))?;
                let rest = buffer.get_mut(len..).filter(|_| len > 0);
                buffer =
                    rest.ok_or_else(|| Error::tampered(&label, offset, "the file is cut short"))?;
                offset += len as u64;
            }
            Ok::<_, Error>(())
        };
        let (mut magic, mut len) = ([0; MAGIC.len()], [0; 8]);
        read(&mut magic, 0)?;
        if !Self::begins(&magic) {
            return Err(Error::new(ErrorKind::NotAStore, format!("{label} is no backup")));
        }
        if magic != *MAGIC {
            return Err(Error::newer_format(&label));
        }
        read(&mut len, MAGIC.len() as u64)?;
        let len = u64::from_le_bytes(len).min(MAX_CATALOG_LEN);
        if len > most {
            let message = format!(
                "the catalog of {label} is longer than the {most} bytes that the memory budget allows"
            );
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        let mut catalog = vec![0; len as usize];
        read(&mut catalog, START_LEN)?;
        let mut end = START_LEN + catalog.len() as u64;
        let mut parts = BTreeMap::from([(catalog_file(1), START_LEN..end)]);
        for (table, size) in catalog::listed(&catalog) {
            let start = end;
            end = start.saturating_add(size);
            parts.insert(table.into(), start..end);
        }
        Ok(Backups::new(Arc::new(Parts { file, parts, label })))
    }
}

/// The parts of an archive, as the files of a storage.
struct Parts {
    file: Arc<dyn ReadFile>,
    parts: BTreeMap<String, Range<u64>>,
    label: String,
}

struct Part(Arc<dyn ReadFile>, Range<u64>);

impl Storage for Parts {
    fn lock(&self, _shared: bool) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.parts.keys().cloned().collect())
    }

    fn create(&self, _name: &str) -> io::Result<Box<dyn AppendFile>> {
        Err(ReadOnlyFilesystem.into())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadFile>> {
        Ok(Box::new(Part(self.file.clone(), self.parts.get(name).ok_or(NotFound)?.clone())))
    }

    fn remove(&self, _name: &str) -> io::Result<()> {
        Err(ReadOnlyFilesystem.into())
    }

    fn sync_names(&self) -> io::Result<()> {
        Ok(())
    }

    fn label(&self) -> String {
        self.label.clone()
    }
}

impl ReadFile for Part {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, place) = self;
        let start = place.start.saturating_add(offset).min(place.end);
        let len = (place.end - start).min(buffer.len() as u64) as usize;
        if len == 0 { Ok(0) } else { file.read_at(start, buffer.split_at_mut(len).0) }
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
