//! Reading a trail.

use std::collections::HashMap;
use std::ops::Bound::{Excluded, Included};

use lsm::Db;
use prost::Message;
use sealstone_proto::v1::{
    Actor, AuditEntry, AuditEvent, AuditFilter, ListAuditResponse, audit_event,
};

use super::records::{Origin, Record, decode, id_of, key_of};
use crate::error::Result;

/// A page ends with the record that takes its entries, or all that has been read for it, past these.
const PAGE_BYTES: usize = 128 << 10;
const READ_BYTES: usize = 4 << 20;

/// Some entries of one store's trail.
#[derive(Clone, Message)]
#[prost(skip_debug)]
pub struct Page {
    /// They are in the order of their ids, and name no shard.
    #[prost(message, repeated, tag = 1)]
    pub entries: Vec<AuditEntry>,
    /// The id that the next page comes after.
    #[prost(uint64, tag = 2)]
    pub reached: u64,
    /// Whether the trail ends there for now.
    #[prost(bool, tag = 3)]
    pub is_last: bool,
}

/// The first entries that fit `filter`, of those whose ids come `after` this one.
pub(crate) fn read_page(db: &Db, filter: &AuditFilter, after: u64) -> Result<Page> {
    // No id is below its entry's time.
    let reached = after.max(filter.since_micros.unwrap_or(0).saturating_sub(1));
    let mut page = Page { entries: Vec::new(), reached, is_last: true };
    let (mut read, mut kept) = (0, 0);
    for stored in
        db.system_keyspace().range((Excluded(key_of(reached)), Included(key_of(u64::MAX))))
    {
        if read >= READ_BYTES || kept >= PAGE_BYTES {
            return Ok(Page { is_last: false, ..page });
        }
        let (key, value) = stored?;
        let Record { origin, events } = decode(&value)?;
        (page.reached, read) = (id_of(&key), read + value.len());
        for event in events.into_iter().filter(|it| fits(filter, &origin, it)) {
            let (actor, event) = (Some(origin.actor.clone()), Some(event));
            let time_micros = origin.time_micros;
            let entry = AuditEntry { id: page.reached, shard: 0, time_micros, actor, event };
            kept += size_of_val(&entry) + entry.encoded_len();
            page.entries.push(entry);
        }
    }
    Ok(page)
}

/// Joins one page of each shard, which were read after `cursor`, in the order of their ids. It keeps
/// only the entries that no later page can come before.
pub fn merge(pages: Vec<(u64, Page)>, mut cursor: HashMap<u64, u64>) -> ListAuditResponse {
    let unfinished = pages.iter().filter(|(_, page)| !page.is_last);
    let horizon = unfinished.map(|(_, page)| page.reached).min();
    let within = |id: u64| horizon.map_or(id, |horizon| horizon.min(id));
    let mut entries = Vec::new();
    for (shard, page) in pages {
        let reached = cursor.entry(shard).or_default();
        *reached = within(page.reached).max(*reached);
        let kept = page.entries.into_iter().filter(|entry| within(entry.id) == entry.id);
        entries.extend(kept.map(|entry| AuditEntry { shard, ..entry }));
    }
    entries.sort_by_key(|entry| (entry.id, entry.shard));
    ListAuditResponse { entries, cursor, last: horizon.is_none(), heartbeat: None }
}

fn fits(filter: &AuditFilter, origin: &Origin, event: &AuditEvent) -> bool {
    let Origin { time_micros, actor: Actor { client, name, user, .. } } = origin;
    let meets = |prefix: &Vec<u8>| match &event.keys {
        Some(audit_event::Keys::Key(key)) => key.starts_with(prefix),
        Some(audit_event::Keys::Prefix(own)) => own.starts_with(prefix) || prefix.starts_with(own),
        Some(audit_event::Keys::Range(range)) => range.meets(prefix),
        None => event.keyspace.is_some(),
    };
    filter.client.as_ref().is_none_or(|it| [client, name, user].contains(&it))
        && filter.action.as_ref().is_none_or(|it| *it == event.action)
        && (filter.keyspace.is_none() || filter.keyspace == event.keyspace)
        && filter.prefix.as_ref().is_none_or(meets)
        && filter.result.is_none_or(|it| it == event.result)
        && filter.since_micros.is_none_or(|since| *time_micros >= since)
        && filter.until_micros.is_none_or(|until| *time_micros < until)
}
