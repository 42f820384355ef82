//! A scan within a transaction. It merges the stored entries with the transaction's own writes.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;

use super::shared::Shared;
use super::state::State;
use crate::Result;
use crate::key::{Direction, KeyRange, KeyspaceId, successor};
use crate::read::{Pin, Scan};

/// While the scan yields the transaction's own writes, it keeps the next stored value only up to
/// this size. A longer one is read again when its turn comes.
const MAX_KEPT_VALUE: usize = 4 << 10;

type Entry = (Vec<u8>, Vec<u8>);

/// The entries of a range within a transaction, from either end. It sees the transaction's writes
/// to keys that it has not yet passed. After an error it yields nothing more.
///
/// An item that is an error is one of the [transaction errors](crate#transaction-errors).
pub struct TransactionIter {
    shared: Shared,
    /// This is `Ok(None)` once the scan has ended.
    running: Result<Option<Box<Running>>>,
}

struct Running {
    pin: Arc<Pin>,
    range: KeyRange,
    /// The part of the range that neither end has reached yet.
    rest: KeyRange,
    front: End,
    back: End,
}

struct End {
    scan: Scan,
    /// The stored value of `scan.last_key`, until that key has been yielded or skipped.
    ahead: Option<Ahead>,
    is_exhausted: bool,
    slot: Option<usize>,
}

enum Ahead {
    Kept(Vec<u8>),
    Dropped,
}

impl TransactionIter {
    pub(crate) fn new(shared: Shared, pin: Result<Option<Arc<Pin>>>, range: KeyRange) -> Self {
        let end = |way| End { scan: Scan::new(way), ahead: None, is_exhausted: false, slot: None };
        let start = |pin| {
            let front = end(Direction::Forward);
            let back = end(Direction::Reverse);
            Box::new(Running { pin, rest: range.clone(), range, front, back })
        };
        Self { shared, running: pin.map(|pin| pin.map(start)) }
    }

    /// Like [`Iter::park`](crate::Iter::park). For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn park(&mut self) {
        if let Ok(Some(running)) = &mut self.running {
            running.front.scan.park();
            running.back.scan.park();
        }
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
                let value =
                    pin.reader().checked(|| end.scan.next(pin.reader(), range, pin.at()))?;
                end.ahead = value.map(Ahead::Kept);
                end.is_exhausted = end.ahead.is_none();
            }
            let stored = end.ahead.as_ref().map(|_| &*end.scan.last_key);
            let candidates =
                [stored.filter(|key| rest.contains(key)), state.writes.first(rest, direction)];
            let first = candidates.into_iter().flatten().min_by(|a, b| direction.compare(a, b));
            let Some(key) = first.map(<[u8]>::to_vec) else { break None };

            let stored = match end.ahead.take_if(|_| end.scan.last_key == key) {
                Some(Ahead::Kept(value)) => Some(value),
                Some(Ahead::Dropped) => pin.get(&key)?,
                None => None,
            };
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
        if matches!(&end.ahead, Some(Ahead::Kept(value)) if value.len() > MAX_KEPT_VALUE) {
            end.ahead = Some(Ahead::Dropped);
        }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Db, Options, RootKey, TransactionOptions};

    #[test]
    fn a_scan_keeps_no_large_value_while_it_yields_the_transactions_own_writes() {
        let dir = tempfile::tempdir().unwrap();
        let db = Db::create(&dir, &RootKey::from_bytes([7; 32]), Options::default()).unwrap();
        let large = vec![1; 1 << 20];
        db.put("b", &large).unwrap();
        let tx = db.begin(TransactionOptions::default()).unwrap();
        tx.put("a", "own").unwrap();

        let mut entries = tx.range(..);
        assert_eq!(entries.next().unwrap().unwrap().0, b"a");
        let running = entries.running.as_ref().unwrap().as_ref().unwrap();
        assert!(matches!(running.front.ahead, Some(Ahead::Dropped)));
        db.put("b", "later").unwrap();
        assert!(entries.next().unwrap().unwrap() == (b"b".to_vec(), large));
    }
}
