//! What a reader makes of whole, torn and tampered logs.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use authcrypto::Secret;
use hashchain::{AppendFile, End, Error, HEADER_LEN, Reader, Writer, write_closed};
use parking_lot::Mutex;

#[derive(Clone, Default)]
struct File {
    bytes: Arc<Mutex<Vec<u8>>>,
    failing: Arc<AtomicBool>,
}

impl AppendFile for File {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.bytes.lock().extend_from_slice(bytes);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        if self.failing.load(Ordering::Relaxed) { Err(io::Error::other("lost")) } else { Ok(()) }
    }
}

fn key() -> Secret {
    Secret::from_bytes([5; 32])
}

/// Writes `records`, syncing after the first `synced`, and returns the file and each record's end.
fn write(records: &[&[u8]], synced: usize) -> (Vec<u8>, Vec<End>) {
    let file = File::default();
    let mut writer = Writer::create(Box::new(file.clone()), &key(), "log").unwrap();
    let mut ends = Vec::new();
    for (i, record) in records.iter().enumerate() {
        writer.append(record).unwrap();
        if i < synced {
            writer.sync().unwrap();
        }
        ends.push(writer.end());
    }
    (file.bytes.lock().clone(), ends)
}

fn read(bytes: &[u8], stop: Option<End>) -> Result<Vec<Vec<u8>>, Error> {
    let mut reader = Reader::open(bytes, &key(), "log", stop)?;
    let mut records = Vec::new();
    while let Some(record) = reader.next_record()? {
        records.push(record.to_vec());
    }
    Ok(records)
}

fn flipped(bytes: &[u8], at: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[at] ^= 1;
    bytes
}

#[test]
fn records_of_any_size_come_back() {
    let exact = vec![1; 256 << 10];
    let long = vec![2; 700_000];
    let records: [&[u8]; 5] = [b"", b"a", &exact, &long, b"z"];
    let (bytes, ends) = write(&records, 0);
    assert_eq!(read(&bytes, None).unwrap(), records);
    assert_eq!(read(&bytes, Some(ends[2])).unwrap(), records[..3]);
    assert_eq!(read(&bytes[..ends[3].len as usize - 1], None).unwrap(), records[..3]);
}

#[test]
fn damage_is_tampering_below_a_sync_mark_and_a_torn_tail_above() {
    let records: [&[u8]; 4] = [b"one", b"two", b"three", b"four"];
    let (bytes, ends) = write(&records, 2);
    for at in HEADER_LEN..bytes.len() {
        let whole = ends.iter().filter(|end| end.len <= at as u64).count();
        let result = read(&flipped(&bytes, at), None);
        if whole < 2 {
            assert!(matches!(result, Err(Error::Tampered { .. })), "at {at}");
        } else {
            assert_eq!(result.unwrap(), records[..whole], "at {at}");
        }
    }
}

#[test]
fn a_recorded_end_admits_no_cut_and_no_other_log() {
    let (bytes, ends) = write(&[b"one", b"two"], 0);
    for len in HEADER_LEN..bytes.len() {
        assert!(matches!(read(&bytes[..len], Some(ends[1])), Err(Error::Tampered { .. })));
    }
    let (twin, _) = write(&[b"one", b"two"], 0);
    assert!(matches!(read(&twin, Some(ends[1])), Err(Error::Tampered { .. })));
}

#[test]
fn a_closed_log_admits_no_change() {
    let file = File::default();
    write_closed(Box::new(file.clone()), &key(), "log", b"state").unwrap();
    let bytes = file.bytes.lock().clone();
    assert_eq!(read(&bytes, None).unwrap(), [b"state"]);
    for at in 0..bytes.len() {
        assert!(read(&flipped(&bytes, at), None).is_err(), "flip at {at}");
        assert!(read(&bytes[..at], None).is_err(), "cut at {at}");
    }
    assert!(read(&[&bytes[..], &[0]].concat(), None).is_err());
}

#[test]
fn damage_wrong_key_wrong_name_and_newer_format_differ() {
    let (bytes, _) = write(&[], 0);
    for at in 0..HEADER_LEN {
        assert!(matches!(read(&flipped(&bytes, at), None), Err(Error::BadHeader)));
    }
    let other = Secret::from_bytes([6; 32]);
    assert!(matches!(Reader::open(&*bytes, &other, "log", None), Err(Error::WrongKey)));
    assert!(matches!(Reader::open(&*bytes, &key(), "x", None), Err(Error::Tampered { .. })));
    for version_or_flags in [9, 11] {
        let mut newer = flipped(&bytes[..HEADER_LEN - 8], version_or_flags);
        newer.extend(xxhash_rust::xxh3::xxh3_64(&newer).to_le_bytes());
        assert!(matches!(read(&newer, None), Err(Error::NewerFormat)));
    }
}

#[test]
fn no_later_sync_vouches_for_a_failed_one() {
    let file = File::default();
    let mut writer = Writer::create(Box::new(file.clone()), &key(), "log").unwrap();
    file.failing.store(true, Ordering::Relaxed);
    assert!(matches!(writer.sync(), Err(Error::Io(_))));
    file.failing.store(false, Ordering::Relaxed);
    assert!(matches!(writer.sync(), Err(Error::Poisoned)));
    assert!(matches!(writer.append(b"more"), Err(Error::Poisoned)));
    assert!(matches!(writer.give_up(), Err(Error::Poisoned)));
}

#[test]
fn a_log_that_is_given_up_is_synced_and_takes_no_more() {
    let file = File::default();
    let mut writer = Writer::create(Box::new(file.clone()), &key(), "log").unwrap();
    writer.append(b"whole").unwrap();
    writer.give_up().unwrap();
    assert!(matches!(writer.append(b"more"), Err(Error::Poisoned)));
    // Nothing is left to sync, or this would fail.
    file.failing.store(true, Ordering::Relaxed);
    writer.give_up().unwrap();
}
