//! `--endpoint` with a list.

use std::net::TcpListener;

use crate::support::{LOCAL, Sandbox};

#[test]
fn commands_use_an_endpoint_that_answers() {
    let sandbox = Sandbox::with_store("");
    let server = sandbox.serve(LOCAL);
    // A socket that is never read is like a paused server.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let list = format!("--endpoint http://{},{},", silent.local_addr().unwrap(), server.url);
    let store = sandbox.store(&list);
    store.run("put k v").ok();
    assert_eq!(store.run("scan").ok(), "k\tv\n");
    store.run("backup --to backups").ok();
    for command in ["verify", "compact", "stats"] {
        let run = store.run(command);
        assert!(run.stderr().contains("only one server"), "{command}");
        run.ok();
    }
    assert!(!sandbox.remote(&server).run("verify").stderr().contains("only one server"));
}

#[test]
fn an_unusable_list_is_bad_usage() {
    let sandbox = Sandbox::new();
    let run = |command: &str, list: &str| sandbox.run(&format!("{command} --endpoint {list}"));
    run("get k", ",").fails(2, "no endpoint");
    run("get k", "http://127.0.0.1:1,127.0.0.1:2").fails(2, "\"127.0.0.1:2\"");
    run("get k", "https://127.0.0.1:1,http://127.0.0.1:2").fails(2, "mix");
    run("get k", "https://127.0.0.1:1,https://127.0.0.1:2").fails(2, "--tls-ca");
    let unseal = "unseal --key-file key --ca ca --insecure-skip-attestation";
    run(unseal, "https://127.0.0.1:1,https://127.0.0.1:2").fails(2, "once for each");
}
