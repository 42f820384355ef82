//! Small stores that the input describes, and the checks on what is read back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lsm::{Compression, Db, Heartbeat, Options, Result, RootKey, Suite};

use crate::disk::Disk;
use crate::input::Input;

pub type Model = BTreeMap<Vec<u8>, Vec<u8>>;
pub type Pair = (Vec<u8>, Vec<u8>);

pub fn root_key() -> RootKey {
    RootKey::from_bytes([7; 32])
}

pub fn options() -> Options {
    Options::default().manual_background().memory_budget(8 << 20).memtable_size(32 << 10)
}

pub fn open(disk: &Disk, options: Options) -> Result<Db> {
    Db::open_in(Arc::new(disk.clone()), &root_key(), options)
}

/// Returns one of 256 keys. They have many lengths, and some are prefixes of others.
pub fn key(number: u8) -> Vec<u8> {
    let stem = &b"a shared beginning"[..6 * usize::from(number >> 6)];
    format!("{}{:o}", stem.escape_ascii(), number & 63).into_bytes()
}

/// Returns a value that compresses, and that tells one write from another.
pub fn value(write: usize, len: u8) -> Vec<u8> {
    format!("{write},").bytes().cycle().take(len.into()).collect()
}

/// A store that the engine wrote.
pub struct Store {
    pub disk: Disk,
    pub model: Model,
    /// Every key and value that the store has ever held.
    pub history: BTreeSet<Pair>,
    pub heartbeat: Heartbeat,
}

impl Store {
    /// Writes the store that the rest of the input describes. It is left either closed or killed.
    pub fn build(mut input: Input<'_>) -> Self {
        let options = options()
            .suite([Suite::Fast, Suite::Tweezer][input.below(2)])
            .compression([Compression::None, Compression::Lz4][input.below(2)])
            .block_size(1 << input.below(11))
            .table_size(256 << input.below(8));
        let disk = Disk::default();
        let killed = input.flag();
        let db = Db::create_in(Arc::new(disk.clone()), &root_key(), options).unwrap();
        let mut model = Model::new();
        let mut history = BTreeSet::new();
        let mut snapshots = Vec::new();
        for step in 0..24 {
            if input.0.is_empty() {
                break;
            }
            let action = input.below(16);
            let first = input.byte();
            let second = input.byte();
            let mut put = |key: Vec<u8>, value: Vec<u8>| {
                db.put(&key, &value).unwrap();
                history.insert((key.clone(), value.clone()));
                model.insert(key, value);
            };
            match action {
                // This writes enough blocks for the index to need a second partition.
                7 if step == 0 && first == 0 => (0..140).for_each(|n| put(key(n), value(0, 1))),
                0..=8 => put(key(first), value(step, second)),
                9 | 10 => {
                    db.delete(key(first)).unwrap();
                    model.remove(&key(first));
                }
                11 => {
                    let range = key(first).min(key(second))..key(first).max(key(second));
                    db.delete_range(range.clone()).unwrap();
                    model.retain(|key, _| !range.contains(key));
                }
                12 => snapshots.push(db.snapshot()),
                13 | 14 => db.flush().unwrap(),
                _ => db.compact().unwrap(),
            }
        }
        let heartbeat = db.heartbeat().unwrap();
        if !killed {
            db.close().unwrap();
        }
        Self { disk: disk.copy(), model, history, heartbeat }
    }

    /// Returns keys to ask for: some that were written, and some that may not have been.
    pub fn probes(&self) -> Vec<Vec<u8>> {
        let written = self.history.iter().step_by(self.history.len() / 16 + 1);
        written.map(|(key, _)| key.clone()).chain([0, 100, 255].map(key)).collect()
    }
}

/// Reads in every way, and panics at a wrong answer. Returns the first error.
pub fn check_reads(db: &Db, model: &Model, probes: &[Vec<u8>]) -> Result<()> {
    for key in probes {
        assert_eq!(db.get(key)?.as_ref(), model.get(key));
    }
    check_scan(db.iter(), model.iter())?;
    check_scan(db.iter().rev(), model.iter().rev())?;
    probes.get(probes.len() / 2).map_or(Ok(()), |middle| {
        check_scan(db.range(middle.clone()..), model.range(middle.clone()..))?;
        check_scan(db.range(..middle.clone()).rev(), model.range(..middle.clone()).rev())
    })
}

fn check_scan<'a>(
    scan: impl Iterator<Item = Result<Pair>>,
    mut expected: impl Iterator<Item = (&'a Vec<u8>, &'a Vec<u8>)>,
) -> Result<()> {
    for pair in scan {
        let (key, value) = pair?;
        assert_eq!(Some((&key, &value)), expected.next());
    }
    assert_eq!(expected.next(), None, "the scan ended early");
    Ok(())
}

/// Scans a store of unknown contents. Keys must ascend, and both directions must agree.
pub fn scan_both_ways(db: &Db) -> Result<Model> {
    let forward: Vec<Pair> = db.iter().collect::<Result<_>>()?;
    assert!(forward.is_sorted_by(|a, b| a.0 < b.0), "keys do not ascend");
    let model = Model::from_iter(forward);
    check_scan(db.iter().rev(), model.iter().rev())?;
    Ok(model)
}
