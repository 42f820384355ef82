//! A second writer of the formats in `docs/formats.md`. It has the keys, so what it writes passes
//! authentication and reaches the parsers behind, whatever it says.

pub mod table;

use authcrypto::{Secret, Suite};

use crate::disk::Disk;
use crate::store::root_key;

pub fn varint(mut value: u64) -> Vec<u8> {
    let mut out = Vec::new();
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
    out
}

pub fn number(value: usize) -> Vec<u8> {
    varint(value as u64)
}

pub fn string(bytes: &[u8]) -> Vec<u8> {
    [&number(bytes.len()), bytes].concat()
}

/// The prefix of the default keyspace.
pub const KEYSPACE: [u8; 4] = [0, 0, 0, 1];

pub fn tree_key(user_key: &[u8]) -> Vec<u8> {
    [&KEYSPACE, user_key].concat()
}

pub fn write_log(disk: &Disk, name: &str, parent: &Secret, records: &[Vec<u8>]) {
    let file = Box::new(disk.write(name, &[]));
    let mut writer = hashchain::Writer::create(file, parent, name).unwrap();
    records.iter().for_each(|record| writer.append(record).unwrap());
}

/// Writes the MANIFEST of a store in its first epoch, which holds what `changes` add.
pub fn write_manifest(disk: &Disk, suite: Suite, changes: &[u8]) {
    let store = [1; 16];
    let compression = 0;
    let filter_seed = 0;
    let identity = [&store[..], &[suite.id(), compression, filter_seed, 1], &[2; 32]].concat();
    let lineage = [&[1][..], &[3; 16], &[0, 0, 0]].concat();
    let register = vec![0];
    let state = [&identity, &lineage, &register, changes].concat();
    write_log(disk, "000001-000002.manifest", root_key().secret(), &[state]);
}

/// Writes a store whose one open log holds `records`.
pub fn write_wal_store(disk: &Disk, records: &[Vec<u8>]) {
    let key = Secret::from_bytes([4; 32]);
    write_log(disk, "000001-000001.wal", &key, records);
    write_manifest(disk, Suite::Fast, &[&[3, 1, 1][..], key.expose()].concat());
}
