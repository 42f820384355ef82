//! `scan` and `delete` on ranges of keys.

use crate::cluster::Cluster;
use crate::support::{Store, both_ways};

const KEYS: &str = "a b/1 b/2 b/3 c d";

fn fill(store: &Store) {
    let record = |key| format!("{{\"key\": \"{key}\", \"value\": \"v\"}}\n");
    store.feed("import -", String::from_iter(KEYS.split(' ').map(record))).ok();
}

fn keys(store: &Store, options: &str) -> String {
    store.run(&format!("scan --keys-only {options}")).ok().trim_end().replace('\n', " ")
}

fn scans(store: &Store) {
    fill(store);
    for (options, expected) in [
        ("", KEYS),
        ("--from b/2", "b/2 b/3 c d"),
        ("--to b/2", "a b/1"),
        ("--from b --to d --reverse --limit 2", "c b/3"),
        ("--prefix b/ --from b/2", "b/2 b/3"),
        ("--prefix b/ --from a --to z", "b/1 b/2 b/3"),
        ("--prefix b/ --from c", ""),
        ("--prefix b/ --to a", ""),
        ("--from c --to c", ""),
        ("--prefix=", KEYS),
        ("--hex --from 63", "63 64"),
    ] {
        assert_eq!(keys(store, options), expected, "{options}");
        let count = store.run(&format!("scan --count {options}")).ok();
        assert_eq!(count, format!("{}\n", expected.split_whitespace().count()), "{options}");
    }
    assert_eq!(store.run("scan --from c").ok(), "c\tv\nd\tv\n");
    store.run("scan --from c --to a").fails(2, "--from is after --to");
    store.run("put --hex 7a1b 00").ok();
    assert_eq!(keys(store, "--from z"), "z\\x1b");
}

fn deletes(store: &Store) {
    store.run("keyspace create other").ok();
    store.run("put b/1 v --keyspace other").ok();
    for (options, left) in [
        ("--prefix b/", "a c d"),
        ("--from b/2 --to d", "a b/1 d"),
        ("--from c", "a b/1 b/2 b/3"),
        ("--to c", "c d"),
        ("--prefix b/ --to b/3", "a b/3 c d"),
        ("--prefix b/ --from c", KEYS),
        ("--hex --prefix 62", "a c d"),
        ("--all", ""),
    ] {
        fill(store);
        store.run(&format!("delete {options}")).ok();
        assert_eq!(keys(store, "--to z"), left, "{options}");
    }
    assert_eq!(keys(store, "--keyspace other"), "b/1");

    fill(store);
    for (options, words) in [
        ("--prefix=", "--prefix is empty"),
        ("--hex --prefix 0x", "--prefix is empty"),
        ("--from= --to c", "--from is empty"),
        ("--from a --to=", "--to is empty"),
        ("--all --keyspace=", "--keyspace is empty"),
        ("--from c --to a", "--from is after --to"),
        ("--prefix", "a value is required"),
        ("", "KEY"),
        ("a --prefix b", "cannot be used with"),
        ("--all --prefix b", "cannot be used with"),
    ] {
        store.run(&format!("delete {options}")).fails(2, words);
    }
    assert_eq!(keys(store, ""), KEYS);
}

#[test]
fn a_scan_lists_or_counts_the_keys_that_satisfy_every_option() {
    both_ways(scans);
}

#[test]
fn a_delete_removes_a_range_and_refuses_an_empty_bound() {
    both_ways(deletes);
}

#[test]
fn ranges_span_a_clusters_shards() {
    let cluster = Cluster::running();
    cluster.run("cluster split b/2").ok();
    let store = cluster.sandbox.store(&format!("--endpoint {}", cluster.list(0..3)));
    scans(&store);
    deletes(&store);
}
