//! Turns each Rust block of `README.md` and `docs/*.md` into a doctest.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

const README: &str = "../../README.md";
const DOCS: &str = "../../docs";

/// A block in `docs/` may go on from an earlier one, so it is given these imports and variables. A
/// block in the README is given nothing, since a newcomer copies it as it is.
const IMPORTS: &str = "use std::sync::Arc; use lsm::*; use ::witness;";
const VARIABLES: &str = "db: Db, key: KeyFile, batch: Batch, users: Keyspace, log: Keyspace, \
    tx: Transaction, client: sealstone_client::Client, saved_token: String";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={README}");
    println!("cargo::rerun-if-changed={DOCS}");
    let mut tests = doctests(README.as_ref(), "", "")?;
    if tests.is_empty() {
        return Err("no Rust block was found in the README".into());
    }
    for entry in fs::read_dir(DOCS)? {
        let page = entry?.path();
        if page.extension().is_some_and(|it| it == "md") {
            tests += &doctests(&page, IMPORTS, VARIABLES)?;
        }
    }
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("blocks.rs"), tests)?)
}

/// Returns an empty module for each block of the page, with the block as its documentation.
fn doctests(page: &Path, imports: &str, variables: &str) -> Result<String, Box<dyn Error>> {
    let name = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let text = fs::read_to_string(page)?;
    let mut lines = text.lines().map(str::trim_start).zip(1..);
    let mut modules = String::new();
    while let Some((_, number)) = lines.find(|(line, _)| line.starts_with("```rust")) {
        let block = lines.by_ref().map(|(line, _)| line).take_while(|line| *line != "```");
        let block = block.collect::<Vec<_>>().join("\n");
        let test = format!(
            "```no_run\n{imports}\n\
             async fn block({variables}) -> std::result::Result<(), Box<dyn std::error::Error>> {{\n\
             {block}\nOk(())\n}}\n```"
        );
        modules += &format!("#[doc = {test:?}]\nmod {name}_md_line_{number} {{}}\n");
    }
    Ok(modules)
}
