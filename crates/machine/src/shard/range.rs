//! The keys that a shard holds.

use std::cmp::Ordering::{Equal, Greater, Less};

use prost::Message;

use super::span::Span;
use crate::keys::canonical;

/// Names a shard, and its replicated group.
pub type ShardId = u64;

/// A point in the order of all keys, which is by keyspace and then by key. The default comes first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Message)]
#[prost(skip_debug)]
pub struct Place {
    /// The keyspace's name.
    #[prost(string, tag = 1)]
    pub keyspace: String,
    /// A key of that keyspace.
    #[prost(bytes, tag = 2)]
    pub key: Vec<u8>,
}

impl Place {
    /// The place of `key`. An empty name means the default keyspace.
    pub fn new(keyspace: &str, key: &[u8]) -> Self {
        Self { keyspace: canonical(keyspace).into(), key: key.into() }
    }
}

/// The keys from `start` up to, but without, `end`. The default has all keys.
///
/// A split leaves the lower keys where they are, so a shard's start never changes.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Range {
    /// The first key.
    #[prost(message, required, tag = 1)]
    pub start: Place,
    /// The last shard has none.
    #[prost(message, optional, tag = 2)]
    pub end: Option<Place>,
    /// The shard that starts at `end`.
    #[prost(uint64, optional, tag = 3)]
    pub next: Option<ShardId>,
    /// The position of the command that last changed the range, or 0.
    #[prost(uint64, tag = 4)]
    pub version: u64,
}

impl Range {
    /// Whether it has no key, as the first group's has once the cluster has been split.
    pub fn is_empty(&self) -> bool {
        self.end.as_ref().is_some_and(|end| *end <= self.start)
    }

    /// Whether `place` is within it.
    pub fn contains(&self, place: &Place) -> bool {
        self.start <= *place && self.end.as_ref().is_none_or(|end| place < end)
    }

    /// The keys of `span` that are within this, if there are any.
    pub fn clip(&self, span: &Span) -> Option<Span> {
        let start = match span.keyspace.cmp(&self.start.keyspace) {
            Less => return None,
            Equal => (&span.start).max(&self.start.key),
            Greater => &span.start,
        };
        let limit = match self.end.as_ref().map(|end| (span.keyspace.cmp(&end.keyspace), end)) {
            Some((Greater, _)) => return None,
            Some((Equal, end)) => Some(&end.key),
            _ => None,
        };
        let end = span.end.iter().chain(limit).min();
        end.is_none_or(|end| start < end).then(|| Span {
            keyspace: span.keyspace.clone(),
            start: start.clone(),
            end: end.cloned(),
            is_exclusive: span.is_exclusive,
        })
    }

    /// The keys of a keyspace that come before this, and those that come after it.
    pub fn outside(&self, keyspace: &str) -> impl Iterator<Item = Span> + use<> {
        let before = Self { end: Some(self.start.clone()), ..Self::default() };
        let after = self.end.clone().map(|start| Self { start, ..Self::default() });
        let all = Span::all(keyspace);
        [Some(before), after].into_iter().flatten().filter_map(move |range| range.clip(&all))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_of_a_span_is_within_a_range_or_outside_it() {
        let keys = [&b""[..], b"a", b"a\0", b"b"];
        let places: Vec<_> =
            ["a", "b", "c"].iter().flat_map(|name| keys.map(|key| Place::new(name, key))).collect();
        let has = |span: &Span, at: &Place| span.overlaps(&Span::key(&at.keyspace, &at.key));
        for (first, start) in places.iter().enumerate() {
            for end in places[first..].iter().cloned().map(Some).chain([None]) {
                let range = Range { start: start.clone(), end, ..Range::default() };
                for at in &places {
                    let all = Span::all(&at.keyspace);
                    assert_eq!(range.clip(&all).is_some_and(|it| has(&it, at)), range.contains(at));
                    assert_ne!(
                        range.outside(&at.keyspace).any(|it| has(&it, at)),
                        range.contains(at)
                    );
                    let one = Span::key(&at.keyspace, &at.key);
                    assert!(range.clip(&one) == range.contains(at).then_some(one));
                }
            }
        }
    }
}
