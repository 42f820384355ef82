//! Reading a write-ahead log from the front, with the values that are attached to it.

use authcrypto::{Secret, Suite};
use hashchain::{End, Entry};

use super::Record;
use super::attachment::{self, MISMATCH};
use crate::batch::{Commit, Operation};
use crate::codec::Decoder;
use crate::storage::{Directory, FileName};
use crate::{Error, Result};

/// A write-ahead log, and where to stop in it if its end is known.
#[derive(Clone, Copy)]
pub(crate) struct LogSource<'a> {
    pub(crate) directory: &'a Directory,
    pub(crate) suite: Suite,
    pub(crate) name: FileName,
    pub(crate) key: &'a Secret,
    pub(crate) stop: Option<End>,
}

enum Item<'a> {
    Value(Record<'a>),
    Commits(&'a [u8]),
}

impl LogSource<'_> {
    /// Visits each whole commit. Returns the log's end, and the length of its torn tail.
    pub(crate) fn for_each_commit(
        self,
        mut visit: impl FnMut(&Commit<'_>) -> Result<()>,
    ) -> Result<(End, u64)> {
        // A record that is authentic but cannot be decoded was written by a later release.
        let unknown = || Error::newer_format(self.name);
        let (mut attached, mut buffer) = (Vec::new(), Vec::new());
        self.read(|item| match item {
            Item::Value(Record { key, value, .. }) => {
                Operation::Put { key, value }.encode(&mut attached);
                Ok(())
            }
            Item::Commits(record) => {
                let (mut input, mut puts) = (Decoder(record), Decoder(&attached));
                while !input.is_empty() {
                    visit(
                        &Commit::decode(&mut input, &mut puts, &mut buffer).ok_or_else(unknown)?,
                    )?;
                }
                let is_done = puts.is_empty();
                attached.clear();
                if is_done { Ok(()) } else { Err(unknown()) }
            }
        })
    }

    /// Visits each attached value, and holds only one at a time. The log's end must be known, since
    /// a value is visited before its record is found whole.
    pub(super) fn for_each_value(
        self,
        mut visit: impl FnMut(Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let read = self.read(|item| match item {
            Item::Value(record) => visit(record),
            Item::Commits(_) => Ok(()),
        });
        read.map(drop)
    }

    fn read(self, mut visit: impl FnMut(Item<'_>) -> Result<()>) -> Result<(End, u64)> {
        let Self { directory, suite, name, key, stop } = self;
        directory.read_log(name, key, stop, |entry, mac_key| match entry {
            Entry::Record(record) => visit(Item::Commits(record)),
            Entry::Attachment(offset, bytes) => {
                let decoded =
                    attachment::decode(bytes, suite.macs_each_record().then_some(mac_key));
                let (sequence, key, value) = &decoded.ok_or_else(|| {
                    Error::tampered(directory.stored_name(name), offset, MISMATCH)
                })?;
                visit(Item::Value(Record { sequence: *sequence, key, value }))
            }
        })
    }
}
