//! Iterating over a range of keys, from either end.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;

use crate::key::{Direction, KeyRange, KeyspaceId};
use crate::read::{Pin, Scan};
use crate::{Error, Result};

/// The keys and values of a range, in key order, as they were when the iterator was made.
///
/// Use [`rev`](Iterator::rev) for the reverse order. After an error it yields nothing more, so
/// only an end without an error means that the range has been read whole.
///
/// An item that is an error is one of the [read errors](crate#read-errors).
///
/// # Examples
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let key = lsm::RootKey::from_bytes([7; 32]);
/// # let db = lsm::Db::create(&dir, &key, lsm::Options::default())?;
/// for key in ["a", "b", "c"] {
///     db.put(key, "value")?;
/// }
///
/// let mut keys = Vec::new();
/// for entry in db.range("a".."c").rev() {
///     let (key, _value) = entry?;
///     keys.push(key);
/// }
/// assert_eq!(keys, [b"b", b"a"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Iter(State);

enum State {
    Running(Box<Running>),
    Failed(Error),
    Ended,
}

struct Running {
    pin: Arc<Pin>,
    range: KeyRange,
    front: Scan,
    back: Scan,
    reads_values: bool,
}

impl Iter {
    pub(super) fn new(pin: Result<Arc<Pin>>, range: KeyRange) -> Self {
        let front = Scan::new(Direction::Forward);
        let back = Scan::new(Direction::Reverse);
        Self(pin.map_or_else(State::Failed, |pin| {
            State::Running(Box::new(Running { pin, range, front, back, reads_values: true }))
        }))
    }

    /// Yields only the keys, and opens no value. Values that are
    /// [kept apart](crate::Options::separate_values) are not even read.
    pub fn keys(mut self) -> Keys {
        if let State::Running(running) = &mut self.0 {
            running.reads_values = false;
        }
        Keys(self)
    }

    /// Gives back what the iterator holds of the memory budget, until its next step. For the
    /// server; no part of the stable API.
    #[doc(hidden)]
    pub fn park(&mut self) {
        if let State::Running(running) = &mut self.0 {
            running.front.park();
            running.back.park();
        }
    }

    fn step(&mut self, direction: Direction) -> Option<<Self as Iterator>::Item> {
        let item = match &mut self.0 {
            State::Running(running) => running.step(direction).transpose(),
            State::Failed(error) => Some(Err(error.clone())),
            State::Ended => None,
        };
        if !matches!(item, Some(Ok(_))) {
            self.0 = State::Ended;
        }
        item
    }
}

impl Running {
    fn step(&mut self, direction: Direction) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let (scan, other) = match direction {
            Direction::Forward => (&mut self.front, &self.back),
            Direction::Reverse => (&mut self.back, &self.front),
        };
        let reader = self.pin.reader();
        let (range, at) = (&self.range, self.pin.at());
        let value = reader.checked(|| match self.reads_values {
            true => scan.next(reader, range, at),
            false => Ok(scan.next_key(reader, range, at)?.then(Vec::new)),
        })?;
        let met = !other.last_key.is_empty()
            && direction.compare(&scan.last_key, &other.last_key).is_ge();
        let key = scan.last_key.get(KeyspaceId::LEN..).unwrap_or_default();
        Ok(value.filter(|_| !met).map(|value| (key.to_vec(), value)))
    }
}

impl Iterator for Iter {
    type Item = Result<(Vec<u8>, Vec<u8>)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.step(Direction::Forward)
    }
}

impl DoubleEndedIterator for Iter {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.step(Direction::Reverse)
    }
}

impl FusedIterator for Iter {}

impl fmt::Debug for Iter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iter").finish_non_exhaustive()
    }
}

/// The keys of a range, from [`Iter::keys`]. It behaves as that [`Iter`] does.
#[derive(Debug)]
pub struct Keys(Iter);

impl Iterator for Keys {
    type Item = Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().map(|entry| entry.map(|(key, _)| key))
    }
}

impl DoubleEndedIterator for Keys {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.0.next_back().map(|entry| entry.map(|(key, _)| key))
    }
}

impl FusedIterator for Keys {}
