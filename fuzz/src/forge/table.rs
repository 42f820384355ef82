//! A table whose units are edited before they are sealed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use authcrypto::{Kind, MacKey, Sealer, Suite};

use super::{number, string, tree_key, write_manifest};
use crate::disk::Disk;
use crate::edit::Edits;
use crate::input::Input;
use crate::store::{Model, key, value};

const MAX_WRITES: usize = 24;
/// How many parts an edit can aim at. A part is one sealed unit, either before compression or after.
const PARTS: usize = 128;

/// Each key's versions, newest first. `None` is a tombstone.
type Versions = BTreeMap<Reverse<usize>, Option<Vec<u8>>>;

pub struct Forged {
    pub disk: Disk,
    /// What the store holds unless it was edited.
    pub model: Model,
    pub probes: Vec<Vec<u8>>,
    pub edited: bool,
}

/// Uses up the input, and writes a store of one table.
pub fn write_table_store(edits: &Edits<'_>, mut input: Input<'_>) -> Forged {
    let suite = [Suite::Fast, Suite::Tweezer][input.below(2)];
    let lz4 = input.flag();
    let keys_per_block = input.below(6) + 1;
    let blocks_per_partition = input.below(4) + 1;
    let mut model = Model::new();
    let mut keys = BTreeMap::<_, Versions>::new();
    let mut deletes = Vec::new();
    let mut probes = Vec::new();
    for sequence in 1..=MAX_WRITES {
        let action = input.below(8);
        let key = key(input.byte());
        let argument = input.byte();
        if action == 7 && key < self::key(argument) {
            let range = key.clone()..self::key(argument);
            model.retain(|key, _| !range.contains(key));
            let [start, end] = [range.start, range.end].map(|key| string(&tree_key(&key)));
            deletes.push([start, end, number(sequence)].concat());
        } else {
            let value = (action < 6).then(|| value(sequence, argument));
            match &value {
                Some(value) => model.insert(key.clone(), value.clone()),
                None => model.remove(&key),
            };
            keys.entry(tree_key(&key)).or_default().insert(Reverse(sequence), value);
        }
        probes.push(key);
        if input.0.is_empty() {
            break;
        }
    }

    let mut writer = Writer::new(edits, suite, lz4);
    let keys = Vec::from_iter(keys);
    let partitions = keys.chunks(keys_per_block * blocks_per_partition);
    let partitions: Vec<_> =
        partitions.map(|keys| writer.partition(keys, keys_per_block)).collect();
    writer.finish([index(&partitions), deletes.concat()].concat());

    let disk = Disk::default();
    disk.write("000001-000001.sst", &writer.file);
    let entries = keys.iter().map(|(_, versions)| versions.len()).sum();
    let changes = [
        vec![5, MAX_WRITES as u8, 1, 0, 1, 1],
        writer.sealer.key().secret().expose().to_vec(),
        number(writer.file.len()),
        string(&[0, 0, 0, 1]),
        string(&[0, 0, 0, 2]),
        [1, MAX_WRITES, entries, 1, 1, deletes.len()].map(number).concat(),
    ];
    write_manifest(&disk, suite, &changes.concat());
    Forged { disk, model, probes, edited: writer.edited }
}

struct Span {
    fence: Vec<u8>,
    body_len: usize,
    tail_len: usize,
}

fn index(spans: &[Span]) -> Vec<u8> {
    let prefix = &super::KEYSPACE;
    let mut out = [string(prefix), number(spans.len())].concat();
    out.extend(spans.iter().flat_map(|span| string(&span.fence[prefix.len()..])));
    out.extend(spans.iter().flat_map(|span| [span.body_len, span.tail_len].map(number).concat()));
    out
}

struct Writer<'a> {
    edits: &'a Edits<'a>,
    suite: Suite,
    lz4: bool,
    sealer: Sealer,
    mac_key: MacKey,
    file: Vec<u8>,
    units: usize,
    edited: bool,
}

impl<'a> Writer<'a> {
    fn new(edits: &'a Edits<'a>, suite: Suite, lz4: bool) -> Self {
        let mut sealer = Sealer::random().unwrap();
        let mac_key = sealer.key().mac_key();
        let header = b"SEALSST\n\x01\0\0\0";
        let file = [&header[..], &mac_key.sign(&[b"header", header])].concat();
        sealer.skip(file.len()).unwrap();
        Self { edits, suite, lz4, sealer, mac_key, file, units: 0, edited: false }
    }

    fn partition(&mut self, keys: &[(Vec<u8>, Versions)], keys_per_block: usize) -> Span {
        let start = self.file.len();
        let mut blocks: Vec<_> = keys.chunks(keys_per_block).map(|keys| self.block(keys)).collect();
        let body_len = self.file.len() - start;
        let filter = string(&[0xff; 64]);
        let tail_len = self.seal(Kind::Partition, [index(&blocks), filter].concat());
        Span { fence: blocks.pop().unwrap().fence, body_len, tail_len }
    }

    fn block(&mut self, keys: &[(Vec<u8>, Versions)]) -> Span {
        let mut units = Vec::<Vec<u8>>::new();
        let mut entries = Vec::new();
        let mut previous = &[][..];
        let alone = self.suite.macs_each_record();
        for (key, versions) in keys {
            for (Reverse(sequence), value) in versions {
                let shared = previous.iter().zip(key).take_while(|(a, b)| a == b).count();
                let stamp = sequence * 2 + usize::from(value.is_some());
                entries.extend([number(shared), string(&key[shared..]), number(stamp)].concat());
                previous = key;
                let Some(value) = value else { continue };
                let starts_unit = alone || units.last().is_none_or(|unit| unit.len() > 100);
                entries.extend(number(value.len() * 2 + usize::from(starts_unit)));
                units.extend(starts_unit.then(Vec::new));
                let unit = units.last_mut().unwrap();
                unit.extend(value);
                unit.extend(alone.then(|| self.mac_key.sign(&[key, value])).iter().flatten());
            }
        }
        let start = self.file.len();
        let mut key_block = number(units.len());
        key_block.extend(units.into_iter().flat_map(|unit| number(self.seal(Kind::Values, unit))));
        let body_len = self.file.len() - start;
        let tail_len = self.seal(Kind::Keys, [key_block, entries].concat());
        Span { fence: [previous, &[0]].concat(), body_len, tail_len }
    }

    fn finish(&mut self, summary: Vec<u8>) {
        let offset = (self.file.len() as u64).to_le_bytes();
        self.seal(Kind::Summary, summary);
        self.file.extend(offset);
        self.file.extend(self.mac_key.sign(&[b"footer", &offset]));
    }

    /// Returns the sealed length.
    fn seal(&mut self, kind: Kind, mut unit: Vec<u8>) -> usize {
        self.edited |= self.edits.apply(2 * self.units, PARTS, &mut unit);
        if self.lz4 {
            let len = (unit.len() as u32).to_le_bytes();
            unit = [&lz4_flex::block::compress(&unit)[..], &len].concat();
        }
        unit.push(self.lz4.into());
        self.edited |= self.edits.apply(2 * self.units + 1, PARTS, &mut unit);
        self.units += 1;
        let tag = self.sealer.seal(kind, &[], &mut unit).unwrap();
        unit.extend(tag);
        self.file.extend(&unit);
        unit.len()
    }
}
