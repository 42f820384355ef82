//! The arguments of the commands that write and print keys and values.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub struct KeyArgs {
    /// The key; put -- before one that starts with a dash
    #[arg(allow_negative_numbers = true)]
    pub key: OsString,
    /// Keys and values are given and printed in hexadecimal
    #[arg(long)]
    pub hex: bool,
}

#[derive(Args)]
pub struct PutArgs {
    #[command(flatten)]
    pub key: KeyArgs,
    /// The value
    #[arg(allow_negative_numbers = true, required_unless_present = "value_file")]
    pub value: Option<OsString>,
    /// Take the value's bytes from a file, or from standard input with -
    #[arg(long, value_name = "FILE", conflicts_with = "value")]
    pub value_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct ScanArgs {
    /// Only keys that start with this
    #[arg(long)]
    pub prefix: Option<OsString>,
    /// From the last key to the first
    #[arg(long)]
    pub reverse: bool,
    /// At most this many records
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// The prefix is given, and keys and values are printed, in hexadecimal
    #[arg(long)]
    pub hex: bool,
}
