//! What the clients store. Each key holds a list of ids, and a write appends its own.

use machine::command::{Action, Command, CompareAndSwap, Write};
use machine::{Machine, Principal};
use sealstone_proto::etcd::PutRequest;
use sealstone_proto::v1::{Entry, Operation, operation::Change};
use simulator::{Lists, MARKER};

/// The lists are few, so that writes meet.
pub const LISTS: u8 = 4;

pub fn key(list: u8) -> Vec<u8> {
    format!("{MARKER}-{list}").into_bytes()
}

pub fn encode(list: &[u32]) -> Option<Vec<u8>> {
    let ids = list.iter().flat_map(|id| id.to_be_bytes());
    (!list.is_empty()).then(|| MARKER.bytes().chain(ids).collect())
}

pub fn decode(value: Option<Vec<u8>>) -> Vec<u32> {
    let ids = value.as_ref().map_or(&[][..], |value| &value[MARKER.len()..]);
    ids.as_chunks().0.iter().map(|id| u32::from_be_bytes(*id)).collect()
}

pub fn command(action: Action) -> Command {
    Command::new(Principal::Owner, action)
}

/// Appends `id` to a list, if that is still as it was `seen`.
pub fn append(list: u8, seen: &[u32], id: u32) -> Command {
    let (expected, value) = (encode(seen), encode(&[seen, &[id]].concat()));
    let swap = CompareAndSwap { keyspace: String::new(), key: key(list), expected, value };
    command(Action::CompareAndSwap(swap))
}

/// Writes `count` keys beside the lists, in this `keyspace`.
pub fn fill(keyspace: &str, id: u32, count: usize) -> Command {
    let put = |at| {
        let entry = Entry { key: format!("{MARKER}/{id}/{at}").into(), value: MARKER.into() };
        Operation { keyspace: String::new(), change: Some(Change::Put(entry)) }
    };
    let operations = (0..count).map(put).collect();
    command(Action::Write(Write { keyspace: keyspace.into(), operations, request_id: None }))
}

/// Puts a key of its own through etcd's API, which counts how often that is done.
pub fn count(id: u32) -> Command {
    let put = PutRequest { key: counter_key(id), value: MARKER.into(), ..PutRequest::default() };
    command(Action::Etcd(machine::etcd::Action::Put(put).into()))
}

/// How often the command of [`count`] has been applied.
pub fn times_counted(machine: &Machine, id: u32) -> i64 {
    let history = machine.history().unwrap();
    let span = machine::etcd::Span::key(&counter_key(id));
    let mut versions = history.reader().versions(&span, history.state.revision);
    versions.next().map_or(0, |version| version.unwrap().1.count)
}

/// All lists, at one moment.
pub fn read_lists(machine: &Machine) -> lsm::Result<Lists> {
    let snapshot = machine.db().snapshot();
    (0..LISTS).map(|list| Ok((list, decode(snapshot.get(key(list))?)))).collect()
}

fn counter_key(id: u32) -> Vec<u8> {
    format!("{MARKER}-{id}").into_bytes()
}
