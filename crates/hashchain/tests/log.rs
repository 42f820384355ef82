//! What a reader makes of whole, torn and tampered logs.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use authcrypto::Secret;
use hashchain::{
    AppendFile, Attachments, End, Entry, Error, HEADER_LEN, Reader, Writer, write_closed,
};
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

/// Writes two records with two attachments each, and syncs between them if `syncs`. Returns the
/// file, the attachments' offsets, and where the first record ends.
fn write_attached(syncs: bool) -> (Vec<u8>, Vec<u64>, usize) {
    let file = File::default();
    let mut writer = Writer::with_attachments(Box::new(file.clone()), &key(), "log").unwrap();
    let mut offsets = Vec::new();
    let mut ends = Vec::new();
    for record in 0..2 {
        offsets.push(writer.attach(&[&[record], b"short"]).unwrap());
        offsets.push(writer.attach(&[&[record; 30]]).unwrap());
        writer.append(&[record]).unwrap();
        ends.push(writer.end().len as usize);
        if syncs {
            writer.sync().unwrap();
        }
    }
    (file.bytes.lock().clone(), offsets, ends[0])
}

#[test]
fn an_attachment_is_read_with_its_record_or_alone() {
    let (bytes, offsets, _) = write_attached(false);
    let alone = Attachments::new(&bytes[..HEADER_LEN], &key(), "log").unwrap();
    let sealed =
        |offset: u64, len| bytes[offset as usize..][..Attachments::sealed_len(len)].to_vec();
    let mut reader = Reader::open(&*bytes, &key(), "log", None).unwrap();
    for (record, offsets) in (0..).zip(offsets.chunks(2)) {
        let expected = [[&[record][..], b"short"].concat(), vec![record; 30]];
        let expected = offsets.iter().copied().zip(expected.iter().map(Vec::as_slice));
        for (offset, attachment) in expected {
            let entry = reader.next_entry().unwrap();
            assert!(
                matches!(entry, Some(Entry::Attachment(at, bytes)) if (at, bytes) == (offset, attachment))
            );
            let len = attachment.len();
            assert_eq!(alone.open(offset, &mut sealed(offset, len)), Some(attachment));
            assert_eq!(alone.open(offset + 1, &mut sealed(offset, len)), None);
        }
        assert_eq!(reader.next_record().unwrap(), Some(&[record][..]));
    }
    let record = offsets[1] + Attachments::sealed_len(30) as u64;
    assert_eq!(alone.open(record, &mut sealed(record, 1)), None);
}

#[test]
fn damage_to_an_attachment_is_damage_to_its_record() {
    let (unsynced, _, first_end) = write_attached(false);
    let (synced, ..) = write_attached(true);
    for at in HEADER_LEN..synced.len() {
        let whole = usize::from(at >= first_end);
        assert_eq!(read(&synced[..at], None).unwrap().len(), whole);
        assert_eq!(read(&flipped(&unsynced, at), None).unwrap().len(), whole);
        match read(&flipped(&synced, at), None) {
            Ok(records) => assert!(at >= first_end && records.len() == 1),
            Err(error) => assert!(at < first_end && matches!(error, Error::Tampered { .. })),
        }
    }
}

#[test]
fn a_log_whose_header_does_not_say_so_takes_no_attachment() {
    let mut writer = Writer::create(Box::new(File::default()), &key(), "log").unwrap();
    assert!(matches!(writer.attach(&[b"value"]), Err(Error::TooLong)));
}
