//! The `sealstone` command line.

fn main() {}
