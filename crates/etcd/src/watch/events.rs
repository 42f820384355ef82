//! From changes in the log to events for a client.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use backend::Intervals;
use machine::Result;
use machine::etcd::{Change, Place, Reader, Span, Version};
use prost::Message;
use rpc::Share;
use tonic::Code;

use crate::wire::{Event, event::EventType};

/// A read of the log may end with the revision that takes it past either of these limits.
const MAX_KEPT_BYTES: usize = 128 << 10;
const MAX_READ_BYTES: usize = 4 << 20;
/// Each read costs some work for each of its watches, so with each both limits rise by this much.
const BYTES_PER_WATCH: usize = 1 << 10;
/// The size of a fragment is etcd's: its largest request, and gRPC's overhead.
pub(super) const FRAGMENT_BYTES: usize = 2 << 20;

/// Which events a watch is for.
pub(super) struct Interest {
    pub span: Arc<Span>,
    pub puts: bool,
    pub deletes: bool,
    /// Events after this revision come with the key's previous value.
    pub previous_after: Option<i64>,
}

impl Interest {
    fn wants(&self, key: &[u8], is_put: bool) -> bool {
        (if is_put { self.puts } else { self.deletes }) && self.span.contains(key)
    }

    fn wants_change(&self, change: &Change) -> bool {
        self.wants(&change.key, change.version.is_live())
    }

    /// The event as this watch gets it, if it does. An owned event is not copied.
    fn select(&self, event: Cow<'_, Event>, from: i64) -> Option<Event> {
        let is_put = event.r#type() == EventType::Put;
        let kv = event
            .kv
            .as_ref()
            .filter(|kv| kv.mod_revision >= from && self.wants(&kv.key, is_put))?;
        let wants_previous = self.previous_after.is_some_and(|after| kv.mod_revision > after);
        let mut event = event.into_owned();
        event.prev_kv.take_if(|_| !wants_previous);
        Some(event)
    }
}

/// Events that were read together.
pub(super) struct Piece {
    pub events: Vec<Event>,
    /// The events' numbers, in the order of their keys.
    by_key: Vec<usize>,
    /// The memory that they take.
    pub bytes: usize,
    /// The first place that was not read. It lies within a revision only if that one is too large.
    pub next: Place,
}

impl Piece {
    /// Copies the events that one of several watches gets from the revision `from` on.
    pub fn select(&self, interest: &Interest, from: i64) -> Vec<Event> {
        let key = |number: &usize| key_of(&self.events, *number);
        let first = self.by_key.partition_point(|it| *key(it) < *interest.span.start);
        let later = self.by_key.iter().skip(first);
        let mut numbers = Vec::from_iter(later.take_while(|it| interest.span.contains(key(it))));
        numbers.sort_unstable();
        let events = numbers.into_iter().filter_map(|number| self.events.get(*number));
        events.filter_map(|event| interest.select(Cow::Borrowed(event), from)).collect()
    }

    /// Does the same without a copy, and leaves no events.
    pub fn take(&mut self, interest: &Interest, from: i64) -> Vec<Event> {
        let events = std::mem::take(&mut self.events).into_iter();
        events.filter_map(|event| interest.select(Cow::Owned(event), from)).collect()
    }
}

fn key_of(events: &[Event], number: usize) -> &[u8] {
    events.get(number).and_then(|event| event.kv.as_ref()).map_or(&[], |kv| &kv.key)
}

/// Finds the interests, and their numbers, by a key.
fn index(interests: &[Arc<Interest>]) -> Intervals<(usize, &Interest)> {
    let mut index = Intervals::default();
    for (number, interest) in interests.iter().enumerate() {
        index.insert(interest.span.clone(), number as u64, (number, &**interest));
    }
    index
}

pub(super) enum Read {
    Piece(Piece),
    /// There was no memory for a reply of this size.
    NeedsRoom(usize),
}

/// What a read of the log is for.
#[derive(Clone)]
pub(super) struct Query {
    pub places: Range<Place>,
    pub interests: Arc<[Arc<Interest>]>,
    /// The first revision that each interest wants. One that is not listed wants all.
    pub starts: Arc<[i64]>,
    /// The most memory that the events may take.
    pub most: usize,
    /// Whether the read may also end once it has done a fair amount of work.
    pub may_end_early: bool,
}

impl Query {
    /// For all events of one watch in `places`.
    pub fn all(places: Range<Place>, interest: &Arc<Interest>) -> Self {
        let (interests, starts) = ([interest.clone()].into(), Arc::default());
        Self { places, interests, starts, most: usize::MAX, may_end_early: false }
    }
}

