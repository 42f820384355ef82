//! `--log-level` and `--log-format`.

use serde_json::Value;

use crate::support::{LOCAL, Sandbox};

const SECRET: &str = "hush-hush";

/// The log of a server that is given a key, a value and a name, and is then stopped.
fn log_of_a_server(options: &str) -> String {
    let sandbox = Sandbox::with_store("");
    let mut server = sandbox.serve(&format!("{LOCAL} {options}"));
    let store = sandbox.store(&format!("--endpoint {} {options}", server.url));
    let mut log = String::new();
    for command in ["keyspace create X", "put X X --keyspace X", "compact", "scan --keyspace X"] {
        let run = store.run(&command.replace('X', SECRET));
        log += &run.stderr();
        run.ok();
    }
    log + &server.log()
}

fn entries(log: &str) -> Vec<Value> {
    log.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

#[test]
fn the_level_chooses_the_events_and_leaves_the_messages() {
    let [quiet, usual, full] = ["--log-level warn", "", "--log-level debug"].map(log_of_a_server);
    assert!(quiet.contains("No TLS") && !quiet.contains(" INFO "), "{quiet}");
    assert!(usual.contains(" INFO ") && !usual.contains("DEBUG"), "{usual}");
    assert!(full.contains("DEBUG") && full.contains("flushed a MemTable"), "{full}");

    let sandbox = Sandbox::with_store("");
    assert_eq!(sandbox.local().run("put k v").stderr(), "");
    assert!(sandbox.local().run("put k v --log-level debug").stderr().contains("closed the store"));
    sandbox.local().run("get k --log-level loud").fails(2, "debug or trace");
}

#[test]
fn the_fullest_log_is_json_and_holds_no_data_and_no_librarys_debug_output() {
    let log = log_of_a_server("--log-level trace --log-format json");
    assert!(!log.contains(SECRET), "{log}");
    let entries = entries(&log);
    for entry in &entries {
        humantime::parse_rfc3339(entry["timestamp"].as_str().unwrap()).unwrap();
        let krate = entry["target"].as_str().unwrap().split("::").next().unwrap();
        assert!(["sealstone", "lsm", "rpc", "server", "backend"].contains(&krate), "{entry}");
    }
    let find =
        |words| entries.iter().find(|it| it["fields"]["message"].to_string().contains(words));
    assert_eq!(find("No TLS").unwrap()["level"], "NOTICE");
    assert!(find("flushed a MemTable").unwrap()["fields"]["bytes"].is_u64());
}

#[test]
fn a_failure_is_one_entry_of_a_json_log() {
    let sandbox = Sandbox::new();
    let log = sandbox.local().run("get k --log-format json").fails(2, "keygen");
    assert_eq!(Vec::from_iter(entries(&log).iter().map(|it| &it["level"])), ["ERROR"]);
}
