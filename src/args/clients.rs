//! The arguments of the commands that give out certificates, and give clients their rights.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

use super::help::{Help, Shared::*};

#[derive(Subcommand)]
pub enum CaCommand {
    /// Make a directory with two new CAs, and the owner's own certificate in its `owner`
    #[command(uses = [], example = "ca init ca")]
    Init {
        /// Where; it must be empty or not exist
        #[arg(value_name = "DIR")]
        ca: PathBuf,
        /// Make them for servers or witnesses outside an enclave; see `ca server`
        #[arg(long)]
        no_enclave: bool,
    },
    /// Make the certificate of a server or a witness outside an enclave, in DIR/NAME
    #[command(uses = [], example = "ca server ca db --host db.example --host 10.0.0.5")]
    Server(ServerCertificateArgs),
    /// Make a client's certificate, in DIR/NAME; it has no rights until they are granted
    #[command(uses = [], example = "ca client ca billing")]
    Client {
        /// The directory that `ca init` made
        #[arg(value_name = "DIR")]
        ca: PathBuf,
        /// Letters, digits, hyphens and underscores
        name: String,
    },
    /// Make a new certificate for the owner in DIR/owner, and move the last one to DIR/owner.old
    #[command(uses = [], example = "ca owner ca")]
    Owner {
        /// The directory that `ca init` made
        #[arg(value_name = "DIR")]
        ca: PathBuf,
    },
}

#[derive(Args)]
pub struct ServerCertificateArgs {
    /// The directory that `ca init --no-enclave` made
    #[arg(value_name = "DIR")]
    pub ca: PathBuf,
    /// Letters, digits, hyphens, underscores and dots
    pub name: String,
    /// A name or address under which clients reach it; repeat for more [default: NAME]
    #[arg(long = "host", value_name = "HOST")]
    pub hosts: Vec<String>,
    /// Replace its certificate with one for these hosts, and keep its key
    #[arg(long, requires = "hosts")]
    pub renew: bool,
}

#[derive(Subcommand)]
pub enum AccessCommand {
    /// Give a client a right, in --keyspace or else in every keyspace
    #[command(uses = [Server, Expect, Keyspace, Writes])]
    #[command(example = "access grant ca/app write --endpoint https://db:7700 --identity ca/owner")]
    #[command(brief = ["prefix", "keyspace", "endpoint", "identity"])]
    Grant {
        /// The client's directory or certificate, its id, or its name in `access list`
        client: PathBuf,
        /// What it may do
        right: Right,
        /// Only on keys that start with this
        #[arg(long)]
        prefix: Option<OsString>,
    },
    /// Take one right or all from a client, on its open connections too
    #[command(uses = [Server, Expect, Keyspace, Writes])]
    #[command(example = "access revoke app --endpoint https://db:7700 --identity ca/owner")]
    #[command(brief = ["prefix", "keyspace", "endpoint", "identity"])]
    Revoke {
        /// The client's directory or certificate, its id, or its name in `access list`
        client: PathBuf,
        /// Only this right, with the --keyspace and --prefix that it was granted with
        #[arg(hide_possible_values = true)]
        right: Option<Right>,
        /// The prefix of that right
        #[arg(long, requires = "right")]
        prefix: Option<OsString>,
    },
    /// Print each right: id, name, right, keyspace and prefix
    #[command(uses = [Server, Expect, Reads, Json])]
    #[command(example = "access list --endpoint https://db:7700 --identity ca/owner")]
    List,
    /// Make another certificate the owner's, and leave the present one with no rights
    #[command(uses = [Server, Expect])]
    #[command(
        example = "access replace-owner ca/owner --endpoint https://db:7700 --identity ca/owner.old"
    )]
    ReplaceOwner {
        /// The new owner's directory or certificate, as `ca owner` made it
        client: PathBuf,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Right {
    /// Get and scan
    Read,
    /// Put keys that do not exist, and nothing else
    Append,
    /// Read, put and delete
    Write,
    /// All that the other rights allow, and manage keyspaces; on every keyspace, also rights and upkeep
    Admin,
    /// Back the store up, and nothing else
    Backup,
    /// Read the audit trail, and nothing else
    Audit,
}
