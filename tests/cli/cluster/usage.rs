//! Mistakes on the command line, and endpoints that are no members.

use crate::support::{LOCAL, Mock, Sandbox, free_address};

#[test]
fn bad_usage_is_2() {
    let sandbox = Sandbox::with_store("");
    sandbox.write("garbled", "hb2-0-cut");
    sandbox.run("cluster status").fails(2, "--endpoint");
    sandbox.run("cluster init --endpoint ,").fails(2, "no endpoint");
    sandbox.run(&format!("cluster init --endpoint {}", free_address())).fails(2, "not an endpoint");
    sandbox
        .run(&format!("cluster wait --endpoint https://{}", free_address()))
        .fails(2, "--tls-ca");
    let nobody = sandbox.store(&format!("--endpoint http://{}", free_address()));
    for (command, words) in [
        ("init --dir store", "no other"),
        ("status --keyspace users", "no other"),
        ("wait --timeout soon", "seconds"),
        ("add", "MEMBER"),
        ("add 3", "client URL or its peer address"),
        ("add localhost", "HOST:PORT"),
        ("add localhost/a:1", "HOST:PORT"),
        ("add 0.0.0.0:1", "HOST:PORT"),
        ("add localhost:1,localhost:2", "one member"),
        ("add ftp://localhost:1", "not an endpoint"),
        ("remove localhost:70000", "HOST:PORT"),
        ("recover --timeout 601", "1 to 600"),
        ("recover --expect hb2-0-cut", "not a whole one"),
        ("recover --heartbeat-file garbled", "not a whole one"),
        ("recover --watch --heartbeat-file garbled", "not a whole one"),
    ] {
        nobody.run(&format!("cluster {command}")).fails(2, words);
    }
}

#[test]
fn a_single_server_is_told_from_a_member_at_once() {
    let sandbox = Sandbox::with_store("");
    let server = sandbox.serve(LOCAL);
    for command in ["init", "wait", "status", "remove 1", "recover", "recover --watch"] {
        sandbox.remote(&server).run(&format!("cluster {command}")).fails(2, "--peer-listen");
    }
}

#[test]
fn a_servers_words_cannot_drive_the_terminal() {
    let mock = Mock::grpc("%1B[2Jboo");
    let run = Sandbox::new().run(&format!("cluster status --endpoint {}", mock.url));
    assert!(!run.fails(6, "boo").contains('\x1b'));
}
