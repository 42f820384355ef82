//! The alert rules in `deploy/` name only metrics that real processes export.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::net::TcpStream;

use crate::support::{LOCAL, Process, Sandbox, eventually, free_address};

const RULES: &str = include_str!("../../deploy/alerts.yml");

fn page(address: &str) -> io::Result<String> {
    let mut socket = TcpStream::connect(address)?;
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    io::read_to_string(socket)
}

/// Waits until the page at `address` has `words`, and returns it.
fn page_with(address: &str, words: &str) -> String {
    let mut text = String::new();
    eventually(&format!("the metrics have {words}"), || {
        text = page(address).unwrap_or_default();
        text.contains(words)
    });
    text
}

fn servers_page() -> String {
    let (sandbox, metrics) = (Sandbox::with_store(""), free_address());
    let server = sandbox.serve(&format!("{LOCAL} --metrics-listen {metrics}"));
    sandbox.remote(&server).run("put k v").ok();
    // The rules tell Sealstone's calls from etcd's by this label.
    page_with(&metrics, "sealstone_calls_total{method=\"/sealstone.")
}

fn members_and_watchers_pages() -> String {
    let (sandbox, member, watcher) = (Sandbox::new(), free_address(), free_address());
    sandbox.run("keygen key").ok();
    let peer = free_address();
    let server = sandbox.serve(&format!("{LOCAL} --peer-listen {peer} --metrics-listen {member}"));
    let cluster = sandbox.remote(&server);
    cluster.run("cluster init").ok();
    let watch = format!("cluster recover --watch --metrics-listen {watcher}");
    let _watcher = Process(cluster.command(&watch).spawn().unwrap());
    page_with(&member, "sealstone_member_") + &page_with(&watcher, "sealstone_watcher_")
}

#[test]
fn the_alerts_name_only_metrics_that_are_exported() {
    let pages = servers_page() + &members_and_watchers_pages();
    let exported: BTreeSet<&str> =
        pages.lines().filter_map(|line| line.split([' ', '{']).next()).collect();
    let named: BTreeSet<&str> = RULES
        .split(|it: char| !it.is_ascii_alphanumeric() && it != '_')
        .filter(|word| word.starts_with("sealstone_"))
        .collect();
    assert!(!named.is_empty());
    let missing = Vec::from_iter(named.difference(&exported));
    assert!(missing.is_empty(), "nothing exports {missing:?}");
}
