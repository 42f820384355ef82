//! The heartbeats that a store or a cluster must satisfy: from `--expect`, from the file, and from the server.
//!
//! A heartbeat is replaced only by the reply to a call that expected it. Other processes may share
//! the file, so it is read anew for each call. That way it never moves backwards.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::args::AnyHeartbeat;
use crate::failure::{Failure, Result};

pub struct Heartbeats {
    given: Option<AnyHeartbeat>,
    latest: Option<AnyHeartbeat>,
    file: Option<PathBuf>,
    /// The owner has accepted the loss of the file's heartbeat, if it has at most this rank.
    lost: Option<(u64, u64)>,
}

impl Heartbeats {
    pub fn new(given: Option<AnyHeartbeat>, file: Option<PathBuf>) -> Self {
        Self { given, latest: None, file, lost: None }
    }

    /// Takes in the reply to an unsealing. An earlier release checks just one heartbeat there, so
    /// the given one and the file's stay until they have been renewed.
    pub fn unsealed(&mut self, reply: AnyHeartbeat) {
        self.latest = Some(reply);
    }

    /// Gives up the file's heartbeat, unless it is newer than `lost`.
    pub fn give_up(&mut self, lost: &AnyHeartbeat) {
        self.lost = Some(lost.rank());
    }

    /// Gives up every heartbeat from before this generation of a cluster.
    pub fn give_up_before(&mut self, generation: u64) {
        self.lost = Some((generation, 0));
        self.given = None;
        self.latest = None;
    }

    /// Returns all the heartbeats, from the oldest to the newest.
    pub fn expected(&self) -> Result<Vec<AnyHeartbeat>> {
        Ok(self.with(self.read_file()?, self.lost))
    }

    /// Does the same, as if `lost` had been given up.
    pub fn expected_without(&self, lost: &AnyHeartbeat) -> Result<Vec<AnyHeartbeat>> {
        Ok(self.with(self.read_file()?, Some(lost.rank())))
    }

    fn with(&self, filed: Option<AnyHeartbeat>, lost: Option<(u64, u64)>) -> Vec<AnyHeartbeat> {
        let mut all: Vec<_> = self.given.iter().chain(&self.latest).cloned().collect();
        all.extend(filed.filter(|it| Some(it.rank()) > lost));
        all.sort_by_key(AnyHeartbeat::rank);
        all.dedup();
        all
    }

    /// Has `ask` get a heartbeat that satisfies all of these, and keeps it in their place.
    pub async fn renew(
        &mut self,
        mut ask: impl AsyncFnMut(Vec<String>) -> Result<String>,
    ) -> Result<AnyHeartbeat> {
        let texts = |all: &[AnyHeartbeat]| all.iter().map(AnyHeartbeat::to_string).collect();
        // A member without a quorum is slow to refuse, so the first try does not hold the lock.
        let mut expected = self.expected()?;
        let mut newest = ask(texts(&expected)).await?;
        let _lock = self.file.as_deref().map(lock).transpose()?;
        let now_expected = self.expected()?;
        if now_expected != expected {
            expected = now_expected;
            newest = ask(texts(&expected)).await?;
        }
        let newest = AnyHeartbeat::parse(&newest)?;
        if expected.iter().any(|it| it.rank() > newest.rank()) {
            return Ok(newest);
        }
        self.given = None;
        self.latest = Some(newest.clone());
        if let Some(file) = &self.file
            && self.read_file()?.as_ref() != Some(&newest)
        {
            crate::files::replace(file, &format!("{newest}\n"))?;
        }
        Ok(newest)
    }

    fn read_file(&self) -> Result<Option<AnyHeartbeat>> {
        let Some(file) = &self.file else { return Ok(None) };
        match fs::read_to_string(file) {
            Ok(text) => Ok(Some(AnyHeartbeat::parse(&text)?)),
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
