//! Real data goes in, survives a restart and a compaction, and comes out identical.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use crate::support::{LOCAL, Run, Sandbox, Store, skip_without};

type Records = BTreeMap<Vec<u8>, Vec<u8>>;

/// Returns each character's code point, and the rest of its line.
fn unicode_data() -> Option<Vec<(String, String)>> {
    let Ok(text) = fs::read_to_string("/usr/share/unicode/UnicodeData.txt") else {
        skip_without("unicode-data");
        return None;
    };
    let rows = text.lines().map(|line| line.split_once(';').unwrap());
    let rows: Vec<_> = rows.map(|(code, rest)| (code.into(), rest.into())).collect();
    assert!(rows.len() > 30_000);
    Some(rows)
}

#[test]
fn the_unicode_character_database_as_json_lines() {
    let Some(rows) = unicode_data() else { return };
    // The file is printable ASCII, which Rust and JSON quote alike.
    let line =
        |(key, value): &(String, String)| format!("{{\"key\":{key:?},\"value\":{value:?}}}\n");
    let input: String = rows.iter().map(line).collect();
    let mut sorted = rows.clone();
    sorted.sort();
    let records = rows.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
    let export = round_trips(input.as_bytes(), &records);
    assert!(export == sorted.iter().map(line).collect::<String>());
}

#[test]
fn a_rocksdb_database_dumped_by_ldb() {
    if Command::new("ldb").arg("--version").output().is_err() {
        return skip_without("rocksdb-tools");
    }
    let Some(rows) = unicode_data() else { return };
    // The keys are binary. The values are the decompositions, most of which are empty.
    let record = |(code, rest): (String, String)| {
        let key = u32::from_str_radix(&code, 16).unwrap().to_be_bytes().to_vec();
        let parts = rest.split(';').nth(4).unwrap().split(' ');
        let value = parts.filter_map(|part| u32::from_str_radix(part, 16).ok());
        (key, value.flat_map(u32::to_be_bytes).collect())
    };
    let records: Records = rows.into_iter().map(record).collect();

    let sandbox = Sandbox::new();
    let ldb = |arguments: &[&str], input: &str| {
        let mut ldb = Command::new("ldb");
        ldb.current_dir(sandbox.path(".")).args(["--db=rocks", "--hex"]).args(arguments);
        Run::of(&mut ldb, input.as_bytes()).bytes()
    };
    let load = hex_lines(&records, |key, value| format!("0x{key} ==> 0x{value}\n"));
    ldb(&["load", "--create_if_missing", "--compact"], &load);
    let export = round_trips(&ldb(&["dump"], ""), &records);

    let copy = Sandbox::with_store("--compression lz4");
    copy.local().feed("import -", export).ok();
    check(&copy.local(), &records);
}

/// Takes `input` through both suites and both interfaces, and returns the export, which is the
/// same for all four.
fn round_trips(input: &[u8], records: &Records) -> String {
    let imported = format!("Imported {} records.\n", records.len());
    let small = format!("{LOCAL} --memory-budget 8M");
    let mut exports = Vec::new();
    for suite in ["--suite fast", "--suite tweezer"] {
        let sandbox = Sandbox::with_store(suite);
        let store = sandbox.store(&small);
        assert_eq!(store.feed("import -", input).ok(), imported);
        check(&store, records);
        store.run("compact").ok();
        store.run("verify").ok();
        exports.push(store.run("export").ok());

        let sandbox = Sandbox::with_store(suite);
        let server = sandbox.serve(&small);
        assert_eq!(sandbox.remote(&server).feed("import -", input).ok(), imported);
        let heartbeat = sandbox.remote(&server).run("heartbeat").ok();
        server.kill();
        let server = sandbox.serve(&format!("{small} --expect {heartbeat}"));
        let store = sandbox.remote(&server);
        check(&store, records);
        store.run("compact").ok();
        store.run("verify").ok();
        exports.push(store.run("export").ok());
        server.stop("TERM");
        check(&sandbox.local(), records);
    }
    exports.dedup();
    assert_eq!(exports.len(), 1, "the exports differ");
    exports.remove(0)
}

fn check(store: &Store, records: &Records) {
    let expected = hex_lines(records, |key, value| format!("{key}\t{value}\n"));
    assert!(store.run("scan --hex").ok() == expected, "the store differs from its input");
}

fn hex_lines(records: &Records, line: impl Fn(String, String) -> String) -> String {
    records.iter().map(|(key, value)| line(hex::encode(key), hex::encode(value))).collect()
}
