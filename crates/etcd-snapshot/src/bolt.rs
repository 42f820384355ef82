//! Reading a bbolt database: buckets, each a B+ tree of pages. All numbers are little-endian.
//!
//! ```text
//! page     id 8 | kind 2 | count 2 | further pages 4 | elements | their keys and values
//! branch   offset 4 | key length 4 | child page 8          (an offset counts from its element)
//! leaf     flags 4 | offset 4 | key length 4 | value length 4
//! bucket   root page 8 | sequence 8 | a page, if the root is 0
//! ```

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::error::{Error, Result};

const MAGIC: u32 = 0xed0c_daed;
const VERSION: u32 = 2;
/// The length of a page's head, of an element, and of a bucket's head.
const UNIT: usize = 16;
const BRANCH: u16 = 1;
const LEAF: u16 = 2;
/// No tree is nearly this deep, unless its pages form a circle.
const MAX_DEPTH: usize = 64;
/// A page holds a few values, each of which must fit in a store.
const MAX_PAGE_BYTES: u64 = 256 << 20;

const BAD_PAGE: Error = Error::Malformed("a page");

pub(crate) struct Bolt {
    file: File,
    page_size: u64,
    root: u64,
}

/// The keys and values of a bucket, in order.
pub(crate) struct Entries<'a> {
    bolt: &'a Bolt,
    /// The pages from the root down, each with the number of its next element.
    path: Vec<(Vec<u8>, usize)>,
    last_key: Vec<u8>,
}

impl Bolt {
    /// In a snapshot, the first page always has the newest root.
    pub fn open(file: File) -> Result<Self> {
        let mut meta = [0; 40];
        if file.metadata()?.len() >= meta.len() as u64 {
            file.read_exact_at(&mut meta, 0)?;
        }
        if (u32_at(&meta, 16)?, u32_at(&meta, 20)?) != (MAGIC, VERSION) {
            return Err(Error::Foreign);
        }
        Ok(Self { file, page_size: u32_at(&meta, 24)?.into(), root: u64_at(&meta, 32)? })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// The bucket `name` at the top of the database, if it is there.
    pub fn bucket(&self, name: &str) -> Result<Option<Entries<'_>>> {
        let Some(bucket) = self.entries(self.page(self.root)?).get(name)? else { return Ok(None) };
        let root = match u64_at(&bucket, 0)? {
            0 => bucket.get(UNIT..).ok_or(BAD_PAGE)?.to_vec(),
            id => self.page(id)?,
        };
        Ok(Some(self.entries(root)))
    }

    fn entries(&self, root: Vec<u8>) -> Entries<'_> {
        Entries { bolt: self, path: vec![(root, 0)], last_key: Vec::new() }
    }

    fn page(&self, id: u64) -> Result<Vec<u8>> {
        let start = id.checked_mul(self.page_size).ok_or(BAD_PAGE)?;
        let head = self.read(start, UNIT as u64)?;
        if u64_at(&head, 0)? != id {
            return Err(BAD_PAGE);
        }
        self.read(start, (u64::from(u32_at(&head, 12)?) + 1) * self.page_size)
    }

    fn read(&self, start: u64, len: u64) -> Result<Vec<u8>> {
        if len > MAX_PAGE_BYTES || start.saturating_add(len) > self.file.metadata()?.len() {
            return Err(BAD_PAGE);
        }
        let mut bytes = vec![0; len as usize];
        self.file.read_exact_at(&mut bytes, start)?;
        Ok(bytes)
    }
}

impl Entries<'_> {
    /// The value of `key`. It reads all before that, so it is for small buckets.
    pub fn get(mut self, key: &str) -> Result<Option<Vec<u8>>> {
        let found = self.find(|entry| !entry.as_ref().is_ok_and(|(it, _)| it != key.as_bytes()));
        Ok(found.transpose()?.map(|(_, value)| value))
    }

    fn advance(&mut self) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        while let depth = self.path.len()
            && let Some((page, next)) = self.path.last_mut()
        {
            let kind = u16::from_le_bytes(array_at(page, 8)?);
            let count = usize::from(u16::from_le_bytes(array_at(page, 10)?));
            // Only a root may be empty, and keys must rise. So no page can be read over and over.
            if !matches!(kind, BRANCH | LEAF) || depth > MAX_DEPTH || (count == 0 && depth > 1) {
                return Err(BAD_PAGE);
            }
            if *next == count {
                self.path.pop();
                continue;
            }
            *next += 1;
            let element = page.get(UNIT * *next..).ok_or(BAD_PAGE)?;
            if kind == BRANCH {
                let child = self.bolt.page(u64_at(element, 8)?)?;
                self.path.push((child, 0));
                continue;
            }
            let [offset, key_len, value_len] = [4, 8, 12].map(|at| u32_at(element, at));
            let rest = element.get(offset? as usize..).ok_or(BAD_PAGE)?;
            let (key, rest) = rest.split_at_checked(key_len? as usize).ok_or(BAD_PAGE)?;
            let value = rest.get(..value_len? as usize).ok_or(BAD_PAGE)?;
            if *key <= *self.last_key {
                return Err(Error::Malformed("the order of its keys"));
            }
            key.clone_into(&mut self.last_key);
            return Ok(Some((key.to_vec(), value.to_vec())));
        }
        Ok(None)
    }
}

impl Iterator for Entries<'_> {
    type Item = Result<(Vec<u8>, Vec<u8>)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().inspect_err(|_| self.path.clear()).transpose()
    }
}

fn array_at<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N]> {
    bytes.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or(BAD_PAGE)
}

fn u32_at(bytes: &[u8], at: usize) -> Result<u32> {
    array_at(bytes, at).map(u32::from_le_bytes)
}

fn u64_at(bytes: &[u8], at: usize) -> Result<u64> {
    array_at(bytes, at).map(u64::from_le_bytes)
}
