//! All that a store holds, for comparing one replica with another.

use std::collections::BTreeSet;

use lsm::Keyspace;
use machine::Machine;

/// The keyspace, key and value of every entry, with the engine's own records and the group's.
pub fn contents(machine: &Machine) -> BTreeSet<(String, Vec<u8>, Vec<u8>)> {
    let db = machine.db();
    let named = db.keyspaces().unwrap().into_iter().map(|name| db.keyspace(&name).unwrap());
    let entries = |keyspace: Keyspace| {
        let entries = keyspace.iter().map(Result::unwrap);
        entries.map(move |(key, value)| (keyspace.name().to_owned(), key, value))
    };
    named.chain([db.system_keyspace()]).flat_map(entries).collect()
}
