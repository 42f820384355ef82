//! A file that holds a store's data, whether a table or a value log.
//!
//! Backups, restores and verification treat all of these alike.

use std::sync::Arc;

use authcrypto::Secret;

use super::ValueLogMeta;
use super::log::ValueLog;
use crate::Result;
use crate::storage::FileName;
use crate::table::{SealedFile, Table, TableContext, TableMeta};

/// What the MANIFEST records of a data file.
#[derive(Clone)]
pub(crate) enum DataFileMeta {
    Table(Arc<TableMeta>),
    Log(Arc<ValueLogMeta>),
}

impl DataFileMeta {
    pub(crate) fn name(&self) -> FileName {
        match self {
            Self::Table(table) => table.name,
            Self::Log(log) => log.name,
        }
    }

    pub(crate) fn size(&self) -> u64 {
        match self {
            Self::Table(table) => table.size,
            Self::Log(log) => log.end.len,
        }
    }

    /// The file's random key, which all its copies share.
    pub(crate) fn secret(&self) -> &Secret {
        match self {
            Self::Table(table) => table.key.secret(),
            Self::Log(log) => &log.key,
        }
    }

    /// The record of a copy that is called `name`.
    pub(crate) fn renamed(&self, name: FileName) -> Self {
        match self {
            Self::Table(table) => Self::Table(table.renamed(name)),
            Self::Log(log) => {
                Self::Log(Arc::new(ValueLogMeta { name, ..ValueLogMeta::clone(log) }))
            }
        }
    }

    /// Makes a handle to the file. Nothing is read yet.
    pub(crate) fn open(&self, shared: &Arc<TableContext>) -> DataFile {
        match self {
            Self::Table(table) => DataFile::Table(Table::new(Arc::clone(table), shared)),
            Self::Log(log) => DataFile::Log(Arc::new(ValueLog::new(Arc::clone(log), shared))),
        }
    }
}

/// A handle to a data file, which stays on the disk for as long as it has one.
#[derive(Clone)]
pub(crate) enum DataFile {
    Table(Arc<Table>),
    Log(Arc<ValueLog>),
}

impl DataFile {
    pub(crate) fn meta(&self) -> DataFileMeta {
        match self {
            Self::Table(table) => DataFileMeta::Table(Arc::clone(&table.meta)),
            Self::Log(log) => DataFileMeta::Log(Arc::clone(&log.meta)),
        }
    }

    /// The file as the host has it.
    pub(crate) fn sealed(&self) -> &SealedFile {
        match self {
            Self::Table(table) => table,
            Self::Log(log) => &log.file,
        }
    }

    /// Reads and authenticates every byte, and fails at the first damage.
    pub(crate) fn verify(&self) -> Result<()> {
        match self {
            Self::Table(table) => table.verify(),
            Self::Log(log) => log.verify(),
        }
    }
}
