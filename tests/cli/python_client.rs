//! The Python client's own tests pass against the built server.

use std::process::Command;

use crate::support::{BINARY, Sandbox, has, skip_without};

#[test]
fn the_python_client_passes_its_tests() {
    for (module, package) in [("pytest", "pytest"), ("grpc_tools", "grpcio-tools")] {
        let import = Command::new("python3").args(["-c", &format!("import {module}")]).output();
        if !import.is_ok_and(|it| it.status.success()) {
            return skip_without(package);
        }
    }
    if !has("openssl") {
        return;
    }
    let sandbox = Sandbox::new();
    let output = Command::new("python3")
        .args(["-B", "-m", "pytest", "-q", "--tb=short", "--basetemp"])
        .arg(sandbox.path("tests"))
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/clients/python"))
        .env("SEALSTONE_BINARY", BINARY)
        .output()
        .unwrap();
    let report = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&report));
}