/// The first events that any of the query's interests is for. They are of whole revisions, unless
/// the first takes more than the query's most.
pub(super) fn read(reader: Reader<'_>, query: &Query, share: &Share) -> Result<Read> {
    let &Query { ref places, ref interests, ref starts, most, may_end_early } = query;
    let mut piece = Piece { events: Vec::new(), by_key: Vec::new(), bytes: 0, next: places.end };
    let (index, more) = (index(interests), BYTES_PER_WATCH * interests.len());
    let mut read = 0;
    let mut revision = places.start.revision;
    let mut of_earlier_revisions = 0;
    for change in reader.changes_from(places.start) {
        let change = change?;
        let place = change.version.place;
        if place >= places.end {
            break;
        }
        if place.revision > revision {
            revision = place.revision;
            of_earlier_revisions = piece.events.len();
            let has_done_enough =
                piece.bytes >= MAX_KEPT_BYTES + more || read >= MAX_READ_BYTES + more;
            if may_end_early && has_done_enough {
                piece.next = Place::start_of(revision);
                break;
            }
        }
        read += change.encoded_len();
        let mut is_wanted = false;
        let with_previous = index.any(&change.key, &mut |(number, interest)| {
            let has_begun = starts.get(*number).is_none_or(|&start| start <= revision);
            let wants = has_begun && interest.wants_change(&change);
            is_wanted |= wants;
            wants && interest.previous_after.is_some()
        });
        if !is_wanted {
            continue;
        }
        let event = event(reader, with_previous, change)?;
        let bytes = piece.bytes + size(&event);
        let is_full = bytes > most && !piece.events.is_empty();
        let has_room = !is_full
            && match share.reserve_reply(bytes) {
                Err(refusal) if refusal.code() == Code::ResourceExhausted => false,
                reserved => reserved.map(|()| true)?,
            };
        if has_room {
            piece.events.push(event);
            piece.bytes = bytes;
            continue;
        }
        if revision > places.start.revision {
            piece.events.truncate(of_earlier_revisions);
            piece.next = Place::start_of(revision);
        } else if is_full {
            piece.next = place;
        } else {
            return Ok(Read::NeedsRoom(bytes));
        }
        break;
    }
    if interests.len() > 1 {
        piece.by_key.extend(0..piece.events.len());
        piece.by_key.sort_unstable_by_key(|number| key_of(&piece.events, *number));
    }
    Ok(Read::Piece(piece))
}

/// Where in one revision the events of a watch are, and the memory that they take.
#[derive(Clone)]
pub(super) struct Extent {
    pub places: Range<Place>,
    pub bytes: usize,
}

/// Finds the extent of each of `interests` that has events in `revision`, and keeps no event.
pub(super) fn measure(
    reader: Reader<'_>,
    revision: i64,
    interests: &[Arc<Interest>],
) -> Result<Vec<Option<Extent>>> {
    let mut extents = vec![None::<Extent>; interests.len()];
    let index = index(interests);
    for change in reader.changes_from(Place::start_of(revision)) {
        let change = change?;
        let place = change.version.place;
        if place.revision > revision {
            break;
        }
        let mut interested = Vec::new();
        index.any(&change.key, &mut |found| {
            interested.extend(Some(*found).filter(|(_, it)| it.wants_change(&change)));
            false
        });
        let with_previous = interested.iter().any(|(_, it)| it.previous_after.is_some());
        let mut event = event(reader, with_previous, change)?;
        let whole = size(&event);
        event.prev_kv = None;
        for (number, interest) in interested {
            let Some(extent) = extents.get_mut(number) else { continue };
            let extent = extent.get_or_insert(Extent { places: place..place, bytes: 0 });
            extent.places.end = place.next();
            extent.bytes += if interest.previous_after.is_some() { whole } else { size(&event) };
        }
    }
    Ok(extents)
}

fn size(event: &Event) -> usize {
    size_of::<Event>() + event.encoded_len()
}

fn event(reader: Reader<'_>, with_previous: bool, change: Change) -> Result<Event> {
    let Change { key, version, mut previous, value } = change;
    previous = previous.filter(|_| with_previous && version.created != version.place.revision);
    // One revision may change a key twice. The previous value is the one from before the revision.
    while let Some(Version { place, .. }) =
        previous.filter(|it| it.place.revision == version.place.revision)
    {
        previous = reader.find_change(place)?.and_then(|change| change.previous);
    }
    let before = previous
        .filter(Version::is_live)
        .map(|it| reader.find_change(it.place))
        .transpose()?
        .flatten();
    Ok(Event {
        r#type: if version.is_live() { EventType::Put } else { EventType::Delete }.into(),
        kv: Some(version.with(key, value)),
        prev_kv: before.map(|before| before.version.with(before.key, before.value)),
    })
}
