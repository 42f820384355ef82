//! `audit`, and the trail across kills, unsealings, rotations and restores.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use sealstone_client::{Client, ConnectOptions};
use serde_json::Value;
use tokio::task::JoinSet;

use crate::access::{notice, run_as};
use crate::certificates::{serve, site};
use crate::cluster::Cluster;
use crate::support::{LOCAL, Process, Run, Sandbox, Server, free_address};

fn column(run: Run, name: &str) -> Vec<String> {
    run.json_lines()
        .iter()
        .map(|entry: &Value| entry[name].as_str().unwrap_or("-").into())
        .collect()
}

#[test]
fn entries_are_listed_filtered_and_trimmed() {
    let sandbox = site("--host 127.0.0.1");
    let server = serve(&sandbox);
    let [owner, app, auditor] =
        ["owner", "app", "auditor"].map(|who| |words: &str| run_as(&sandbox, &server, who, words));
    for (name, right) in [("app", "write"), ("auditor", "audit")] {
        sandbox.run(&format!("ca client ca {name}")).ok();
        owner(&format!("access grant ca/{name} {right}")).ok();
    }
    assert_eq!(notice(owner("audit enable --prefix s --reads")), "");
    assert!(notice(owner("audit enable --keyspace typo")).contains("no keyspace typo"));
    assert_eq!(auditor("audit status").ok(), "reads and writes\t*\ts\nwrites\ttypo\t\n");
    app("put --hex 731b5b324aff 686964646e").ok();
    app("scan --prefix s --count").ok();
    app("audit list").fails(6, "no audit right");
    auditor("audit disable --prefix s").fails(6, "no admin right");

    let text = auditor("audit list --client app").ok();
    let lines = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split('\t'))));
    assert!(lines.iter().all(|it| it[0].ends_with('Z') && it[1].starts_with("app(")), "{text}");
    let rest = Vec::from_iter(lines.iter().map(|fields| fields[2..].join(" ")));
    assert_eq!(
        rest,
        [r"put default s\x1b[2J\xff done -", "scan default s* done -", "list-audit - - refused -"]
    );
    assert_eq!(column(auditor("audit list --action put --json"), "key_base64"), ["cxtbMkr/"]);
    assert_eq!(
        column(auditor("audit list --result refused --since 1h --json"), "name"),
        ["app", "auditor"]
    );
    assert_eq!(auditor("audit list --until 2001-01-01").ok(), "");
    auditor("audit list --since yesterday").fails(2, "expected a time");

    assert!(notice(owner("audit disable --prefix sec")).contains("Nothing was enabled"));
    assert!(notice(owner("audit disable --keyspace typo")).contains("Another rule still covers"));
    assert_eq!(notice(owner("audit disable --prefix s")), "");
    owner("audit trim --before 9999-01-01").fails(2, "in the future");
    owner("audit trim --before 0s").ok();
    app("put secret v").ok();
    server.stop("TERM");
    assert_eq!(column(sandbox.local().run("audit list --json"), "action"), ["trim-audit"]);
    sandbox.local().run("audit list --follow").fails(2, "takes a server");
    assert_eq!(sandbox.local().run("keyspace list").ok(), ".access\ndefault\n");
}

