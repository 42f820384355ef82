//! The calls that the engine makes, and what faults and lies do to each.

use std::io::{self, ErrorKind};

use lsm::storage::{AppendFile, ReadFile, Storage};

use super::{Disk, Fault, Lie, Platform, State};
use crate::has_marker;

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Read,
    Write,
    Remove,
}

struct Handle {
    disk: Disk,
    id: usize,
}

struct Lock(Disk);

impl State {
    /// Begins a call, and fails if an earlier fault still holds. The inner result is a fault that
    /// strikes this call, which the caller reports after doing some, all or none of its work.
    fn begin(&mut self, call: Call) -> io::Result<io::Result<()>> {
        let process = &mut self.process;
        match process.struck {
            Some(Fault::Crash) => return Err(error(Fault::Crash)),
            Some(Fault::Full) if call == Call::Write => return Err(error(Fault::Full)),
            _ => process.changes += u64::from(call != Call::Read),
        }
        let strikes = |fault| match fault {
            Fault::Crash | Fault::WriteError => call != Call::Read,
            Fault::ReadError => call == Call::Read,
            Fault::Full => call == Call::Write,
        };
        match process.planned {
            Some((fault, 0)) if strikes(fault) => {
                process.planned = None;
                process.struck = Some(fault);
                return Ok(Err(error(fault)));
            }
            Some((fault, calls)) if strikes(fault) => process.planned = Some((fault, calls - 1)),
            _ => {}
        }
        Ok(Ok(()))
    }

    fn takes_effect(&mut self, outcome: &io::Result<()>) -> bool {
        outcome.is_ok() || self.rng.bool()
    }

    fn tells(&mut self, lie: Lie, one_in: usize) -> bool {
        let tells = self.process.lie == Some(lie) && self.rng.usize(..one_in) == 0;
        self.process.lies_told += u64::from(tells);
        tells
    }

    fn switch_if_due(&mut self) {
        match self.process.switch.take() {
            Some((files, 0)) => {
                self.replace(files);
                self.process.lies_told += 1;
            }
            later => self.process.switch = later.map(|(files, reads)| (files, reads - 1)),
        }
    }
}

fn error(fault: Fault) -> io::Error {
    match fault {
        Fault::Full => ErrorKind::StorageFull.into(),
        _ => io::Error::other(format!("simulated {fault:?}")),
    }
}

impl Storage for Disk {
    fn lock(&self, shared: bool) -> io::Result<Box<dyn Send + Sync>> {
        let mut state = self.0.lock();
        let conflicts = state.process.locks.iter().any(|&other| !(shared && other));
        if conflicts && state.platform == Platform::Posix {
            return Err(ErrorKind::WouldBlock.into());
        }
        state.process.locks.push(shared);
        Ok(Box::new(Lock(self.clone())))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let mut state = self.0.lock();
        state.begin(Call::Read)??;
        let mut names: Vec<_> = state.names.keys().cloned().collect();
        state.rng.shuffle(&mut names);
        if state.tells(Lie::Listing, 1) {
            let rng = &mut state.rng;
            let kind = ["manifest", "wal", "sst"][rng.usize(..3)];
            match rng.usize(..4) {
                0 => names.truncate(names.len().saturating_sub(rng.usize(1..3))),
                1 => names.extend_from_within(..),
                2 => names.push(format!("{:06}-{:06}.{kind}", rng.u64(..20), rng.u64(..20))),
                _ => names.push(format!("{0}-{0}.{kind}", u64::MAX)),
            }
        }
        Ok(names)
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn AppendFile>> {
        assert!(!has_marker(name.as_bytes()), "a secret leaked into a file name");
        let mut state = self.0.lock();
        let outcome = state.begin(Call::Write)?;
        if state.names.contains_key(name) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        if !state.take_room_for_a_name() {
            return Err(error(Fault::Full));
        }
        let id = if state.takes_effect(&outcome) { state.add(name) } else { 0 };
        outcome?;
        Ok(Box::new(Handle { disk: self.clone(), id }))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadFile>> {
        let mut state = self.0.lock();
        state.begin(Call::Read)??;
        let id = *state.names.get(name).ok_or(ErrorKind::NotFound)?;
        Ok(Box::new(Handle { disk: self.clone(), id }))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.0.lock();
        let outcome = state.begin(Call::Remove)?;
        if state.takes_effect(&outcome) {
            state.names.remove(name).ok_or(ErrorKind::NotFound)?;
        }
        outcome
    }

    fn sync_names(&self) -> io::Result<()> {
        let mut state = self.0.lock();
        if state.platform == Platform::Gramine {
            return Ok(());
        }
        let outcome = state.begin(Call::Write)?;
        if state.takes_effect(&outcome) && !state.tells(Lie::Sync, 3) {
            state.durable_names = state.names.clone();
        }
        outcome
    }
}

impl AppendFile for Handle {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        assert!(!has_marker(bytes), "a secret leaked into a file");
        let mut state = self.disk.0.lock();
        let outcome = state.begin(Call::Write)?;
        let len = if state.takes_effect(&outcome) {
            bytes.len()
        } else {
            state.rng.usize(..=bytes.len())
        };
        let fits = state.take_room(len);
        state.inodes.entry(self.id).or_default().bytes.extend_from_slice(&bytes[..fits]);
        outcome.and(if fits < len { Err(error(Fault::Full)) } else { Ok(()) })
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.0.lock();
        let outcome = state.begin(Call::Write)?;
        state.process.syncs += 1;
        if state.tells(Lie::Sync, 3) {
            return outcome;
        }
        if state.takes_effect(&outcome) {
            state.inodes.entry(self.id).or_default().sync();
            if state.platform == Platform::Gramine {
                let own = state.names.iter().filter(|(_, id)| **id == self.id);
                state.durable_names.extend(own.map(|(name, id)| (name.clone(), *id)));
            }
        } else if state.process.struck != Some(Fault::Crash) {
            state.inodes.entry(self.id).or_default().fail_sync();
        }
        outcome
    }

    /// A failure loses what was to be written, and only this call reports it.
    fn begin_sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.0.lock();
        let outcome = state.begin(Call::Write)?;
        if outcome.is_err() && state.process.struck != Some(Fault::Crash) {
            state.inodes.entry(self.id).or_default().fail_sync();
        }
        outcome
    }
}

impl ReadFile for Handle {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let state = &mut *self.disk.0.lock();
        state.begin(Call::Read)??;
        state.switch_if_due();
        if state.process.lie == Some(Lie::Unread) {
            return Ok(buffer.len());
        }
        let start = usize::try_from(offset).unwrap_or(usize::MAX);
        let rest = state.inodes[&self.id].bytes.get(start..).unwrap_or_default();
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        if count > 0 {
            let read = (self.id, start..start + count);
            if state.process.lie == Some(Lie::SecondRead)
                && state.process.reads.contains(&read)
                && state.tells(Lie::SecondRead, 2)
            {
                buffer[state.rng.usize(..count)] ^= 1 << state.rng.u8(..8);
            }
            state.process.reads.push(read);
        }
        if state.tells(Lie::ReadCount, 12) {
            return Ok([0, count / 2, count + 1, usize::MAX][state.rng.usize(..4)]);
        }
        Ok(count)
    }

    fn sync(&self) -> io::Result<()> {
        AppendFile::sync(self)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.0.lock().process.locks.pop();
    }
}
