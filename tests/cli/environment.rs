//! Variables stand in for options, and give way to what is typed.

use crate::cluster::Cluster;
use crate::support::{LOCAL, Run, Sandbox, Server};

const DIRECTORY: &str = "DIR=store KEY_FILE=key";

/// Runs a command with these variables, whose names are given without `SEALSTONE_`.
fn run(sandbox: &Sandbox, variables: &str, arguments: &str) -> Run {
    Run::of(&mut sandbox.command_with(variables, arguments), b"")
}

/// A store in which `k` is `local`, and a server on which it is `remote`.
fn two_stores() -> (Sandbox, Server) {
    let sandbox = Sandbox::with_store("");
    sandbox.run("keygen other").ok();
    let server = sandbox.serve("--dir served --key-file other --create");
    sandbox.local().run("put k local").ok();
    sandbox.remote(&server).run("put k remote").ok();
    (sandbox, server)
}

#[test]
fn what_is_typed_chooses_between_a_directory_and_a_server() {
    let (sandbox, server) = two_stores();
    let (endpoint, flag) =
        (format!("ENDPOINT={}", server.url), format!("--endpoint {}", server.url));
    let both = format!("{DIRECTORY} {endpoint}");
    for (variables, typed, value) in [
        (DIRECTORY, "", "local"),
        (&endpoint, "", "remote"),
        ("DIR=missing KEY_FILE=other", LOCAL, "local"),
        ("ENDPOINT=nonsense", &flag, "remote"),
        (&endpoint, LOCAL, "local"),
        (DIRECTORY, &flag, "remote"),
        (&both, "--dir store", "local"),
        (&both, "--key-file key", "local"),
        (&both, &flag, "remote"),
        (&format!("{endpoint} KEY_FILE=key MEMORY_BUDGET=16M"), "", "remote"),
        ("IDENTITY=missing", LOCAL, "local"),
        ("IDENTITY=missing", &flag, "remote"),
        (&format!("{DIRECTORY} ENDPOINT= KEYSPACE= IDENTITY=missing"), "", "local"),
    ] {
        for arguments in [format!("get k {typed}"), format!("{typed} get -- k")] {
            let found = run(&sandbox, variables, &arguments).ok();
            assert_eq!(found.trim(), value, "{variables} {arguments}");
        }
    }
    run(&sandbox, &both, "get k").fails(2, "SEALSTONE_DIR and SEALSTONE_ENDPOINT are both set");
    run(&sandbox, &both, "get k --dir store --endpoint nonsense").fails(2, "the server's");
}

#[test]
fn a_command_takes_only_the_variables_that_it_can_use() {
    let (sandbox, server) = two_stores();
    let all = format!("DIR=new KEY_FILE=key ENDPOINT={} IDENTITY=missing KEYSPACE=no", server.url);
    for command in
        ["keygen third", "init", "backup --to copies --dir new", "backup list --to copies"]
    {
        run(&sandbox, &all, command).ok();
    }
    let serve = sandbox.command_with(&all, "serve --listen 127.0.0.1:0 --insecure-no-tls");
    Server::start(serve).stop("TERM");
    Server::start(sandbox.command_with(&all, "")).stop("TERM");
    run(&sandbox, &all, "bench").fails(2, "takes a local --dir");
    assert_eq!(run(&sandbox, "JSON=true", &format!("get k {LOCAL}")).ok(), "local\n");
}

#[test]
fn a_servers_backup_takes_the_exported_key_unless_that_is_a_directorys() {
    let (sandbox, server) = two_stores();
    let backup = format!("backup --to copies --endpoint {}", server.url);
    run(&sandbox, "KEY_FILE=other", &format!("{backup} --keep 1")).ok();
    let unverified = run(&sandbox, DIRECTORY, &backup);
    assert!(unverified.stderr().contains("Not verified"));
    unverified.ok();
}

