//! The README's shell commands do what their comments say.

use std::env;
use std::path::Path;
use std::process::Command;

use crate::support::{BINARY, Run, Sandbox, Server};

const README: &str = include_str!("../../README.md");

/// A command must succeed, unless its comment is `exit N`; `prints TEXT` gives its output.
fn checked(line: &str) -> String {
    let (command, comment) = line.split_once(" # ").unwrap_or((line, ""));
    match comment.split_once(' ') {
        Some(("exit", status)) => {
            format!("status=0; {command} || status=$?; test $status = {status}")
        }
        Some(("prints", text)) => format!("output=$({command}); test \"$output\" = '{text}'"),
        _ => command.into(),
    }
}

/// The commands in a page's `sh` blocks, but for Cargo's, with their checks.
pub fn script(page: &str) -> String {
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let commands = blocks.flat_map(str::lines).filter(|line| !line.starts_with("cargo "));
    commands.map(checked).collect::<Vec<_>>().join("\n")
}

/// Prepares a shell that runs `script` with the built binary, and ends at the first failure.
pub fn shell(sandbox: &Sandbox, script: &str) -> Command {
    let path =
        format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), env::var("PATH").unwrap());
    let mut shell = crate::support::without_variables(Command::new("sh"));
    shell.args(["-eux", "-c", script]).env("PATH", path).current_dir(sandbox.path("."));
    shell
}

#[test]
fn the_commands_in_the_readme_work() {
    let sandbox = Sandbox::new();
    // The built binary stands in for `cargo run` and `cargo install`, on a port that is free.
    let server = Server::start(sandbox.command(""));
    let script = script(&README.replace("http://127.0.0.1:7700", &server.url));
    assert!(script.contains("test $status = 3") && script.contains("test $status = 4"));
    Run::of(&mut shell(&sandbox, &script), b"").ok();
}
