//! `sealstone` with no arguments.

use std::fs;

use crate::support::{Sandbox, Server};

#[test]
fn it_sets_itself_up_explains_itself_and_keeps_its_data() {
    let sandbox = Sandbox::new();
    let server = Server::start(sandbox.command(""));
    assert!(server.url.starts_with("http://127.0.0.1:"));
    sandbox.remote(&server).run("put k v").ok();
    let next_step = format!("put --endpoint {}", server.url);
    let greeting = server.stop("INT");
    assert!(greeting.contains("does not protect") && greeting.contains(&next_step), "{greeting}");

    let server = Server::start(sandbox.command(""));
    assert_eq!(sandbox.remote(&server).run("get k").ok(), "v\n");
    sandbox.run("").fails(6, "in use");
    server.stop("TERM");

    fs::remove_file(sandbox.path("sealstone-dev/key")).unwrap();
    sandbox.run("").fails(6, "lost its key");
    assert!(!sandbox.path("sealstone-dev/key").exists());
}

#[test]
fn a_first_start_that_died_halfway_is_finished_by_the_second() {
    let half_a_key = |sandbox: &Sandbox| sandbox.write("sealstone-dev/key.new", "seals");
    let only_a_key = |sandbox: &Sandbox| drop(sandbox.run("keygen sealstone-dev/key").ok());
    let empty_store = |sandbox: &Sandbox| {
        only_a_key(sandbox);
        fs::create_dir(sandbox.path("sealstone-dev/store")).unwrap();
    };
    let empty_manifest = |sandbox: &Sandbox| {
        empty_store(sandbox);
        sandbox.write("sealstone-dev/store/000000-000001.manifest", "");
    };

    let remains: [&dyn Fn(&Sandbox); 4] = [&half_a_key, &only_a_key, &empty_store, &empty_manifest];
    for leave_remains in remains {
        let sandbox = Sandbox::new();
        fs::create_dir(sandbox.path("sealstone-dev")).unwrap();
        leave_remains(&sandbox);
        let server = Server::start(sandbox.command(""));
        sandbox.remote(&server).run("put k v").ok();
    }
}
