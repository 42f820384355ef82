//! With `--json`, each command that reports prints JSON and nothing else.

use std::fs;

use serde_json::json;

use crate::cluster::Cluster;
use crate::support::{Sandbox, Store, both_ways};

fn reports(store: &Store) {
    let records = "{\"key\":\"a\\u009b\",\"value\":\"text\"}\n\
                   {\"key_base64\":\"/w==\",\"value_base64\":\"/gA=\"}\n";
    assert_eq!(store.feed("import - --json", records).json(), json!({ "records": 2 }));
    for command in ["scan --json", "--json scan --hex", "export --json", "export"] {
        assert_eq!(store.run(command).ok(), records);
    }
    assert_eq!(store.run("get --hex ff --json").ok().trim(), records.lines().last().unwrap());
    store.run("get missing --json").fails(1, "not found");
    let keys = store.run("scan --keys-only --json").ok();
    assert_eq!(keys, "{\"key\":\"a\\u009b\"}\n{\"key_base64\":\"/w==\"}\n");
    assert_eq!(store.run("scan --count --json").json(), json!({ "count": 2 }));

    store.run("keyspace create other").ok();
    let names = store.run("keyspace list --json").json_lines();
    assert_eq!(names, [json!({ "name": "default" }), json!({ "name": "other" })]);
    let heartbeat = store.run("heartbeat --json").json();
    store.run(&format!("scan --expect {}", heartbeat["heartbeat"].as_str().unwrap())).ok();
    assert!(store.run("verify --json").json()["files"].as_u64() > Some(0));

    let stats = store.run("stats --json").json();
    assert!(stats["sequence"].is_u64() && stats["suite"] == "fast", "{stats}");
    for line in store.run("stats").ok().lines() {
        assert!(stats.get(line.split(' ').next().unwrap()).is_some(), "{line}");
    }
    let added = store.run("backup --to copies --json").json();
    assert!(added["number"] == 1 && added["bytes"] == added["bytes_copied"], "{added}");
}

#[test]
fn a_directory_and_a_server_report_alike() {
    both_ways(reports);
}

#[test]
fn so_does_a_cluster() {
    let mut cluster = Cluster::running();
    reports(&cluster.sandbox.store(&format!("--endpoint {}", cluster.list(0..3))));
    assert!(cluster.run("--json cluster status").ok().starts_with("{\n  \"cluster\": "));
    cluster.kill_all();
    cluster.start_all();
    let recovered = cluster.run("cluster recover --json").json();
    assert_eq!(recovered["generation"], cluster.status()["generation"]);
    cluster.run(&format!("scan --expect {}", recovered["heartbeat"].as_str().unwrap())).ok();
}

#[test]
fn backups_and_salvage_report() {
    let sandbox = Sandbox::with_store("");
    let store = sandbox.local();
    store.feed("put k --value-file -", "v".repeat(10_000)).ok();
    store.run("backup --to copies").ok();
    store.run("backup --to copies").ok();
    let pruned = sandbox.run("backup prune --to copies --keep 1 --json").json();
    assert_eq!((&pruned["kept"], &pruned["removed"]), (&json!([2]), &json!([1])));
    let restored = sandbox.run("restore --from copies --dir new --key-file key --json").json();
    assert_eq!(restored["number"], 2);

    let mut files = sandbox.files("store").into_iter();
    let (name, mut table) = files.find(|(name, _)| name.ends_with(".sst")).unwrap();
    table[5000] ^= 1;
    sandbox.write(&format!("store/{name}"), table);
    let salvage = store.run("salvage --to saved --json");
    let found: serde_json::Value = serde_json::from_slice(&salvage.0.stdout).unwrap();
    assert!(found["records"] == 0 && found["at_risk"][0]["file"] == name, "{found}");
    salvage.fails(3, "may be missing");
}

#[test]
fn witnesses_report() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("trusted")).unwrap();
    sandbox.run("keygen key --witness file:trusted").ok();
    sandbox.local().run("init").ok();
    sandbox.copy("store", "old");
    sandbox.local().run("put k v").ok();
    let status = sandbox.run("witness status --key-file key --json").json();
    assert!(
        status["has_quorum"] == true && status["witnesses"][0]["sequence"].is_u64(),
        "{status}"
    );

    let old = sandbox.store("--dir old --key-file key --json");
    let accepted =
        old.run(&format!("accept-loss {}", status["heartbeat"].as_str().unwrap())).json();
    assert_eq!(accepted["lost_sequence"], status["witnesses"][0]["sequence"]);
    assert!(old.run("witness set --none --new-key-file new").json()["heartbeat"].is_string());
}

#[test]
fn a_benchmark_reports_each_workload() {
    let bench = "bench --dir . --records 100 --seconds 1 --workloads r100 --json";
    let rows = Sandbox::new().run(bench).json_lines();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["workload"])), ["fillrandom", "r100"]);
    assert!(rows[1]["ops_per_second"].is_u64() && rows[1]["p99_micros"].is_f64(), "{rows:?}");
}

#[test]
fn a_measurement_reports() {
    let mut signature = [0; 1808];
    signature[..5].copy_from_slice(&[0x06, 0, 0, 0, 0xe1]);
    signature[960..992].fill(0xab);
    let sandbox = Sandbox::new();
    sandbox.write("sig", signature);
    let expected = json!({ "measurement": "ab".repeat(32), "debug": false });
    assert_eq!(sandbox.run("measurement sig --json").json(), expected);
    assert_eq!(sandbox.run("measurement sig").ok().trim(), expected["measurement"]);
}

#[test]
fn a_command_without_a_result_refuses_it_and_does_nothing() {
    let sandbox = Sandbox::with_store("");
    sandbox.local().run("put k v --json").fails(2, "leave out --json");
    sandbox.local().run("get k").fails(1, "not found");
    sandbox.local().run("get k --raw --json").fails(2, "--raw and --json");
}
