//! A backup of all shards, as one consistent cut.
//!
//! 1. Each leader pauses: it puts no further command into its log.
//! 2. Once all have, each passes a read barrier, exports its store, and goes on.
//!
//! So whatever an export holds was proposed before the last pause began, and all that was committed by
//! then is in the exports. That includes whatever it has depended on. No lock is waited for. A part
//! that is in the cut is decided by its home's record, which is in the cut too.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use lsm::ErrorKind;
use machine::command::{Action, Write};
use replication::{FIRST_GROUP, Rule};
use sealstone_proto::v1::Reason;

use super::call::Call;
use super::hold::Hold;
use super::retry::Retry;
use crate::context::Coordinated;
use crate::error::{Error, Result};
use crate::request::{Begin, Chunk, Kind, Reply, Step};

/// The exports of all groups. While it lives, their tables stay on their members' disks.
pub struct Backup {
    /// It lists the tables of all groups, and seals their states.
    pub catalog: Vec<u8>,
    holds: Vec<Hold>,
    /// The hold that each table is read through.
    sources: BTreeMap<String, usize>,
    _open: Coordinated,
}

impl Call {
    /// Begins a backup.
    ///
    /// # Errors
    ///
    /// The refusal of a shard, as to one who may not back the store up.
    pub async fn back_up(&self) -> Result<Backup> {
        let mut retry = Retry::new(self.cx());
        loop {
            let backup = match self.try_back_up().await.map_err(Error::of_read) {
                Err(error) if error.reason() == Reason::Conflict => Err(Error::Elsewhere),
                backup => backup,
            };
            if let Some(backup) = retry.settle(backup).await {
                return backup;
            }
        }
    }

    async fn try_back_up(&self) -> Result<Backup> {
        let cx = self.cx();
        // A backup's heartbeat is that of the first group's store, so that must have moved on.
        self.propose(&*cx.directory.route(FIRST_GROUP)?, Action::Write(Write::default())).await?;
        // No shard is paused in vain for one that is down.
        self.cover_all().await?;
        let open = cx.coordinate();
        let begin = || Begin { id: open.id, kind: Kind::Backup.into(), ..Begin::default() };
        let mut holds = Vec::from_iter(
            cx.directory.all()?.into_iter().map(|route| Hold::new(self, route, begin())),
        );
        if cx.has(Rule::PauseFirst) {
            let paused = join_all(holds.iter_mut().map(|hold| hold.step(None))).await;
            paused.into_iter().try_for_each(|reply| reply.map(drop))?;
        }
        let exports = join_all(holds.iter_mut().map(export)).await;
        let (mut catalogs, mut sources) = (Vec::new(), BTreeMap::new());
        for (at, reply) in exports.into_iter().enumerate() {
            let mut reply = reply?;
            sources.extend(reply.names.drain(..).map(|file| (file, at)));
            catalogs.push(bytes_of(reply));
        }
        let first = self.first_store()?.machine;
        let catalog =
            match cx.run(self.party, move || first.db().bundle_catalogs(&catalogs)).await? {
                Err(error) if error.kind() == ErrorKind::WrongKey => {
                    return Err(Error::new(
                        Reason::Busy,
                        "the cluster's key is being rotated; back it up after that",
                    ));
                }
                catalog => catalog?,
            };
        Ok(Backup { catalog, holds, sources, _open: open })
    }
}

impl Backup {
    /// Reads up to 2 MiB from `offset` of a table that the catalog lists.
    ///
    /// # Errors
    ///
    /// It fails as without a quorum if the member that has the table is gone.
    pub async fn read(&mut self, file: String, offset: u64) -> Result<Vec<u8>> {
        let hold = self.sources.get(&file).and_then(|at| self.holds.get_mut(*at));
        let hold = hold.ok_or_else(|| Error::invalid("the backup has no such file"))?;
        hold.step(Some(Step::ReadTable(Chunk { file, offset })))
            .await
            .map(bytes_of)
            .map_err(Error::of_read)
    }
}

async fn export(hold: &mut Hold) -> Result<Reply> {
    if !hold.has_begun() {
        hold.step(None).await?;
    }
    hold.step(Some(Step::Export(()))).await
}

fn bytes_of(mut reply: Reply) -> Vec<u8> {
    reply.values.pop().and_then(|found| found.value).unwrap_or_default()
}
