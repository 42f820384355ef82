//! The names of a store's files: `<epoch>-<number>.<kind>`.

use std::collections::BTreeSet;
use std::fmt;

use crate::codec::{Decoder, Encode};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileKind {
    Manifest,
    Wal,
    Table,
    /// A value log that was copied from another store. One that a store wrote itself stays a `Wal`.
    ValueLog,
    /// The mark of an epoch into which a backup is being restored.
    Restoring,
    /// The mark of an epoch into which a damaged store is being salvaged.
    Salvaging,
    /// The mark of an epoch into which a cluster's snapshot is being imported.
    Importing,
}

impl FileKind {
    /// The kind of a copy, in a restored or imported store, of a data file of this kind.
    pub(crate) fn of_copy(self) -> Self {
        if self == Self::Wal { Self::ValueLog } else { self }
    }

    /// Whether a restore, a salvage or an import writes data in files of this kind.
    pub(crate) fn is_assembled(self) -> bool {
        matches!(self, Self::Table | Self::ValueLog)
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Manifest => "manifest",
            Self::Wal => "wal",
            Self::Table => "sst",
            Self::ValueLog => "vlog",
            Self::Restoring => "restoring",
            Self::Salvaging => "salvaging",
            Self::Importing => "importing",
        }
    }
}

/// Names sort in the order in which they were given out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileName {
    pub(crate) epoch: u64,
    pub(crate) number: u64,
    pub(crate) kind: FileKind,
}

impl FileName {
    /// Parses a file's name. Returns `None` unless the engine would have written it exactly so.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (epoch, rest) = text.split_once('-')?;
        let (number, extension) = rest.split_once('.')?;
        use FileKind::{Importing, Manifest, Restoring, Salvaging, Table, ValueLog, Wal};
        let kinds = [Manifest, Wal, Table, ValueLog, Restoring, Salvaging, Importing];
        let kind = kinds.into_iter().find(|kind| kind.extension() == extension)?;
        let name = Self { epoch: epoch.parse().ok()?, number: number.parse().ok()?, kind };
        (name.to_string() == text).then_some(name)
    }

    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        out.put_varint(self.epoch);
        out.put_varint(self.number);
    }

    pub(crate) fn decode(input: &mut Decoder<'_>, kind: FileKind) -> Option<Self> {
        Some(Self { epoch: input.varint()?, number: input.varint()?, kind })
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:06}-{:06}.{}", self.epoch, self.number, self.kind.extension())
    }
}

/// The MANIFESTs among `files`, newest first.
pub(crate) fn manifest_names(files: &BTreeSet<FileName>) -> impl Iterator<Item = FileName> {
    files.iter().rev().copied().filter(|name| name.kind == FileKind::Manifest)
}
