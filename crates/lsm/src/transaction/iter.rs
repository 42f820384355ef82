//! A scan within a transaction: what is stored, under what the transaction has written.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;

use super::handle::Shared;
use super::state::State;
use crate::Result;
use crate::key::{Direction, KeyRange, KeyspaceId, successor};
use crate::read::{Pin, Scan};

type Entry = (Vec<u8>, Vec<u8>);

/// The entries of a range within a transaction, from either end. It sees the transaction's writes
/// to keys that it has not yet passed. After an error it yields nothing more.
pub struct TransactionIter {
    shared: Shared,
    /// `Ok(None)` at the end.
    running: Result<Option<Box<Running>>>,
}

struct Running {
    pin: Arc<Pin>,
    range: KeyRange,
    /// What neither end has passed.
    rest: KeyRange,
    front: End,
    back: End,
}

struct End {
    scan: Scan,
    /// The value of the scan's last key, until that is passed.
    ahead: Option<Vec<u8>>,
    is_exhausted: bool,
    slot: Option<usize>,
}

impl TransactionIter {
    pub(super) fn new(shared: Shared, pin: Result<Option<Arc<Pin>>>, range: KeyRange) -> Self {
        let end = |way| End { scan: Scan::new(way), ahead: None, is_exhausted: false, slot: None };
        let start = |pin| {
            let (front, back) = (end(Direction::Forward), end(Direction::Reverse));
            Box::new(Running { pin, rest: range.clone(), range, front, back })
        };
        Self { shared, running: pin.map(|pin| pin.map(start)) }
    }

    fn step(&mut self, direction: Direction) -> Option<Result<Entry>> {
        let item = match &mut self.running {
            Ok(Some(running)) => self.shared.with(|state| running.step(state, direction)),
            Ok(None) => Ok(None),
            Err(error) => Err(error.clone()),
        };
        if !matches!(item, Ok(Some(_))) {
            self.running = Ok(None);
        }
        item.transpose()
    }
}

impl Running {
    fn step(&mut self, state: &mut State, direction: Direction) -> Result<Option<Entry>> {
        let Self { pin, range, rest, front, back } = self;
        let end = if direction == Direction::Forward { front } else { back };
        let entry = loop {
            if end.ahead.is_none() && !end.is_exhausted {
                end.ahead = pin.engine.read(|| end.scan.next(&pin.engine, range, pin.at))?;
                end.is_exhausted = end.ahead.is_none();
            }
            let stored = end.ahead.as_ref().map(|_| &*end.scan.last_key);
            let candidates =
                [stored.filter(|key| rest.contains(key)), state.writes.first(rest, direction)];
            let first = candidates.into_iter().flatten().min_by(|a, b| direction.compare(a, b));
            let Some(key) = first.map(<[u8]>::to_vec) else { break None };

            let stored = end.ahead.take_if(|_| end.scan.last_key == key);
            match direction {
                Direction::Forward => rest.start = successor(&key),
                Direction::Reverse => rest.end.clone_from(&key),
            }
            if let Some(value) =
                state.writes.get(&key).map_or(stored, |own| own.map(<[u8]>::to_vec))
            {
                break Some((key.get(KeyspaceId::LEN..).unwrap_or_default().to_vec(), value));
            }
        };
        let read = match direction {
            _ if entry.is_none() => range.clone(),
            Direction::Forward => KeyRange::new(&range.start, &rest.start),
            Direction::Reverse => KeyRange::new(&rest.end, &range.end),
        };
        state.note_scan(&mut end.slot, read).map(|()| entry)
    }
}

impl Iterator for TransactionIter {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        self.step(Direction::Forward)
    }
}

impl DoubleEndedIterator for TransactionIter {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.step(Direction::Reverse)
    }
}

impl FusedIterator for TransactionIter {}

impl fmt::Debug for TransactionIter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransactionIter").finish_non_exhaustive()
    }
}
