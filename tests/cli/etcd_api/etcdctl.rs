//! The `etcdctl` commands that people type work against Sealstone.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::Site;
use crate::support::{Etcd, Process, Run, has};

const ETCDCTL: &str = "etcdctl-3.7";

fn command(url: &str, arguments: &str) -> Command {
    let mut command = Command::new(ETCDCTL);
    command.args(["--endpoints", url, "--command-timeout", "60s"]).args(arguments.split(' '));
    command
}

/// A command that keeps running, and the lines that it prints.
fn follow(url: &str, arguments: &str) -> (Process, impl Iterator<Item = String> + use<>) {
    let mut child =
        command(url, arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    (Process(child), lines)
}

#[test]
fn etcdctl_works() {
    if !has(ETCDCTL) {
        return;
    }
    let site = Site::new();
    let server = site.start();
    let url = &server.url;
    let run = |arguments: &str| Run::of(&mut command(&server.url, arguments), b"");
    let (_watch, mut events) = follow(url, "watch --prefix k --rev 1");
    assert_eq!([run("put k1 a"), run("put k2 b")].map(Run::ok), ["OK\n"; 2]);
    assert_eq!(run("get --prefix k").ok(), "k1\na\nk2\nb\n");
    let txn = b"value(\"k1\") = \"a\"\n\nput k1 c\nget k1\n\n\n";
    assert_eq!(Run::of(&mut command(url, "txn"), txn).ok(), "SUCCESS\n\nOK\n\nk1\nc\n");
    assert_eq!([run("del k2"), run("get k2 --rev 3")].map(Run::ok), ["1\n", "k2\nb\n"]);
    assert_eq!(
        events.by_ref().take(12).collect::<Vec<_>>().join(" "),
        "PUT k1 a PUT k2 b PUT k1 c DELETE k2 "
    );
    run("compact 5 --physical").ok();
    run("get k2 --rev 3").fails(1, "required revision has been compacted");

    let lease = run("lease grant 600").ok().split(' ').nth(1).unwrap().to_owned();
    run(&format!("put k3 d --lease {lease}")).ok();
    assert!(run(&format!("lease timetolive {lease} --keys")).ok().contains("[k3]"));
    assert!(run(&format!("lease keep-alive --once {lease}")).ok().contains("TTL(600)"));
    assert!(run("lease list").ok().contains(&lease));
    run(&format!("lease revoke {lease}")).ok();
    assert_eq!(events.take(5).collect::<Vec<_>>().join(" "), "PUT k3 d DELETE k3");

    // The second gets the lock once the first has died and its lease has run out.
    let (holder, mut held) = follow(url, "lock --ttl 2 mutex");
    assert!(held.next().unwrap().starts_with("mutex/"));
    drop(holder);
    assert_eq!(run("lock mutex echo mine").ok(), "mine\n");
    let (_candidate, mut elected) = follow(url, "elect office ada");
    assert_eq!(elected.nth(1).unwrap(), "ada");
    let (_listener, mut leader) = follow(url, "elect --listen office");
    assert_eq!(leader.nth(1).unwrap(), "ada");

    assert!(run("endpoint health -w json").ok().contains(r#""health":true"#));
    assert!(run("endpoint status --cluster").ok().contains("3.7.0"));
    run("member remove 1").fails(1, "Unimplemented");
}

#[test]
fn data_moves_over_from_etcd() {
    if !has(ETCDCTL) || !has("etcd") {
        return;
    }
    let etcd = Etcd::start("http", &[]);
    let site = Site::new();
    let server = site.start();
    Run::of(&mut command(&etcd.url, "put before 1"), b"").ok();
    let _mirror = follow(&etcd.url, &format!("make-mirror {}", server.url));
    Run::of(&mut command(&etcd.url, "put during 2"), b"").ok();
    let has_arrived = |_| {
        std::thread::sleep(Duration::from_millis(100));
        Run::of(&mut command(&server.url, "get --from-key a"), b"").ok() == "before\n1\nduring\n2\n"
    };
    assert!((0..600).any(has_arrived));
}
