//! `ca server`, and the servers and witnesses that run with its certificates.

use sealstone_client::{Client, ConnectOptions};

use crate::cluster::Cluster;
use crate::readme::{script, shell};
use crate::support::{Etcd, LOCAL, Run, Sandbox, Server, eventually, free_address, has};

const PAGE: &str = include_str!("../../docs/deploy.md");

/// A store, and CAs in `ca` that have certified the server `db` for these hosts.
pub fn site(hosts: &str) -> Sandbox {
    let sandbox = Sandbox::with_store("");
    sandbox.run("ca init ca --no-enclave").ok();
    sandbox.run(&format!("ca server ca db {hosts}")).ok();
    sandbox
}

pub fn serve(sandbox: &Sandbox) -> Server {
    Server::start(sandbox.command(&format!("serve {LOCAL} --listen 127.0.0.1:0 --identity ca/db")))
}

fn put_as(sandbox: &Sandbox, identity: &str, server: &Server) -> Run {
    sandbox.run(&format!("put k v --endpoint {} --identity {identity}", server.url))
}

#[test]
fn the_guide_admits_a_client_over_mutual_tls_in_six_commands() {
    let address = free_address();
    let (_, port) = address.split_once(':').unwrap();
    let section = PAGE.split("\n## ").nth(1).unwrap().replace(":7700", &format!(":{port}"));
    let commands = script(&section);
    let commands = Vec::from_iter(commands.lines());
    assert!(commands.len() <= 6, "{commands:?}");

    let sandbox = Sandbox::new();
    let mut servers = Vec::new();
    for line in commands {
        let mut command = shell(&sandbox, &format!("exec {line}"));
        match line.starts_with("sealstone serve ") {
            true => servers.push(Server::start(command)),
            false => drop(Run::of(&mut command, b"").ok()),
        }
    }
    let put =
        |tls: &str| sandbox.run(&format!("put k v --endpoint https://localhost:{port} {tls}"));
    put("--identity ca/billing").ok();
    sandbox.run("ca client ca stranger").ok();
    put("--identity ca/stranger").fails(6, "no write right");
    put("--tls-ca ca/billing/ca.pem").fails(6, "");
}

#[test]
fn a_renewal_changes_the_hosts_of_a_running_server_and_keeps_the_key() {
    let sandbox = site("--host db.example");
    let before = sandbox.files("ca/db");
    let mut server = serve(&sandbox);
    put_as(&sandbox, "ca/owner", &server).fails(6, "not valid for");

    sandbox.run("ca server ca db --host 127.0.0.1").fails(2, "--renew");
    sandbox.run("ca server ca db --renew").fails(2, "--host");
    assert!(sandbox.files("ca/db") == before);
    sandbox.run("ca server ca db --renew --host db.example --host 127.0.0.1 --host [::1]").ok();
    let after = sandbox.files("ca/db");
    assert!(after.keys().eq(before.keys()) && after["server.key"] == before["server.key"]);
    eventually("it is taken up", || server.log().contains("Took up the renewed certificates"));
    put_as(&sandbox, "ca/owner", &server).ok();
}

#[tokio::test]
async fn a_broken_renewal_is_left_out_and_a_good_one_ends_no_connection() {
    let sandbox = site("--host 127.0.0.1");
    let mut server = serve(&sandbox);
    let owner = sandbox.files("ca/owner");
    let options = ConnectOptions::default().ca(&owner["ca.pem"]);
    let options = options.identity(&owner["client.pem"], &owner["client.key"]);
    let client = Client::connect(&server.url, options).await.unwrap();
    sandbox.run("ca init next --no-enclave").ok();
    sandbox.run("ca server next db --host 127.0.0.1").ok();
    let next = sandbox.files("next/db");
    let mut wait_for = |words: &str| eventually(words, || server.log().contains(words));

    std::fs::remove_file(sandbox.path("ca/db/server.pem")).unwrap();
    wait_for("kept the certificates: cannot read ca/db/server.pem");
    sandbox.write("ca/db/server.pem", &next["server.pem"]);
    wait_for("kept the certificates: the TLS certificate and key are not a usable pair");
    put_as(&sandbox, "ca/owner", &server).ok();

    for name in ["owner.pem", "client-ca.pem", "server.key"] {
        sandbox.write(&format!("ca/db/{name}"), &next[name]);
    }
    eventually("it is taken up", || server.log().contains("Their other owner counts after"));
    put_as(&sandbox, "next/owner", &server).fails(6, "no write right");
    let old_client =
        "--tls-ca next/owner/ca.pem --tls-cert ca/owner/client.pem --tls-key ca/owner/client.key";
    sandbox.run(&format!("get k --endpoint {} {old_client}", server.url)).fails(6, "no answer");
    // It could not connect again, as it trusts the old CA.
    assert_eq!(client.get("k").await.unwrap().unwrap(), b"v");
}

