//! The heartbeats that a store must satisfy: from `--expect`, from the file, and from the server.
//!
//! A heartbeat is replaced only by the reply to a call that expected it. Other processes may share
//! the file, so it is read anew for each call. That way it never moves backwards.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use lsm::Heartbeat;
use owner::Session;

use crate::args::parse_heartbeat;
use crate::failure::{Failure, Result};

pub struct Heartbeats {
    given: Option<Heartbeat>,
    latest: Option<Heartbeat>,
    file: Option<PathBuf>,
}

impl Heartbeats {
    pub fn new(given: Option<Heartbeat>, file: Option<PathBuf>) -> Self {
        Self { given, latest: None, file }
    }

    /// Takes in the reply to an unsealing. An earlier release checks just one heartbeat there, so
    /// the given one and the file's stay until they have been renewed.
    pub fn unsealed(&mut self, reply: Heartbeat) {
        self.latest = Some(reply);
    }

    /// Returns all the heartbeats, by rising sequence number. If the owner has given up `lost`, the
    /// file's heartbeat is left out too, unless it is newer than `lost`.
    pub fn expected(&self, lost: Option<&Heartbeat>) -> Result<Vec<Heartbeat>> {
        let is_kept = |it: &Heartbeat| lost.is_none_or(|lost| it.sequence() > lost.sequence());
        let mut all: Vec<_> = self.given.iter().chain(&self.latest).cloned().collect();
        all.extend(self.read_file()?.filter(is_kept));
        all.sort_by_key(Heartbeat::sequence);
        all.dedup();
        Ok(all)
    }

    /// Asks the server for a heartbeat that satisfies all of these, and keeps it in their place.
    pub async fn renew(&mut self, server: &mut Session, lost: Option<&Heartbeat>) -> Result<()> {
        let _lock = self.file.as_deref().map(lock).transpose()?;
        let expected = self.expected(lost)?;
        let newest = server.heartbeat(expected.iter().map(Heartbeat::to_string).collect()).await?;
        let newest = parse_heartbeat(&newest)?;
        if expected.iter().any(|it| it.sequence() > newest.sequence()) {
            return Ok(());
        }
        self.given = None;
        self.latest = Some(newest.clone());
        match &self.file {
            Some(file) if self.read_file()?.as_ref() != Some(&newest) => {
                crate::files::replace(file, &format!("{newest}\n"))
            }
            _ => Ok(()),
        }
    }

    fn read_file(&self) -> Result<Option<Heartbeat>> {
        let Some(file) = &self.file else { return Ok(None) };
        match fs::read_to_string(file) {
            Ok(text) => Ok(Some(parse_heartbeat(&text)?)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Failure::unreadable(file, error)),
        }
    }
}

/// Locks a file beside `file`, since that one is replaced with each heartbeat.
fn lock(file: &Path) -> Result<File> {
    let mut path = file.as_os_str().to_owned();
    path.push(".lock");
    let lock = File::options().append(true).create(true).mode(0o600).open(&path);
    lock.and_then(|lock| lock.lock().map(|()| lock)).map_err(|error| {
        Failure::other(format_args!("cannot lock {}", path.display())).because(error)
    })
}
