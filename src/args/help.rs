//! What a command says about itself, in attributes on its variant:
//!
//! ```text
//! #[command(uses = [Store, Keyspace, Json], example = "scan --prefix user/")]
//! ```
//!
//! Every command parses all of the shared options, before or after its name. Those that it `uses`
//! are shown in its help, and only for those can a variable stand in.

use clap::{Arg, Args, Command};

use super::output::OutputArgs;
use super::store::StoreArgs;

/// A set of the options that commands share.
#[derive(Clone, Copy)]
pub enum Shared {
    /// A store in a directory or behind a server, and `--expect`.
    Store,
    /// What it takes to open a store in this process.
    Directory,
    /// What it takes to reach a server.
    Server,
    Tls,
    Key,
    Memory,
    /// The cache of a bucket.
    Cache,
    Expect,
    Keyspace,
    Reads,
    Writes,
    /// The command prints its result with [`report`](crate::output::report).
    Json,
    /// Every command uses these.
    Log,
    /// One option, by its long name.
    Only(&'static str),
}

impl Shared {
    /// Whether the option with this long name is in the set.
    pub fn has(self, flag: &str) -> bool {
        let is_in = |sets: &[Self]| sets.iter().any(|set| set.has(flag));
        match self {
            Self::Store => is_in(&[Self::Directory, Self::Server, Self::Expect]),
            Self::Directory => {
                matches!(flag, "dir" | "witness-timeout")
                    || is_in(&[Self::Key, Self::Memory, Self::Cache])
            }
            Self::Server => flag == "endpoint" || Self::Tls.has(flag),
            Self::Tls => matches!(flag, "identity" | "tls-ca" | "tls-cert" | "tls-key"),
            Self::Key => flag == "key-file",
            Self::Memory => matches!(flag, "memory-budget" | "host-memory" | "host-memory-size"),
            Self::Cache => matches!(flag, "cache-dir" | "cache-size"),
            Self::Expect => flag == "expect",
            Self::Keyspace => flag == "keyspace",
            Self::Reads => flag == "freshness",
            Self::Writes => flag == "durability",
            Self::Json => flag == "json",
            Self::Log => matches!(flag, "log-level" | "log-format"),
            Self::Only(name) => flag == name,
        }
    }
}

pub trait Help {
    /// Names the shared options that the command uses. It accepts the others, but hides them.
    fn uses<const N: usize>(self, sets: [Shared; N]) -> Self;
    /// Shows only these options in `-h`, and leaves the rest to `--help`. This goes after `uses`.
    fn brief<const N: usize>(self, flags: [&'static str; N]) -> Self;
    /// Ends the help with an example, given as the words after `sealstone`.
    fn example(self, words: &'static str) -> Self;
}

impl Help for Command {
    fn uses<const N: usize>(self, sets: [Shared; N]) -> Self {
        let shared = OutputArgs::augment_args(StoreArgs::augment_args(Self::new("shared")));
        // These copies take the place of those that `clap` would hand down from the top. Their
        // numbers put them after the command's own options.
        self.args(shared.get_arguments().zip(100..).map(|(option, place)| {
            let is_used = sets.iter().chain([&Shared::Log]).any(|set| set.has(long(option)));
            option.clone().hide(!is_used).display_order(place)
        }))
    }

    fn brief<const N: usize>(self, flags: [&'static str; N]) -> Self {
        self.mut_args(|option| {
            let is_shown = option.is_positional() || flags.contains(&long(&option));
            option.hide_short_help(!is_shown)
        })
    }

    fn example(self, words: &'static str) -> Self {
        self.after_help(format!("Example: sealstone {}", words.replace('\n', " \\\n    ")))
    }
}

/// An option's name, without its dashes.
pub fn long(option: &Arg) -> &str {
    option.get_long().unwrap_or_default()
}
