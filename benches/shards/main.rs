//! Treaty's workloads on one server, one group and three shards, and what sixteen shards cost a member.
//!
//! Name `ycsb`, `tpcc` or `sixteen` to run only those.
#![allow(clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod deployment;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/cli/support/server.rs"]
mod server;
mod sixteen;
mod transactions;

fn main() -> anyhow::Result<()> {
    let named = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    let is_wanted = |name: &str| named.is_empty() || named.iter().any(|it| it == name);
    if is_wanted("ycsb") {
        transactions::ycsb()?;
    }
    if is_wanted("tpcc") {
        transactions::tpcc()?;
    }
    if is_wanted("sixteen") {
        sixteen::run()?;
    }
    Ok(())
}
