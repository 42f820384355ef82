//! The text that users hand in: key files, heartbeats and imports.
#![no_main]

use std::io::{self, Read};
use std::sync::{Arc, LazyLock};

use interchange::{Reader, Record, write_json_line};
use lsm::{Db, Heartbeat, KeyFile};
use sealstone_fuzz::disk::Disk;
use sealstone_fuzz::edit::Edits;
use sealstone_fuzz::input::Input;
use sealstone_fuzz::store::{options, root_key};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    sealstone_fuzz::run(bytes, &[key_file, heartbeat, import, round_trip]);
});

/// Returns either the rest of the input, or `valid` with edits.
fn raw_or_edited(mut input: Input<'_>, valid: &str) -> String {
    if input.flag() {
        return String::from_utf8_lossy(input.0).into_owned();
    }
    let mut bytes = valid.as_bytes().to_vec();
    Edits::take(&mut input).apply(0, 1, &mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The secret is one that the text holds, survives a round trip, and is never in an error.
fn key_file(input: Input<'_>) {
    let secret = "c0ffee42".repeat(8);
    let store = "ab".repeat(16);
    let valid = format!("# note\nsealstone-key 1\nsecret = {secret}\nstore = {store}\nx-a = b\n");
    let text = raw_or_edited(input, &valid);
    match KeyFile::parse(&text) {
        Ok(key) => {
            let written = key.to_text();
            assert_eq!(KeyFile::parse(&written).unwrap().to_text(), written);
            let mut values = written.lines().filter_map(|line| line.split_once(" = "));
            assert!(values.all(|(_, digits)| text.to_ascii_lowercase().contains(digits)));
        }
        Err(error) => assert!(text != valid && !format!("{error} {error:?}").contains("c0ffee")),
    }
}

/// A heartbeat survives a round trip, and a store accepts only the one that it issued.
fn heartbeat(input: Input<'_>) {
    static STORE: LazyLock<(Db, Heartbeat)> = LazyLock::new(|| {
        let db = Db::create_in(Arc::new(Disk::default()), &root_key(), options()).unwrap();
        db.put("k", "v").unwrap();
        let issued = db.heartbeat().unwrap();
        (db, issued)
    });
    let (db, issued) = &*STORE;
    let text = raw_or_edited(input, &issued.to_string());
    match text.parse::<Heartbeat>() {
        Ok(parsed) => {
            assert_eq!(parsed.to_string().parse::<Heartbeat>().unwrap(), parsed);
            assert_eq!(db.check_heartbeat(&parsed).is_ok(), parsed == *issued);
        }
        Err(_) => assert_ne!(text, issued.to_string()),
    }
}

/// Any input reads the same however it arrives, and what it yields survives an export.
fn import(mut input: Input<'_>) {
    let step = input.below(7) + 1;
    let (records, error) = read(input.0);
    assert_eq!(read(Trickle(input.0, step)), (records.clone(), error.clone()));
    assert!(!error.is_some_and(|error| error.contains(char::is_control)));
    assert_eq!(read(export(&records).as_bytes()), (records, None));
}

/// Any records come back from either format, in each encoding and with each line ending.
fn round_trip(mut input: Input<'_>) {
    let as_dump = input.flag();
    let encoding = input.below(3);
    let ending = input.below(3);
    let mark = if input.flag() { "\u{feff}" } else { "" };
    let mut records = Vec::new();
    while !input.0.is_empty() {
        records.push(Record { key: input.bytes().to_vec(), value: input.bytes().to_vec() });
    }
    let text = if as_dump { dump(&records) } else { export(&records) };
    let text = format!("{mark}{}", text.replace('\n', ["\n", "\r\n", "\r"][ending]));
    let bytes: Vec<u8> = match encoding {
        0 => text.into_bytes(),
        1 => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    };
    assert_eq!(read(&*bytes), (records, None));
}

fn read(source: impl Read) -> (Vec<Record>, Option<String>) {
    let mut records = Vec::new();
    let mut error = None;
    for item in Reader::new(source) {
        assert_eq!(error, None, "the reader went on after an error");
        match item {
            Ok(record) => records.push(record),
            Err(cause) => error = Some(cause.to_string()),
        }
    }
    (records, error)
}

fn export(records: &[Record]) -> String {
    let mut out = Vec::new();
    records.iter().for_each(|it| write_json_line(&mut out, &it.key, &it.value).unwrap());
    let text = String::from_utf8(out).unwrap();
    assert!(text.chars().filter(|c| c.is_control()).eq(records.iter().map(|_| '\n')));
    text
}

fn dump(records: &[Record]) -> String {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02X}")).collect::<String>();
    let lines = records.iter().map(|it| format!("0x{} ==> 0x{}\n", hex(&it.key), hex(&it.value)));
    lines.chain([format!("Keys in range: {}\n", records.len())]).collect()
}

/// Hands out a few bytes at a time, as a pipe may.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = buffer.len().min(self.1);
        self.0.read(&mut buffer[..len])
    }
}
