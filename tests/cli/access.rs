//! `access`, and replacing the owner's certificate.

use crate::certificates::{serve, site};
use crate::support::{Run, Sandbox, Server};

pub fn run_as(sandbox: &Sandbox, server: &Server, client: &str, words: &str) -> Run {
    sandbox.run(&format!("{words} --endpoint {} --identity ca/{client}", server.url))
}

/// What a command that succeeds, and prints nothing, says on standard error.
#[track_caller]
pub fn notice(run: Run) -> String {
    let notice = run.stderr();
    assert_eq!(run.ok(), "");
    notice
}

#[test]
fn clients_go_by_name_and_a_change_that_does_nothing_says_so() {
    let sandbox = site("--host 127.0.0.1");
    let server = serve(&sandbox);
    let owner = |words: &str| run_as(&sandbox, &server, "owner", words);
    sandbox.run("ca client ca app").ok();
    assert!(notice(owner("access revoke ca/app")).contains("had no rights"));
    assert_eq!(notice(owner("access grant ca/app/client.pem append --prefix log/")), "");
    assert!(notice(owner("access grant app read --keyspace typo")).contains("no keyspace typo"));
    assert_eq!(notice(owner("access grant app read --keyspace .etcd")), "");
    let listed = owner("access list --json").json_lines();
    assert_eq!(
        [&listed[0]["name"], &listed[0]["right"], &listed[0]["prefix"]],
        ["app", "append", "log/"]
    );

    assert!(notice(owner("access revoke app append")).contains("no such grant"));
    owner("access revoke app --keyspace typo").fails(2, "name one of them");
    for name in ["typo", ".etcd"] {
        assert_eq!(notice(owner(&format!("access revoke app read --keyspace {name}"))), "");
    }
    assert!(owner("access list").ok().ends_with("\tapp\tappend\t*\tlog/\n"));
    run_as(&sandbox, &server, "app", "put log/1 v").ok();
    run_as(&sandbox, &server, "app", "put log/1 w").fails(6, "may only append");

    std::fs::rename(sandbox.path("ca/app"), sandbox.path("lost")).unwrap();
    sandbox.run("ca client ca app").ok();
    owner("access grant ca/app read").ok();
    owner("access revoke app").fails(2, "several clients have this name");
    assert_eq!(notice(owner("access revoke ca/app")), "");
    assert_eq!(notice(owner("access revoke app")), "");
    assert_eq!(owner("access list").ok(), "");
    owner("access revoke app").fails(2, "cannot read app");
}

#[test]
fn a_nightly_job_needs_only_the_right_to_back_up() {
    let sandbox = site("--host 127.0.0.1");
    let server = serve(&sandbox);
    sandbox.run("ca client ca job").ok();
    run_as(&sandbox, &server, "owner", "access grant ca/job backup").ok();
    run_as(&sandbox, &server, "owner", "put k v").ok();
    run_as(&sandbox, &server, "job", "backup --to backups").ok();
    run_as(&sandbox, &server, "job", "get k").fails(6, "no read right");
    sandbox.run("restore --dir restored --key-file key --from backups").ok();
    assert_eq!(sandbox.run("get k --dir restored --key-file key").ok(), "v\n");
}

#[test]
fn the_owners_certificate_is_replaced_while_the_server_runs_or_after_its_loss() {
    let sandbox = site("--host 127.0.0.1");
    let server = serve(&sandbox);
    sandbox.run("ca owner ca").ok();
    sandbox.run("ca owner ca").fails(2, "may still be some server's owner");
    run_as(&sandbox, &server, "owner", "put k v").fails(6, "no write right");
    run_as(&sandbox, &server, "owner.old", "access replace-owner ca/owner").ok();
    run_as(&sandbox, &server, "owner", "put k v").ok();
    run_as(&sandbox, &server, "owner.old", "get k").fails(6, "no read right");
    server.stop("TERM");

    std::fs::rename(sandbox.path("ca/owner"), sandbox.path("ca/lost")).unwrap();
    sandbox.run("ca owner ca").ok();
    sandbox.run("ca server ca db --renew --host 127.0.0.1").ok();
    let server = serve(&sandbox);
    run_as(&sandbox, &server, "owner", "audit trim --before-id 1").ok();
    for earlier in ["owner.old", "lost"] {
        run_as(&sandbox, &server, earlier, "get k").fails(6, "no read right");
    }
}
