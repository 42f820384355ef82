//! The chained log, and the commits that a write-ahead log holds.
#![no_main]

use authcrypto::Secret;
use hashchain::{End, Error, HEADER_LEN, Reader, Writer};
use sealstone_fuzz::disk::{Disk, File};
use sealstone_fuzz::edit::{Edits, repair_checksum};
use sealstone_fuzz::forge::{KEYSPACE, number, string, tree_key, write_wal_store};
use sealstone_fuzz::input::Input;
use sealstone_fuzz::store::{Model, check_reads, key, open, options, value};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    sealstone_fuzz::run(bytes, &[raw, edited, edited_closed, sealed_commits]);
});

const NAME: &str = "log";

fn parent() -> Secret {
    Secret::from_bytes([5; 32])
}

/// Reads to the end, and returns how many records there were. They must be a prefix of `written`.
fn read(log: &[u8], stop: Option<End>, written: &[Vec<u8>]) -> Result<usize, Error> {
    let mut reader = Reader::open(log, &parent(), NAME, stop)?;
    let mut count = 0;
    while let Some(record) = reader.next_record()? {
        assert!(record == written[count], "a record is not the one that was written");
        count += 1;
    }
    if stop.is_none() {
        assert_eq!(reader.end().len + reader.torn_bytes(), log.len() as u64);
    }
    Ok(count)
}

/// Bytes made without the key are no log. After a true header, they are a torn tail.
fn raw(input: Input<'_>) {
    let mut log = input.0.to_vec();
    repair_checksum(&mut log);
    assert!(!matches!(read(&log, None, &[]), Ok(1..)));
    let file = File::default();
    Writer::create(Box::new(file.clone()), &parent(), NAME).unwrap();
    assert_eq!(read(&[&file.bytes(), input.0].concat(), None, &[]).unwrap(), 0);
}

/// Only a tail that nothing shows to have been synced may be dropped.
fn edited(mut input: Input<'_>) {
    let edits = Edits::take(&mut input);
    let repair = input.flag();
    let file = File::default();
    let mut writer = Writer::create(Box::new(file.clone()), &parent(), NAME).unwrap();
    // Record `i` lies between `ends[i]` and `ends[i + 1]`, and says that `marks[i]` was synced.
    let mut records = vec![];
    let mut ends = vec![HEADER_LEN];
    let mut marks = vec![];
    let mut synced = 0;
    while !input.0.is_empty() && records.len() < 16 {
        let record = match input.bytes() {
            b"two frames" if records.is_empty() => vec![9; (256 << 10) + 1],
            record => record.to_vec(),
        };
        writer.append(&record).unwrap();
        records.push(record);
        ends.push(writer.end().len as usize);
        marks.push(synced);
        if input.flag() {
            writer.sync().unwrap();
            synced = writer.end().len as usize;
        }
    }
    let original = file.bytes().clone();
    let mut log = original.clone();
    edits.apply(0, 1, &mut log);
    if repair {
        repair_checksum(&mut log);
    }

    let whole = log.starts_with(&original);
    assert_eq!(read(&log, Some(writer.end()), &records).ok(), whole.then_some(records.len()));
    let intact = |i: usize| log.get(ends[i]..ends[i + 1]) == original.get(ends[i]..ends[i + 1]);
    let undamaged = (0..records.len()).take_while(|&i| intact(i)).count();
    let was_synced = (undamaged..records.len()).any(|i| intact(i) && marks[i] > ends[undamaged]);
    let tampered = was_synced || !log.starts_with(&original[..HEADER_LEN]);
    assert_eq!(read(&log, None, &records).ok(), (!tampered).then_some(undamaged));
}

/// In a log whose header gives its length, any change at all is an error.
fn edited_closed(mut input: Input<'_>) {
    let edits = Edits::take(&mut input);
    let file = File::default();
    hashchain::write_closed(Box::new(file.clone()), &parent(), NAME, input.0).unwrap();
    let changed = edits.apply(0, 1, &mut file.bytes());
    assert_eq!(read(&file.bytes(), None, &[input.0.to_vec()]).ok(), (!changed).then_some(1));
}

/// A store opens exactly if a second parser accepts its authentic log, and holds what that found.
fn sealed_commits(mut input: Input<'_>) {
    let edits = Edits::take(&mut input);
    let read_only = input.flag();
    let mut records = vec![Vec::new()];
    let mut probes = Vec::new();
    while !input.0.is_empty() && probes.len() < 24 {
        let first = probes.len() + 1;
        let count = input.below(4) + 1;
        let mut operations = Vec::new();
        for _ in 0..count {
            let kind = input.below(3) as u8 + 1;
            let target = key(input.byte());
            let argument = input.byte();
            let second = match kind {
                1 => string(&value(probes.len(), argument)),
                2 => Vec::new(),
                _ => string(&tree_key(&key(argument))),
            };
            operations.extend([vec![kind], string(&tree_key(&target)), second].concat());
            probes.push(target);
        }
        let commit = [vec![1], number(first), number(count), string(&[]), string(&operations)];
        records.last_mut().unwrap().extend(commit.concat());
        records.extend(input.flag().then(Vec::new));
    }
    let parts = records.len();
    for (number, record) in records.iter_mut().enumerate() {
        edits.apply(number, parts, record);
    }
    let disk = Disk::default();
    write_wal_store(&disk, &records);

    let opened = open(&disk, options().read_only(read_only));
    let Some(tree) = replay(&records) else { return assert!(opened.is_err()) };
    let in_default =
        |(key, value): (Vec<u8>, _)| Some((key.strip_prefix(&KEYSPACE)?.to_vec(), value));
    let model: Model = tree.into_iter().filter_map(in_default).collect();
    probes.extend(model.keys().cloned());
    check_reads(&opened.unwrap(), &model, &probes).unwrap();
}

fn replay(records: &[Vec<u8>]) -> Option<Model> {
    let mut tree = Model::new();
    let mut next = 1;
    for mut record in records.iter().map(Vec::as_slice) {
        while let Some(&kind) = record.split_off_first() {
            let first = take_varint(&mut record)?;
            let count = take_varint(&mut record)?;
            let metadata = take_string(&mut record)?;
            let mut operations = take_string(&mut record)?;
            (kind == 1 && first == next && metadata.is_empty()).then_some(())?;
            while let Some(&kind) = operations.split_off_first() {
                let key = take_string(&mut operations)?;
                match kind {
                    1 => drop(tree.insert(key.to_vec(), take_string(&mut operations)?.to_vec())),
                    2 => drop(tree.remove(key)),
                    3 => {
                        let range = key..take_string(&mut operations)?;
                        tree.retain(|key, _| !range.contains(&&key[..]));
                    }
                    _ => return None,
                }
                next += 1;
            }
            (next - first == count).then_some(())?;
        }
    }
    Some(tree)
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|&byte| byte < 0x80)?;
    let groups = bytes.split_off(..=last)?.iter().rev();
    Some(groups.fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

fn take_string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = take_varint(bytes)? as usize;
    bytes.split_off(..len)
}
