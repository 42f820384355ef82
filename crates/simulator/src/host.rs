//! A host that edits a store's files, and has kept all that it ever saw.

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;

use crate::{Disk, Files};

/// What a log's frame adds to the length that its first four bytes give.
const FRAME_OVERHEAD: usize = 47;

/// What a hostile host has seen of a store, and can use in its edits.
#[derive(Default)]
pub struct Host {
    /// The directory at earlier times, and in forks.
    copies: Vec<Files>,
    /// Where each table's blocks are, as the engine's reads gave away.
    blocks: BTreeMap<String, Vec<Range<usize>>>,
}

impl Host {
    /// Keeps a copy of the directory.
    pub fn remember(&mut self, files: Files) {
        self.copies.push(files);
    }

    /// Learns where blocks are from what was read of `disk`.
    pub fn watch(&mut self, disk: &Disk) {
        self.blocks.extend(disk.files().into_keys().map(|name| (name.clone(), disk.reads(&name))));
    }

    /// Returns `files` with one edit that makes a difference, and says what that was.
    pub fn edit(&self, files: &Files, rng: &mut Rng) -> (Files, String) {
        loop {
            let mut edited = files.clone();
            let name = pick(files, rng).unwrap_or_default();
            let edit = if rng.usize(..3) == 0 {
                self.edit_directory(&mut edited, &name, rng)
            } else {
                self.edit_file(&mut edited, &name, rng)
            };
            if let Some(edit) = edit.filter(|_| edited != *files) {
                return (edited, format!("{name}: {edit}"));
            }
        }
    }

    fn edit_file(&self, files: &mut Files, name: &str, rng: &mut Rng) -> Option<String> {
        let bytes = files.get_mut(name).filter(|bytes| !bytes.is_empty())?;
        let span = self.span(name, bytes, rng)?;
        let other = self.span(name, bytes, rng)?;
        let at = span.clone();
        let piece = bytes[other.clone()].to_vec();
        let edit = match rng.usize(..10) {
            0 => {
                bytes[rng.usize(at)] ^= 1 << rng.u8(..8);
                "flip a bit in"
            }
            1 => {
                bytes[at].fill(0);
                "zero"
            }
            2 => {
                bytes.truncate(at.start);
                "cut before"
            }
            3 => {
                bytes.extend(if rng.bool() { piece } else { vec![0; piece.len()] });
                "extend, regardless of"
            }
            4 => {
                bytes.drain(at);
                "delete"
            }
            5 => {
                bytes.splice(at.start..at.start, piece);
                "insert a duplicate before"
            }
            6 => {
                bytes[at.start..].iter_mut().zip(piece).for_each(|(to, from)| *to = from);
                "overwrite with a duplicate"
            }
            7 if at.end <= other.start => {
                let first: Vec<_> = bytes[at.clone()].to_vec();
                bytes.splice(other, first);
                bytes.splice(at, piece);
                "reorder"
            }
            _ => {
                let copy = rng.choice(&self.copies)?;
                let replayed = copy.get(&pick_alike(copy, name, rng)?)?.get(at.clone())?;
                bytes[at].copy_from_slice(replayed);
                "replay from another file"
            }
        };
        Some(format!("{edit} {span:?}"))
    }

    fn edit_directory(&self, files: &mut Files, name: &str, rng: &mut Rng) -> Option<String> {
        let copy = rng.choice(&self.copies)?;
        let edit = match rng.usize(..8) {
            0 => {
                files.remove(name);
                "delete the file"
            }
            1 => {
                let other = pick(files, rng)?;
                let displaced = files.insert(other, files[name].clone())?;
                files.insert(name.into(), displaced);
                "swap with another file"
            }
            2 => {
                let epoch = name.split('-').next()?;
                let kind = name.rsplit('.').next()?;
                let epoch = epoch.parse::<u64>().ok()? + rng.u64(..2);
                files.insert(format!("{epoch:06}-000999.{kind}"), files[name].clone());
                "duplicate under a newer name"
            }
            3 => {
                files.insert(name.into(), copy[&pick_alike(copy, name, rng)?].clone());
                "swap in an older or forked file"
            }
            4 => {
                files.extend(copy.clone());
                "lay an older or forked directory on top"
            }
            5 => {
                files.extend(copy.clone().into_iter().filter(|_| rng.bool()));
                "mix with an older or forked directory"
            }
            6 => {
                files.remove(name);
                *files = copy.clone().into_iter().chain(files.clone()).collect();
                "delete the file, and bring back deleted ones"
            }
            _ => {
                files.clone_from(copy);
                "put back an older or forked directory"
            }
        };
        Some(edit.into())
    }

    /// Chooses a part of a file to edit: a whole record or block, or else any run of bytes.
    fn span(&self, name: &str, bytes: &[u8], rng: &mut Rng) -> Option<Range<usize>> {
        let span = if rng.bool() {
            let start = rng.usize(..bytes.len());
            start..bytes.len().min(start + rng.usize(1..100))
        } else if name.ends_with(".sst") {
            rng.choice(self.blocks.get(name)?)?.clone()
        } else {
            rng.choice(records(bytes))?
        };
        (span.end <= bytes.len()).then_some(span)
    }
}

/// Where a log's frames are. Their lengths are in clear.
pub fn records(log: &[u8]) -> Vec<Range<usize>> {
    let frame = |start: usize| {
        // The top bit marks an attachment.
        let len = (u32::from_le_bytes(*log.get(start..)?.first_chunk()?) << 1 >> 1) as usize;
        Some(start..start + len + FRAME_OVERHEAD).filter(|frame| frame.end <= log.len())
    };
    std::iter::successors(frame(hashchain::HEADER_LEN), |last| frame(last.end)).collect()
}

/// Chooses any file. The kind is chosen first, or the many tables would crowd out the logs.
fn pick(files: &Files, rng: &mut Rng) -> Option<String> {
    let kind = [".manifest", ".wal", ".sst", ".sst"][rng.usize(..4)];
    pick_alike(files, kind, rng).or_else(|| rng.choice(files.keys()).cloned())
}

/// The file called `name`, or else one of its kind.
fn pick_alike(files: &Files, name: &str, rng: &mut Rng) -> Option<String> {
    if files.contains_key(name) {
        return Some(name.into());
    }
    let kind = name.rsplit('.').next()?;
    let alike: Vec<_> = files.keys().filter(|other| other.ends_with(kind)).collect();
    rng.choice(alike).cloned()
}
