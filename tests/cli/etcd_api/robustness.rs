//! etcd's own traffic and validator, on three members that are killed, paused, wiped and rolled back.
//! The program is built from `tests/robustness`.

use crate::support::{BINARY, Run, has, program};

#[test]
fn a_failing_cluster_keeps_etcds_guarantees() {
    if !has("etcd-robustness") {
        return;
    }
    for traffic in ["etcd", "kubernetes"] {
        let output = Run::of(program("etcd-robustness").args([BINARY, traffic]), b"").ok();
        assert_eq!(output, "The history is valid.\n");
    }
}
