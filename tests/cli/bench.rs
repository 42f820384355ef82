//! `bench` reports what it was asked for, and leaves nothing behind.

use crate::support::Sandbox;

#[test]
fn bench_prints_a_row_for_each_workload_and_removes_its_store() {
    let sandbox = Sandbox::new();
    let table = sandbox.run("bench --dir here --records 2000 --seconds 1 --workloads r90w10").ok();
    let rows: Vec<_> = table.lines().skip(2).filter_map(|row| row.split(' ').next()).collect();
    assert_eq!(rows, ["fillrandom", "r90w10"]);
    assert!(sandbox.files("here").is_empty());
    sandbox.run("bench").fails(2, "--dir");
}
