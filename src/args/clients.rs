//! The arguments of the commands that give out certificates, and give clients their rights.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

use super::help::Help;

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
