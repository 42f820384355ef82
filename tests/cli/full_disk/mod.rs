//! A real, small file system that fills up.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use sealstone_client::Reason;

use crate::support::{Process, Sandbox, Workload, skip};

const STORE: &str = "--dir disk/store --key-file key --memory-budget 8M";

/// Mounts a tmpfs at `disk`. It lives in the returned process's namespace, and so ends with it.
fn mount_disk(sandbox: &Sandbox) -> Option<Process> {
    let mount_point = sandbox.path("mount");
    fs::create_dir(&mount_point).unwrap();
    let script = r#"mount -t tmpfs -o size=64m tmpfs "$0" && cd "$0" && echo mounted && exec cat"#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(&mount_point);
    let holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map(Process);
    let mounted = holder.ok().and_then(|mut holder| {
        BufReader::new(holder.0.stdout.take()?).lines().next()?.ok()?;
        symlink(format!("/proc/{}/cwd", holder.0.id()), sandbox.path("disk")).unwrap();
        fs::read_dir(sandbox.path("disk")).ok().map(|_| holder)
    });
    if mounted.is_none() {
        skip("this user may not mount a tmpfs with `unshare --map-root-user --mount`");
    }
    mounted
}

fn leave_free(sandbox: &Sandbox, bytes: u64) {
    let mut ballast = File::create(sandbox.path("disk/ballast")).unwrap();
    let full = io::copy(&mut io::repeat(1).take(1 << 30), &mut ballast).unwrap_err();
    assert_eq!(full.kind(), io::ErrorKind::StorageFull);
    ballast.set_len(ballast.metadata().unwrap().len() - bytes).unwrap();
}

fn free_the_disk(sandbox: &Sandbox) {
    fs::remove_file(sandbox.path("disk/ballast")).unwrap();
}

#[test]
fn a_server_whose_disk_fills_keeps_reading_and_loses_nothing() {
    let sandbox = Sandbox::new();
    let Some(_disk) = mount_disk(&sandbox) else { return };
    sandbox.run("keygen key").ok();
    let store = sandbox.store(STORE);
    store.run("init").ok();
    let mut workload = Workload::new();

    // The space runs out in the log, in a flush or in a compaction, depending on how much is left.
    for free_kib in [0, 100, 1500, 3000, 5000] {
        let server = sandbox.serve(STORE);
        workload.check(&server);
        leave_free(&sandbox, free_kib << 10);
        let failures = workload.write(&server.url, 0, || {});
        assert!(!failures.is_empty(), "{free_kib} KiB did not fill");
        for failure in failures {
            let reasons = [Reason::Io, Reason::OutcomeUnknown, Reason::WritesHalted].map(Some);
            assert!(reasons.contains(&failure.reason()), "{failure:?}");
        }
        workload.check_running(&server);
        server.kill();

        store.run("verify").ok();
        free_the_disk(&sandbox);
    }

    let server = sandbox.serve(STORE);
    workload.check(&server);
    let failures = workload.write(&server.url, 0, || {});
    assert!(failures.is_empty(), "{failures:?}");
    workload.check(&server);
}

#[test]
fn commands_fail_on_a_full_disk_and_work_once_there_is_room() {
    let sandbox = Sandbox::new();
    let Some(_disk) = mount_disk(&sandbox) else { return };
    sandbox.run("keygen key").ok();
    let store = sandbox.store(STORE);
    let line = |n| format!("{{\"key\":\"{n:04}\",\"value\":\"{}\"}}\n", "v".repeat(1000));
    let records: String = (0..2000).map(line).collect();

    leave_free(&sandbox, 0);
    sandbox.run("keygen disk/key").fails(6, "No space");
    store.run("init").fails(6, "No space");
    free_the_disk(&sandbox);
    sandbox.run("keygen disk/key").ok();
    store.run("init").ok();

    leave_free(&sandbox, 1 << 20);
    store.feed("import -", &records).fails(6, "No space");
    let partial = store.run("export").ok();
    assert!(!partial.is_empty() && records.starts_with(&partial));
    free_the_disk(&sandbox);
    store.feed("import -", &records).ok();

    for (free_kib, command) in [(0, "put lost write"), (500, "compact")] {
        leave_free(&sandbox, free_kib << 10);
        store.run(command).fails(6, "No space");
        assert!(store.run("export").ok() == records);
        free_the_disk(&sandbox);
    }
    store.run("compact").ok();
    store.run("verify").ok();
    assert!(store.run("export").ok() == records);
}

#[test]
fn these_tests_fail_where_they_must_run_and_cannot_mount() {
    let mut tests = Command::new(std::env::current_exe().unwrap());
    tests.arg("a_server_whose_disk_fills").env("PATH", "").env("SEALSTONE_REQUIRE_TOOLS", "1");
    let output = tests.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("may not be skipped"));
    assert!(!output.status.success());
}