#[test]
fn a_certificate_is_renewed_beside_a_key_that_came_through_a_pipe() {
    let sandbox = site("--host db.example");
    let serve = format!(
        "mkfifo pipe; cat ca/db/server.key > pipe & exec sealstone serve {LOCAL} \
         --listen 127.0.0.1:0 --tls-cert ca/db/server.pem --tls-key pipe"
    );
    let mut server = Server::start(shell(&sandbox, &serve));
    sandbox.run("ca server ca db --renew --host 127.0.0.1").ok();
    eventually("it is taken up", || server.log().contains("Took up the renewed certificates"));
    sandbox.run(&format!("put k v --endpoint {} --tls-ca ca/owner/ca.pem", server.url)).ok();
}

#[test]
fn the_clients_of_an_enclave_trust_no_server_whose_key_is_on_a_host() {
    let sandbox = site("--host 127.0.0.1");
    sandbox.run("ca init enclaves").ok();
    sandbox.run("ca server enclaves db").fails(2, "--no-enclave");
    assert!(!sandbox.path("enclaves/db").exists());
    put_as(&sandbox, "enclaves/owner", &serve(&sandbox)).fails(6, "UnknownIssuer");

    let unseal = "unseal --ca ca --key-file key --insecure-skip-attestation --endpoint https://";
    sandbox.run(&format!("{unseal}{}", free_address())).fails(2, "was made with --no-enclave");
}

#[test]
fn mistakes_are_named() {
    let sandbox = site("");
    for (arguments, words) in [
        ("ca server ca other --host db:7700", "without a scheme or a port"),
        ("ca server ca other --host https://db", "without a scheme or a port"),
        ("ca server ca ..", "a server's name"),
        ("ca server ca owner", "never overwritten"),
        ("ca server ca owner --renew --host db", "server.pem"),
        ("ca server missing db", "--no-enclave"),
    ] {
        sandbox.run(arguments).fails(2, words);
    }
    for (options, words) in [
        ("--identity ca/owner", "`sealstone ca server`"),
        ("--identity ca/db --insecure-no-tls", "stands for"),
        ("--identity ca/db --client-ca x --owner-cert y", "stands for"),
    ] {
        sandbox.local().run(&format!("serve --listen 127.0.0.1:0 {options}")).fails(2, words);
    }
}

#[test]
fn each_member_of_a_cluster_has_an_identity() {
    let mut cluster = Cluster::planned();
    cluster.sandbox.run("ca init ca --no-enclave").ok();
    for member in &mut cluster.members {
        cluster.sandbox.run(&format!("ca server ca {} --host 127.0.0.1", member.dir)).ok();
        member.options = format!("--key-file key --identity ca/{}", member.dir);
        member.url = member.url.replace("http:", "https:");
    }
    cluster.start_all();
    cluster.sandbox.run("ca client ca app").ok();
    cluster.run("cluster init --identity ca/owner").ok();
    cluster.run("put k v --identity ca/app").fails(6, "no write right");
    cluster.run("access grant ca/app write --identity ca/owner").ok();
    cluster.run("put k v --identity ca/app").ok();
}

#[test]
fn etcd_is_a_witness_with_these_certificates() {
    if !has("etcd") {
        return;
    }
    let sandbox = Sandbox::new();
    for command in ["init ca --no-enclave", "server ca w1 --host 127.0.0.1", "client ca store"] {
        sandbox.run(&format!("ca {command}")).ok();
    }
    let files = [("cert", "server.pem"), ("key", "server.key"), ("trusted-ca", "client-ca.pem")];
    let dir = sandbox.path("ca/w1");
    let files = files.map(|(flag, file)| format!("--{flag}-file={}", dir.join(file).display()));
    let etcd = Etcd::start("https", &[&files[..], &["--client-cert-auth".into()]].concat());
    let tls = "--witness-ca ca/store/ca.pem --witness-cert ca/store/client.pem \
               --witness-key ca/store/client.key";
    sandbox.run(&format!("keygen key --witness {} {tls}", etcd.url)).ok();
    sandbox.local().run("init").ok();
    sandbox.local().run("put k v --durability stable").ok();
}