#[test]
fn a_follower_goes_on_after_a_restart_of_the_server() {
    let sandbox = Sandbox::with_store("");
    sandbox.local().run("audit enable").ok();
    let address = free_address();
    let start = || {
        Server::start(
            sandbox.command(&format!("serve {LOCAL} --listen {address} --insecure-no-tls")),
        )
    };
    let server = start();
    let mut follow = sandbox.remote(&server).command("audit list --follow --action put");
    let mut follower =
        Process(follow.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let mut lines = BufReader::new(follower.0.stdout.take().unwrap()).lines();
    let mut put_and_see = |server: &Server, key: &str| {
        sandbox.remote(server).run(&format!("put {key} v")).ok();
        assert_eq!(lines.next().unwrap().unwrap().split('\t').nth(4), Some(key));
    };
    put_and_see(&server, "before");
    server.kill();
    put_and_see(&start(), "after");
}

#[test]
fn unsealing_rotation_backup_and_restore_are_always_recorded() {
    let sandbox = Sandbox::with_store("");
    ["ca init ca", "keygen wrong"].iter().for_each(|words| drop(sandbox.run(words).ok()));
    let server = Server::start(sandbox.command("serve --sealed --dir store --listen 127.0.0.1:0"));
    let unseal = |key| {
        let words = "unseal --ca ca --insecure-skip-attestation --key-file";
        sandbox.run(&format!("{words} {key} --endpoint {}", server.url))
    };
    unseal("wrong").fails(5, "");
    unseal("key").ok();
    run_as(&sandbox, &server, "owner", "rotate-key --new-key-file key2").ok();
    run_as(&sandbox, &server, "owner", "backup --to backups").ok();
    sandbox.run("restore --dir restored --key-file key2 --from backups").ok();
    sandbox.run("rotate-key --dir restored --key-file key2 --new-key-file key3").ok();
    for _ in 0..2 {
        sandbox.serve("--dir restored --key-file key3").stop("TERM");
    }
    let list = || sandbox.run("audit list --dir restored --key-file key3 --json");
    let entries = column(list(), "action").into_iter().zip(column(list(), "result"));
    let expected = "unseal done, unseal refused, rotate-key begun, rotate-key done, backup begun, \
                    rotate-key begun, rotate-key done, restore done";
    assert_eq!(
        Vec::from_iter(entries.map(|(action, result)| action + " " + &result)).join(", "),
        expected
    );
}

/// Has eight clients put keys and get them until `kill` has ended their server. Returns each call that
/// was answered, as its action and its key.
fn calls_until_killed(
    url: &str,
    options: ConnectOptions,
    round: usize,
    kill: impl FnOnce(),
) -> Vec<String> {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (client, mut tasks) =
        (runtime.block_on(Client::connect(url, options)).unwrap(), JoinSet::new());
    let count = std::sync::Arc::new(AtomicUsize::new(0));
    for task in 0..8 {
        let (client, count) = (client.clone(), count.clone());
        let calls = async move {
            let mut answered = Vec::new();
            for number in 0.. {
                let key = format!("{}{round}-{task}-{number}", ["a", "z"][number % 2]);
                let (action, result) = match task % 2 {
                    0 => ("put", client.put(&key, "v").await.map(drop)),
                    _ => ("get", client.get(&key).await.map(drop)),
                };
                let Ok(()) = result else { break };
                answered.push(format!("{action} {key}"));
                count.fetch_add(1, Relaxed);
            }
            answered
        };
        tasks.spawn_on(calls, runtime.handle());
    }
    while count.load(Relaxed) < 100 + 37 * round && tasks.try_join_next().is_none() {
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(tasks.len(), 8, "a call has failed before the kill");
    kill();
    runtime.block_on(tasks.join_all()).concat()
}

/// Each answered call has its entry, and a key is there just if its put has one.
fn check(run: impl Fn(&str) -> Run, answered: &[String]) {
    let list = || run("audit list --json --keyspace default");
    let entries = column(list(), "action").into_iter().zip(column(list(), "key"));
    let entries = BTreeSet::from_iter(entries.map(|(action, key)| action + " " + &key));
    let missing = Vec::from_iter(answered.iter().filter(|call| !entries.contains(*call)));
    assert!(missing.is_empty(), "{missing:?}");
    assert!(["get", "put"].iter().all(|kind| answered.iter().any(|call| call.starts_with(kind))));
    let recorded = Vec::from_iter(entries.iter().filter_map(|entry| entry.strip_prefix("put ")));
    assert_eq!(Vec::from_iter(run("scan --keys-only").ok().lines()), recorded);
}

#[test]
fn no_audited_call_is_answered_without_its_entry_across_kills() {
    let sandbox = Sandbox::with_store("");
    sandbox.local().run("audit enable --reads").ok();
    let mut answered = Vec::new();
    for round in 0..8 {
        let server = sandbox.serve(LOCAL);
        let url = server.url.clone();
        answered
            .extend(calls_until_killed(&url, ConnectOptions::default(), round, || server.kill()));
        check(|words| sandbox.local().run(words), &answered);
    }
}

#[test]
fn nor_is_one_in_a_cluster_whose_members_are_all_killed() {
    let mut cluster = Cluster::running();
    cluster.run("cluster split m").ok();
    cluster.run("audit enable --reads").ok();
    let mut answered = Vec::new();
    for round in 0..2 {
        cluster.run("cluster wait").ok();
        let (url, options) = (cluster.list([round]), cluster.connect_options());
        answered.extend(calls_until_killed(&url, options, round, || cluster.kill_all()));
        cluster.start_all();
        cluster.run("cluster recover").ok();
        cluster.run("cluster wait").ok();
        check(|words| cluster.run(words), &answered);
    }
    crate::support::eventually("both recoveries are recorded", || {
        cluster.run("audit list --action recover").ok().lines().count() == 2
    });
    cluster.run("backup --to backups").ok();
    cluster.sandbox.run("restore --dir restored --key-file key --from backups").ok();
    check(
        |words| cluster.sandbox.run(&format!("{words} --dir restored --key-file key")),
        &answered,
    );
}
