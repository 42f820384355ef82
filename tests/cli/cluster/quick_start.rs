//! The quick start of `docs/cluster.md` does what its comments say.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::readme::{script, shell};
use crate::support::{Sandbox, free_address, without_variables};

const PAGE: &str = include_str!("../../../docs/cluster.md");

#[test]
fn the_quick_start_works() {
    let section = PAGE.split("\n## ").find(|it| it.starts_with("Quick start")).unwrap();
    let mut script = script(section);
    for port in [7711, 7712, 7713, 7721, 7722, 7723] {
        script = script.replace(&format!("127.0.0.1:{port}"), &free_address());
    }
    assert!(script.contains("cluster init") && script.contains("cluster recover"));

    let sandbox = Sandbox::new();
    let trace = File::create(sandbox.path("trace")).unwrap();
    let mut command = without_variables(shell(&sandbox, &script));
    command.stdout(trace.try_clone().unwrap()).stderr(trace);
    // The script gets a process group of its own, so that a failure leaves no member behind.
    let mut child = command.process_group(0).spawn().unwrap();
    let status = child.wait().unwrap();
    if !status.success() {
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    }
    assert!(status.success(), "{}", fs::read_to_string(sandbox.path("trace")).unwrap());
}
