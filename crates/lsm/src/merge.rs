//! Merging cursors into one order: by key in the scan's direction, then newest first.

use crate::Result;
use crate::cursor::Cursor;
use crate::key::{Direction, Sequence, Stamp};
use crate::pointer::{Pointer, Value};

pub(crate) struct Merge {
    /// The cursors are sorted so that the last holds the next entry. One large level supplies most
    /// entries, so after a step one comparison usually shows that the same cursor is still next.
    cursors: Vec<Box<dyn Cursor>>,
    direction: Direction,
}

impl Merge {
    pub(crate) fn new(direction: Direction) -> Self {
        Self { cursors: Vec::with_capacity(8), direction }
    }

    pub(crate) fn add(&mut self, cursor: impl Cursor + 'static) {
        self.insert(Box::new(cursor));
    }

    fn insert(&mut self, cursor: Box<dyn Cursor>) {
        let Some((key, stamp)) = cursor.head() else { return };
        let comes_later = |other: &dyn Cursor| {
            other.head().is_none_or(|(other_key, other_stamp)| {
                self.direction.compare(key, other_key).then(other_stamp.cmp(&stamp)).is_lt()
            })
        };
        let place = match self.cursors.last() {
            Some(next) if !comes_later(&**next) => {
                self.cursors.partition_point(|other| comes_later(&**other))
            }
            _ => self.cursors.len(),
        };
        self.cursors.insert(place, cursor);
    }
}

impl Cursor for Merge {
    #[inline]
    fn head(&self) -> Option<(&[u8], Stamp)> {
        self.cursors.last()?.head()
    }

    #[inline]
    fn value(&mut self) -> Result<Value<&[u8]>> {
        self.cursors.last_mut().map_or(Ok(Value::NONE), |cursor| cursor.value())
    }

    fn look_ahead(&mut self, visit: &mut dyn FnMut(Sequence, Pointer) -> Result<()>) -> Result<()> {
        self.cursors.last_mut().map_or(Ok(()), |cursor| cursor.look_ahead(visit))
    }

    fn advance(&mut self) -> Result<()> {
        if let Some(mut cursor) = self.cursors.pop() {
            cursor.advance()?;
            self.insert(cursor);
        }
        Ok(())
    }
}
