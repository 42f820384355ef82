//! The workloads run on a real store, and notice wrong answers.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::time::Duration;

use lsm::{Db, Options, RootKey};
use workload::{BenchOptions, Dataset, Driver, Engine, Error, Sealstone, Workload};

#[test]
fn bench_runs_every_workload_and_removes_only_its_store() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("mine"), "kept").unwrap();
    let options = BenchOptions {
        records: 500,
        value_size: 100,
        duration: Duration::from_millis(10),
        workloads: Workload::ALL.to_vec(),
        ..BenchOptions::default()
    };
    let mut out = Vec::new();
    workload::bench(dir.path(), &options, &mut out).unwrap();

    let out = String::from_utf8(out).unwrap();
    let rows = out.lines().skip(3).map(|row| row.split(' ').next().unwrap());
    assert!(rows.eq(Workload::ALL.iter().map(Workload::name)), "{out}");
    let left: Vec<_> = fs::read_dir(&dir).unwrap().map(|e| e.unwrap().file_name()).collect();
    assert_eq!(left, ["mine"]);
}

#[test]
fn wrong_answers_are_errors() {
    let dir = tempfile::tempdir().unwrap();
    let db = Db::create(dir.path(), &RootKey::from_bytes([7; 32]), Options::default()).unwrap();
    let engine = Sealstone::new(db, dir.path());
    let data = Dataset::new(10, 100).unwrap();
    let driver = Driver::new(&engine, &data);
    let is_wrong = |result| matches!(result, Err(Error::WrongAnswer { .. }));

    assert!(is_wrong(driver.run("r100x2".parse().unwrap(), Duration::MAX).map(drop)));
    assert!(is_wrong(driver.scan(0, 5)));

    driver.load().unwrap();
    driver.scan(0, usize::MAX).unwrap();
    engine.put(&data.key(3), data.value(4)).unwrap();
    engine.put(&data.missing_key(7), b"").unwrap();
    assert!(is_wrong(driver.get(3)));
    assert!(is_wrong(driver.scan(0, 5)));
    assert!(is_wrong(driver.get_missing(7)));
    assert!(is_wrong(driver.scan(5, 5)));
}
