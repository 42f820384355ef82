//! From changes in the log to events for a client.

use std::ops::RangeInclusive;

use prost::Message;

use crate::Span;
use crate::error::Result;
use crate::history::{Change, Place, Reader, Version};
use crate::wire::{Event, WatchResponse, event::EventType};

/// A read of the log ends with the revision that takes it past either.
const MAX_KEPT_BYTES: usize = 128 << 10;
const MAX_READ_BYTES: usize = 4 << 20;
/// As in etcd: its largest request, and gRPC's overhead.
const FRAGMENT_BYTES: usize = 2 << 20;

/// Which events a watch is for.
#[derive(Clone)]
pub(super) struct Interest {
    pub span: Span,
    pub puts: bool,
    pub deletes: bool,
    /// Events after this revision come with the key's previous value.
    pub previous_after: Option<i64>,
}

impl Interest {
    fn wants(&self, key: &[u8], is_put: bool) -> bool {
        (if is_put { self.puts } else { self.deletes }) && self.span.contains(key)
    }

    pub fn select(&self, event: &Event) -> Option<Event> {
        let kv =
            event.kv.as_ref().filter(|kv| self.wants(&kv.key, event.r#type() == EventType::Put))?;
        let wants_previous = self.previous_after.is_some_and(|after| kv.mod_revision > after);
        let prev_kv = event.prev_kv.as_ref().filter(|_| wants_previous).cloned();
        Some(Event { r#type: event.r#type, kv: Some(kv.clone()), prev_kv })
    }
}

/// The events that any of `interests` is for, from the first of `revisions`, and the last one read.
pub(super) fn read(
    reader: Reader<'_>,
    revisions: RangeInclusive<i64>,
    interests: &[Interest],
    reserve: impl Fn(usize) -> Result<()>,
) -> Result<(Vec<Event>, i64)> {
    let (mut events, mut kept, mut read, mut last) = (Vec::new(), 0, 0, *revisions.start());
    for change in reader.changes_from(Place::start_of(last)) {
        let change = change?;
        let revision = change.version.place.revision;
        if revision > *revisions.end() {
            break;
        }
        if revision > last && (kept >= MAX_KEPT_BYTES || read >= MAX_READ_BYTES) {
            return Ok((events, revision - 1));
        }
        (last, read) = (revision, read + change.encoded_len());
        let mut interested = interests
            .iter()
            .filter(|it| it.wants(&change.key, change.version.is_live()))
            .peekable();
        if interested.peek().is_some() {
            let with_previous = interested.any(|it| it.previous_after.is_some());
            let event = event(reader, with_previous, change)?;
            kept += size_of::<Event>() + event.encoded_len();
            reserve(kept)?;
            events.push(event);
        }
    }
    Ok((events, *revisions.end()))
}

fn event(reader: Reader<'_>, with_previous: bool, change: Change) -> Result<Event> {
    let Change { key, version, mut previous, value } = change;
    previous = previous.filter(|_| with_previous && version.created != version.place.revision);
    // What the key held before the revision, which may have changed it twice.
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

/// Splits a reply between its events. All parts but the last say that more follows.
pub(super) fn fragments(mut reply: WatchResponse) -> Vec<WatchResponse> {
    let (events, mut parts, mut size) = (std::mem::take(&mut reply.events), Vec::new(), 0);
    for event in events {
        let len = event.encoded_len() + 16;
        if size > 0 && size + len >= FRAGMENT_BYTES {
            let events = std::mem::take(&mut reply.events);
            parts.push(WatchResponse { events, fragment: true, ..reply.clone() });
            size = 0;
        }
        size += len;
        reply.events.push(event);
    }
    parts.push(reply);
    parts
}
