//! Keeping refusals, which anyone with a certificate can cause, from filling the disk.
//!
//! Every refusal is counted for its client. One that gets no entry of its own is included in the count
//! of that client's next entry. A client always gets an entry when its total has doubled, so not even a
//! full trail hides a flood. A trim starts all counts afresh.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use lsm::{Batch, Committer, Keyspace, Position};
use prost::Message;

use super::records::{Record, TALLIES, decode};
use super::trail::Trail;
use crate::error::Result;

/// A client's first refusals each get an entry. After that it gets one a minute, up to its limit.
const FIRST_ENTRIES: u64 = 1_000;
const INTERVAL_MICROS: u64 = 60_000_000;
const MAX_ENTRIES_EACH: u64 = 10_000;
/// Past this many entries for all clients together, those who are new share one count.
const MAX_ENTRIES: u64 = 100_000;
/// The names of the two tallies that are no client's. A client's id has only hexadecimal digits.
const TOTAL: &str = "total";
const OTHERS: &str = "others";

#[derive(Clone, Copy, Message)]
struct Tally {
    #[prost(uint64, tag = 1)]
    refusals: u64,
    #[prost(uint64, tag = 2)]
    entries: u64,
    /// The refusals since its last entry, and that entry's time.
    #[prost(uint64, tag = 3)]
    unlisted: u64,
    #[prost(uint64, tag = 4)]
    listed_at: u64,
}

impl Tally {
    /// Counts refusals. If they get an entry, it returns how many that stands for.
    fn count(&mut self, count: u64, time: u64, has_room: bool) -> Option<u64> {
        let before = self.refusals;
        self.refusals = before.saturating_add(count);
        self.unlisted = self.unlisted.saturating_add(count);
        let is_due =
            self.entries < FIRST_ENTRIES || time.abs_diff(self.listed_at) >= INTERVAL_MICROS;
        let has_doubled = self.refusals.checked_ilog2() > before.checked_ilog2();
        (has_doubled || (has_room && is_due && self.entries < MAX_ENTRIES_EACH)).then(|| {
            (self.entries, self.listed_at) = (self.entries + 1, time);
            std::mem::take(&mut self.unlisted)
        })
    }
}

/// Commits the counts, and the entries that are due. Each of `refusals` has one event.
pub(crate) fn record_refusals(
    trail: &Trail,
    committer: &Committer<'_>,
    refusals: Vec<Record>,
) -> Result<Position> {
    let _changing = trail.lock();
    let system = trail.db.system_keyspace();
    let mut total = read(&system, TOTAL)?.unwrap_or_default();
    let (mut tallies, mut listed) = (BTreeMap::new(), Vec::new());
    for Record { origin, mut events } in refusals {
        let Some(mut event) = events.pop() else { continue };
        let (client, has_room) = (&origin.actor.client, total.entries < MAX_ENTRIES);
        let has_own = has_room || tallies.contains_key(client) || read(&system, client)?.is_some();
        let tally = match tallies.entry(if has_own { client.clone() } else { OTHERS.into() }) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let stored = read(&system, new.key())?;
                new.insert(stored.unwrap_or_default())
            }
        };
        if let Some(count) = tally.count(event.count.max(1), origin.time_micros, has_room) {
            total.entries += 1;
            event.count = if count > 1 { count } else { 0 };
            listed.push(Record { origin, events: vec![event] });
        }
    }
    // A replica that refused this for lack of space would hold up the deletes that follow.
    let mut batch = Batch::new();
    batch.use_reserve();
    for (name, tally) in tallies.into_iter().chain([(TOTAL.into(), total)]) {
        batch.put_in(&system, key_of(&name), tally.encode_to_vec());
    }
    Ok(committer.with_appendix(&|| trail.appendix(&listed)).write(batch)?)
}

fn key_of(name: &str) -> Vec<u8> {
    [TALLIES, name.as_bytes()].concat()
}

fn read(system: &Keyspace, name: &str) -> Result<Option<Tally>> {
    system.get(key_of(name))?.map(|value| decode(&value)).transpose()
}
