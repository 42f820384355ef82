//! The arguments of the commands that give clients their certificates and their rights.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Subcommand, ValueEnum};

use super::help::Help;

#[derive(Subcommand)]
pub enum CaCommand {
    /// Make a directory with two new CAs, and the owner's own certificate in its `owner`
    #[command(uses = [], example = "ca init ca")]
    Init {
        /// Where; it must be empty or not exist
        #[arg(value_name = "DIR")]
        ca: PathBuf,
    },
    /// Make a client's certificate, in DIR/NAME; it has no rights until they are granted
    #[command(uses = [], example = "ca client ca billing")]
    Client {
        /// The directory that `ca init` made
        #[arg(value_name = "DIR")]
        ca: PathBuf,
        /// Letters, digits, hyphens and underscores
        name: String,
    },
}

#[derive(Subcommand)]
pub enum AccessCommand {
    /// Give a client a right, in --keyspace or else in every keyspace
    Grant {
        /// The client's directory or certificate, or its id
        client: PathBuf,
        /// Each includes those before it
        right: Right,
        /// Only on keys that start with this
        #[arg(long)]
        prefix: Option<OsString>,
    },
    /// Take all rights from a client, on its open connections too
    Revoke {
        /// The client's directory or certificate, or its id
        client: PathBuf,
    },
    /// Print each right: id, label, right, keyspace and prefix
    List,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Right {
    Read,
    Write,
    Admin,
}
