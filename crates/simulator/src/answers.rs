//! Asking a store for all that it holds, in every way that it can be asked.

use std::fmt;

use fastrand::Rng;
use lsm::{Db, Keyspace};

use crate::{Contents, Entries, KEYS};

/// What a store answered before its first error. "Not found" and the end of a scan are answers.
#[derive(Debug, Default)]
pub struct Answers {
    keyspaces: Option<Vec<String>>,
    reads: Vec<(String, Read)>,
    /// The error that ended the questions.
    pub error: Option<lsm::Error>,
}

enum Read {
    Get { key: &'static str, value: Option<Vec<u8>> },
    Scan { reverse: bool, entries: Vec<(Vec<u8>, Vec<u8>)>, ended: bool },
}

impl Answers {
    /// Lists the keyspaces, and in each scans everything and gets every key.
    pub fn of(db: &Db, rng: &mut Rng) -> Self {
        let mut answers = Self::default();
        answers.error = answers.ask(db, rng).err();
        answers
    }

    fn ask(&mut self, db: &Db, rng: &mut Rng) -> lsm::Result<()> {
        let mut names = self.keyspaces.insert(db.keyspaces()?).clone();
        // After one read has found tampering, all reads fail. So the order is random, to vary which
        // read meets the damage.
        rng.shuffle(&mut names);
        for name in names {
            let keyspace = db.keyspace(&name)?;
            if rng.bool() {
                self.get_all(&keyspace, rng)?;
                self.scan(&keyspace, rng.bool())?;
            } else {
                self.scan(&keyspace, rng.bool())?;
                self.get_all(&keyspace, rng)?;
            }
        }
        Ok(())
    }

    fn get_all(&mut self, keyspace: &Keyspace, rng: &mut Rng) -> lsm::Result<()> {
        for key in KEYS.iter().cycle().skip(rng.usize(..KEYS.len())).take(KEYS.len()) {
            let value = keyspace.get(key)?;
            self.reads.push((keyspace.name().into(), Read::Get { key, value }));
        }
        Ok(())
    }

    fn scan(&mut self, keyspace: &Keyspace, reverse: bool) -> lsm::Result<()> {
        let mut entries = Vec::new();
        let keep = |entry: lsm::Result<_>| entry.map(|entry| entries.push(entry));
        let mut iter = keyspace.iter();
        let result = if reverse { iter.rev().try_for_each(keep) } else { iter.try_for_each(keep) };
        let scan = Read::Scan { reverse, entries, ended: result.is_ok() };
        self.reads.push((keyspace.name().into(), scan));
        result
    }

    /// Whether a store with these `contents` would have given every one of the answers.
    pub fn fit(&self, contents: &Contents) -> bool {
        let fits = |(name, read): &(String, Read)| {
            contents.get(name.as_str()).is_some_and(|entries| read.fits(entries))
        };
        self.keyspaces.as_ref().is_none_or(|names| names.iter().eq(contents.keys()))
            && self.reads.iter().all(fits)
    }
}

impl Read {
    fn fits(&self, held: &Entries) -> bool {
        match self {
            Self::Get { key, value } => value.as_deref() == held.get(key).map(|value| &**value),
            Self::Scan { reverse, entries, ended } => {
                let seen = entries.iter().map(|(key, value)| (&**key, &**value));
                let all = held.iter().map(|(key, value)| (key.as_bytes(), &**value));
                let count = if *ended { held.len() } else { entries.len() };
                if *reverse { seen.eq(all.rev().take(count)) } else { seen.eq(all.take(count)) }
            }
        }
    }
}

impl fmt::Debug for Read {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Get { key, value } => write!(f, "{key}: {:?} B", value.as_ref().map(Vec::len)),
            Self::Scan { entries, ended, .. } => write!(f, "{} entries, {ended}", entries.len()),
        }
    }
}
