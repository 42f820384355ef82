//! The Rust blocks of `README.md` and `docs/*.md`, as doctests that are compiled and not run.
//!
//! `build.rs` wraps each block in a function, so that the pages need no hidden lines, which a
//! Markdown viewer would show. A test is named after its page and the line on which its block begins.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/blocks.rs"));
