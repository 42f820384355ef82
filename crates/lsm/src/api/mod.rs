//! What a program that uses the library sees.

mod bounds;
mod catalog;
mod db;
mod iter;
mod key_file;
mod key_text;
mod keyspace;
mod new_file;
mod options;
mod snapshot;
mod stats;

pub use self::bounds::KeyBounds;
pub(crate) use self::bounds::{key_range, with_prefix};
pub(crate) use self::catalog::{LAST_KEYSPACE, NAME_PREFIX, Space, check_name};
pub use self::db::Db;
pub use self::iter::Iter;
pub use self::key_file::KeyFile;
pub use self::keyspace::Keyspace;
pub use self::options::{Compression, Options};
pub(crate) use self::options::{Config, Intent};
pub use self::snapshot::Snapshot;
pub use self::stats::{LevelStats, Progress, Stats, Verified};
