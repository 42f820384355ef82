//! The timed workloads: those of the Speicher and Tweezer papers, YCSB's, and a few more.

use std::str::FromStr;

use crate::Error;

/// A mix of two operations on loaded data. Get one by name, with [`str::parse`].
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    name: &'static str,
    pub(crate) threads: usize,
    pub(crate) keys: Keys,
    pub(crate) usual: Operation,
    pub(crate) other: Operation,
    pub(crate) other_percent: u8,
}

/// How an operation's record is chosen.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Keys {
    Uniform,
    /// The record comes from a set that is small enough for any cache.
    Hot,
    /// Zipfian, with the popular records scattered over the key range.
    Zipfian,
    /// Zipfian, with the newest records the most popular.
    Latest,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operation {
    Get,
    GetMissing,
    /// A seek and 50 nexts.
    Seek,
    /// A scan of 1 to 100 records.
    ShortScan,
    Update,
    SyncedUpdate,
    /// A new record after the last, as with YCSB's `insertorder=ordered`.
    Insert,
    ReadModifyWrite,
}

impl Workload {
    /// Every workload. Those that only read come first.
    pub const ALL: &[Self] = {
        use {Keys::*, Operation::*};
        &[
            Self::of("r100", Uniform, Get),
            Self::of("r100x2", Uniform, Get).on_threads(2),
            Self::of("readhot", Hot, Get),
            Self::of("readmissing", Uniform, GetMissing),
            Self::of("seek50", Uniform, Seek),
            Self::of("ycsb-c", Zipfian, Get),
            Self::of("r90w10", Uniform, Get).with(10, Update),
            Self::of("r80w20", Uniform, Get).with(20, Update),
            Self::of("ycsb-a", Zipfian, Get).with(50, Update),
            Self::of("ycsb-b", Zipfian, Get).with(5, Update),
            Self::of("ycsb-f", Zipfian, Get).with(50, ReadModifyWrite),
            Self::of("ycsb-d", Latest, Get).with(5, Insert),
            Self::of("ycsb-e", Zipfian, ShortScan).with(5, Insert),
            Self::of("overwrite", Uniform, Update),
            Self::of("synced", Uniform, SyncedUpdate),
            Self::of("synced64", Uniform, SyncedUpdate).on_threads(64),
        ]
    };

    /// The name that selects it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether it leaves the store as it was.
    pub fn is_read_only(&self) -> bool {
        use Operation::*;
        [self.usual, self.other].iter().all(|op| matches!(op, Get | GetMissing | Seek | ShortScan))
    }

    const fn of(name: &'static str, keys: Keys, usual: Operation) -> Self {
        Self { name, threads: 1, keys, usual, other: usual, other_percent: 0 }
    }

    const fn with(self, other_percent: u8, other: Operation) -> Self {
        Self { other, other_percent, ..self }
    }

    const fn on_threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }
}

impl FromStr for Workload {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.iter().find(|workload| workload.name == name).copied().ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(Self::name).collect();
            Error::InvalidSetting(format!("no workload {name:?}; there are {}", names.join(", ")))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The driver counts an inserted record as readable at once.
    #[test]
    fn inserts_come_from_one_thread() {
        for workload in Workload::ALL {
            let inserts = [workload.usual, workload.other].contains(&Operation::Insert);
            assert!(!inserts || workload.threads == 1, "{}", workload.name);
        }
    }
}
