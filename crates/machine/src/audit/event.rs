//! Making events, which say what was done.

use sealstone_proto::v1::{AuditEvent, KeyRange, audit_event};

use crate::keys::{Keys, canonical};

/// Where an event must be small, it has at most this much of a key or a name.
const BRIEF_LEN: usize = 128;

/// The longest prefix that all of `keys` have, up to the length of a brief event's.
pub(super) fn brief_prefix(keys: Keys<'_>) -> Vec<u8> {
    let first = match keys {
        Keys::One(key) => key,
        Keys::Range(range) => &range.start,
        Keys::All => &[],
    };
    let mut prefixes = (0..=BRIEF_LEN).rev().filter_map(|len| first.get(..len));
    prefixes.find(|prefix| keys.are_within(prefix)).unwrap_or_default().into()
}

/// An event that is about no keyspace.
pub fn event(action: &str, detail: impl Into<String>) -> AuditEvent {
    AuditEvent { action: action.into(), detail: detail.into(), ..AuditEvent::default() }
}

/// An event that is about `keys`. An empty name means the default keyspace.
pub fn event_on(action: &str, keyspace: &str, keys: Keys<'_>) -> AuditEvent {
    let keys = match keys {
        // A request's bounds may be far longer than any key.
        _ if bytes_of(keys) > 2 * (lsm::MAX_KEY_LEN + 1) => {
            Some(audit_event::Keys::Prefix(brief_prefix(keys)))
        }
        Keys::One(key) => Some(audit_event::Keys::Key(key.into())),
        Keys::Range(range) if *range == KeyRange::prefix(&range.start) => {
            Some(audit_event::Keys::Prefix(range.start.clone()))
        }
        Keys::Range(range) => Some(audit_event::Keys::Range(range.clone())),
        Keys::All => None,
    };
    AuditEvent { keyspace: Some(canonical(keyspace).into()), keys, ..event(action, "") }
}

/// The same in a few hundred bytes. Long keys are named by a prefix.
pub(super) fn brief_event_on(keyspace: &str, keys: Keys<'_>) -> AuditEvent {
    match bytes_of(keys) <= BRIEF_LEN {
        true => event_on("", &brief(keyspace), keys),
        false => event_on("", &brief(keyspace), Keys::Range(&KeyRange::prefix(brief_prefix(keys)))),
    }
}

fn bytes_of(keys: Keys<'_>) -> usize {
    match keys {
        Keys::One(key) => key.len(),
        Keys::Range(range) => range.start.len() + range.end().len(),
        Keys::All => 0,
    }
}

/// The start of a name that a client has chosen.
pub(super) fn brief(name: &str) -> String {
    let fits = |(at, letter): &(usize, char)| at + letter.len_utf8() <= BRIEF_LEN;
    name.char_indices().take_while(fits).map(|(_, letter)| letter).collect()
}
