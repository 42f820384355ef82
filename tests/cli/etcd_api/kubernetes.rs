//! A real kube-apiserver, on a server that its owner has unsealed, over mutual TLS.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::support::{Process, Run, Sandbox, Server, free_address, has};

const SECRET: &str = "hunter2-marker";

#[test]
fn kubernetes_keeps_its_objects_across_a_restart_and_no_secret_shows_on_disk() {
    if !has("kube-apiserver") || !has("kubectl") {
        return;
    }
    let sandbox = Sandbox::new();
    let store = free_address();
    let api = free_address();
    for command in ["keygen key", "ca init ca", "ca client ca kubernetes"] {
        sandbox.run(command).ok();
    }
    let start = || {
        let server =
            Server::start(sandbox.command(&format!("serve --sealed --dir store --listen {store}")));
        let options = "--ca ca --key-file key --create --insecure-skip-attestation --etcd-api --etcd-progress-interval 5";
        sandbox.run(&format!("unseal --endpoint {} {options}", server.url)).ok();
        server
    };
    let server = start();
    sandbox
        .remote(&server)
        .run("access grant ca/kubernetes admin --keyspace .etcd --identity ca/owner")
        .ok();

    sandbox.write("tokens", "token,admin,1,system:masters\n");
    let client = "ca/kubernetes/client";
    let port = api.split(':').nth(1).unwrap();
    let flags = format!(
        "--etcd-servers https://{store} --etcd-cafile ca/kubernetes/ca.pem --etcd-certfile {client}.pem \
         --etcd-keyfile {client}.key --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port} \
         --endpoint-reconciler-type none --cert-dir certs --token-auth-file tokens --authorization-mode RBAC \
         --service-cluster-ip-range 10.0.0.0/24 --service-account-issuer test \
         --service-account-key-file {client}.pem --service-account-signing-key-file {client}.key"
    );
    let mut apiserver = Command::new("kube-apiserver");
    apiserver
        .current_dir(sandbox.path(""))
        .args(flags.split_whitespace().collect::<Vec<_>>().chunks(2).map(|it| it.join("=")));
    let _apiserver =
        Process(apiserver.stderr(File::create(sandbox.path("log")).unwrap()).spawn().unwrap());

    let kubectl = |arguments: &str| {
        let mut command = Command::new("kubectl");
        let flags = format!(
            "--kubeconfig /dev/null --cache-dir cache --server https://{api} --token token --certificate-authority certs/apiserver.crt"
        );
        command.current_dir(sandbox.path("")).args(flags.split(' ').chain(arguments.split(' ')));
        command
    };
    let run = |arguments: &str| Run::of(&mut kubectl(arguments), b"");
    let wait_until_ready = || {
        let is_ready = |_| {
            std::thread::sleep(Duration::from_millis(500));
            ["get --raw /readyz", "get namespace default"]
                .iter()
                .all(|it| run(it).0.status.success())
        };
        assert!((0..200).any(is_ready), "{}", fs::read_to_string(sandbox.path("log")).unwrap());
    };
    wait_until_ready();
    run(&format!("create secret generic first --from-literal password={SECRET}")).ok();
    run("create configmap first --from-literal colour=red").ok();
    let watches = ["secret", "configmap"].map(|kind| {
        let mut watch = kubectl(&format!("get {kind} --watch --output-watch-events --no-headers"));
        let mut child = watch.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut events =
            lines.map(|line| line.split_whitespace().take(2).collect::<Vec<_>>().join(" "));
        assert_eq!(events.next().unwrap(), "ADDED first");
        (Process(child), events)
    });

    server.kill();
    let server = start();
    wait_until_ready();
    assert_eq!(run("get secret first -o go-template={{.data.password|base64decode}}").ok(), SECRET);
    for command in
        ["create secret generic second", "create configmap second", "delete secret,configmap first"]
    {
        run(command).ok();
    }
    assert_eq!(run("get secret,configmap -o name").ok(), "secret/second\nconfigmap/second\n");
    for (_watch, events) in watches {
        assert_eq!(events.take(2).collect::<Vec<_>>(), ["ADDED second", "DELETED first"]);
    }
    server.kill();
    for (name, bytes) in sandbox.files("store") {
        let text = String::from_utf8_lossy(&bytes);
        assert!(
            ![SECRET, "aHVudGVyMi", "/registry/"].iter().any(|marker| text.contains(marker)),
            "{name}"
        );
    }
}
