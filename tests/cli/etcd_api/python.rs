//! Python programs that speak to etcd's JSON gateway: Patroni, and OpenStack's `etcd3gw`.

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};

use super::Site;
use crate::cluster::Cluster;
use crate::support::{Process, Run, Sandbox, eventually, free_address, has, skip_without};

#[test]
fn etcd3gw_works() {
    if !Command::new("python3")
        .args(["-c", "import etcd3gw"])
        .output()
        .is_ok_and(|it| it.status.success())
    {
        return skip_without("etcd3gw");
    }
    let site = Site::new();
    let server = site.start();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/etcd_api/with_etcd3gw.py");
    let port = server.url.rsplit(':').next().unwrap();
    assert_eq!(Run::of(Command::new("python3").args([script, port]), b"").ok(), "passed\n");
}

/// A Patroni, and the PostgreSQL that it runs.
struct Node<'a> {
    patroni: Option<Process>,
    name: &'static str,
    address: String,
    sandbox: &'a Sandbox,
}

impl<'a> Node<'a> {
    fn new(cluster: &'a Cluster, name: &'static str) -> Self {
        let (address, api) = (free_address(), free_address());
        let hosts = Vec::from_iter(cluster.members.iter().map(|it| it.url.replace("http://", "")));
        let user = json!({"username": "postgres"});
        let config = json!({
            "scope": "shop",
            "name": name,
            "etcd3": {"hosts": hosts, "username": "root", "password": "secret"},
            "restapi": {"listen": api, "connect_address": api},
            "watchdog": {"mode": "off"},
            "bootstrap": {
                "dcs": {"ttl": 20, "loop_wait": 1, "retry_timeout": 9},
                "initdb": ["no-sync", {"auth": "trust"}],
            },
            "postgresql": {
                "listen": address,
                "connect_address": address,
                "data_dir": cluster.sandbox.path(name),
                "pgpass": cluster.sandbox.path(format!("{name}.pgpass")),
                "authentication": {"superuser": user, "replication": user},
                "basebackup": {"checkpoint": "fast"},
                "parameters": {"unix_socket_directories": "", "fsync": "off", "shared_buffers": "8MB"},
            },
        });
        cluster.sandbox.write(&format!("{name}.yml"), config.to_string());
        let mut node = Self { patroni: None, name, address, sandbox: &cluster.sandbox };
        node.start();
        node
    }

    /// PostgreSQL refuses to run as root, so it is shown another user. In a namespace of their own,
    /// all processes die with the one that the test kills, as they would with their machine.
    fn start(&mut self) {
        let mut command = Command::new("unshare");
        command.args([
            "--map-user=65534",
            "--map-group=65534",
            "--pid",
            "--mount-proc",
            "--kill-child",
        ]);
        command.args(["patroni", &format!("{}.yml", self.name)]).current_dir(self.sandbox.path(""));
        let log = File::options().create(true).append(true).open(self.log()).unwrap();
        self.patroni =
            Some(Process(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()));
    }

    fn log(&self) -> std::path::PathBuf {
        self.sandbox.path(format!("{}.log", self.name))
    }

    fn sql(&self, query: &str) -> Option<String> {
        let url = format!("postgresql://postgres@{}/postgres", self.address);
        let output = Command::new("psql").args([&url, "-XAtqc", query]).output().unwrap();
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    fn leader(&self) -> Option<String> {
        let mut list = Command::new("patronictl");
        list.args(["-c", &format!("{}.yml", self.name), "list", "-f", "json"])
            .current_dir(self.sandbox.path(""));
        let members: Vec<Value> = serde_json::from_slice(&list.output().unwrap().stdout).ok()?;
        Some(members.iter().find(|it| it["Role"] == "Leader")?["Member"].as_str()?.into())
    }
}

impl Drop for Node<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(self.log()).unwrap_or_default());
        }
    }
}

#[test]
fn patroni_fails_postgresql_over_and_outlasts_the_loss_of_a_member() {
    if !["patroni", "initdb", "psql", "unshare", super::etcdctl::ETCDCTL].into_iter().all(has) {
        return;
    }
    let cluster = Cluster::running();
    for command in ["user add root:secret", "auth enable"] {
        super::etcdctl::etcdctl(&cluster.members[0].url, command).ok();
    }
    let mut first = Node::new(&cluster, "first");
    eventually("the first leads", || first.leader().as_deref() == Some("first"));
    first.sql("create table orders as select 1 as number").unwrap();
    let second = Node::new(&cluster, "second");
    let total = |node: &Node| node.sql("select sum(number) from orders");
    eventually("the second follows", || total(&second).as_deref() == Some("1"));
    assert_eq!(second.sql("insert into orders values (10)"), None);

    cluster.while_paused(cluster.leader(), || {
        first.patroni = None;
        eventually("the second takes writes", || {
            second.sql("insert into orders values (2)").is_some()
        });
    });
    eventually("the second leads", || second.leader().as_deref() == Some("second"));
    fs::remove_dir_all(cluster.sandbox.path("first")).unwrap();
    first.start();
    eventually("the first follows", || total(&first).as_deref() == Some("3"));
}