#[test]
fn a_failure_names_the_variables_that_were_taken() {
    let (sandbox, _server) = two_stores();
    run(&sandbox, "KEY_FILE=other", "get k --dir store")
        .fails(5, "environment: SEALSTONE_KEY_FILE.");
    let budget = format!("{DIRECTORY} MEMORY_BUDGET=lots");
    assert!(run(&sandbox, &budget, "get k").fails(2, "MiB").contains("SEALSTONE_MEMORY_BUDGET"));
    run(&sandbox, &budget, "get k --memory-budget 16M").ok();
    run(&sandbox, &format!("{DIRECTORY} KEYSPACE=other"), "get k").fails(2, "SEALSTONE_KEYSPACE");
    assert_eq!(run(&sandbox, DIRECTORY, "get no").fails(1, ""), "sealstone: key not found\n");
}

#[test]
fn a_sealed_server_takes_no_variable_and_its_owner_takes_them_all() {
    let sandbox = Sandbox::new();
    sandbox.run("keygen key").ok();
    sandbox.run("ca init ca").ok();
    let hosts = "DIR=store KEY_FILE=key IDENTITY=ca/owner MEMORY_BUDGET=lots LOG_FORMAT=json";
    let serve = "serve --sealed --listen 127.0.0.1:0";
    run(&sandbox, hosts, serve).fails(2, "needs --dir");
    let mut server = Server::start(sandbox.command_with(hosts, &format!("{serve} --dir store")));
    assert!(server.log().starts_with("Sealed"));

    let owners = format!("ENDPOINT={} KEY_FILE=key IDENTITY=ca/owner", server.url);
    run(&sandbox, &owners, "unseal --ca ca --create --insecure-skip-attestation").ok();
    run(&sandbox, &owners, "put k v").ok();
    let parts =
        "--tls-ca ca/owner/ca.pem --tls-cert ca/owner/client.pem --tls-key ca/owner/client.key";
    let stale = format!("ENDPOINT={} IDENTITY=missing", server.url);
    assert_eq!(run(&sandbox, &stale, &format!("get k {parts}")).ok(), "v\n");

    let mixed = format!("{owners} TLS_CA=missing");
    run(&sandbox, &mixed, "get k").fails(2, "SEALSTONE_IDENTITY and SEALSTONE_TLS_CA are both set");
    assert_eq!(run(&sandbox, &mixed, "get k --identity ca/owner").ok(), "v\n");
}

#[test]
fn a_cluster_is_made_and_used_through_variables() {
    let mut cluster = Cluster::planned();
    cluster.start_all();
    let variables = format!("ENDPOINT={} KEY_FILE=key KEYSPACE=app", cluster.list(0..3));
    for command in ["cluster init", "keyspace create app", "put k v", "cluster status"] {
        run(&cluster.sandbox, &variables, command).ok();
    }
    assert_eq!(cluster.run("get k --keyspace app").ok(), "v\n");
}

#[test]
fn an_exported_keyspace_changes_no_scope_in_silence() {
    let sandbox = Sandbox::with_store("");
    sandbox.local().run("put k v").ok();
    let exported = format!("{DIRECTORY} KEYSPACE=default");
    for command in ["audit enable", "audit disable", "audit list"] {
        run(&sandbox, &exported, command).fails(2, "SEALSTONE_KEYSPACE is set");
        run(&sandbox, &exported, &format!("{command} --keyspace default")).ok();
    }
    for command in ["access grant app read", "access revoke app read"] {
        run(&sandbox, "KEYSPACE=default", command).fails(2, "SEALSTONE_KEYSPACE is set");
    }
    run(&sandbox, "KEYSPACE=default", "access revoke app").fails(2, "--endpoint");
    run(&sandbox, &format!("{DIRECTORY} KEYSPACE="), "delete --all")
        .fails(2, "SEALSTONE_KEYSPACE is empty");
    assert_eq!(run(&sandbox, &exported, "get k").ok(), "v\n");
}
