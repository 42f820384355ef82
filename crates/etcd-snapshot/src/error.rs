//! Why a snapshot cannot be read.

/// The result of reading a snapshot.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What is wrong with the file. Each message follows the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It cannot be read.
    #[error("cannot be read: {0}")]
    Io(#[from] std::io::Error),
    /// It does not begin as a bbolt database does.
    #[error("is not a snapshot of etcd")]
    Foreign,
    /// Its length leaves no room for a hash.
    #[error("has no hash at its end, so it is cut short, or is not from `etcdctl snapshot save`")]
    NoHash,
    /// Its hash is not that of its contents.
    #[error("is damaged: its hash does not match")]
    WrongHash,
    /// Its hash matches, but this part of it makes no sense.
    #[error("is damaged: {0} is malformed")]
    Malformed(&'static str),
    /// A later etcd has written it.
    #[error("is from etcd {0}, and only versions up to 3.7 can be read")]
    Newer(String),
}
