//! Recovering every group that has stopped.
//!
//! 1. **Look.** Each group is surveyed, and nothing is changed. One that is running is left alone. If
//!    any other cannot be recovered, none is.
//! 2. **Recover.** The stopped groups begin new generations, all with one number.
//! 3. **Walk.** Each group names the one whose keys follow. A split that a recovered log still held
//!    has made a group that was not seen before, so that is recovered in turn.
//! 4. **Mend.** After an accepted loss, the shards that are left are made to fit each other.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use machine::shard::ShardId;
use replication::Error::Recovery as Refused;
use replication::{Answer, FIRST_GROUP, Mismatch, Recovery, Refusal, groups_in};

use super::mending::mend;
use crate::driver::{Handle, State};
use crate::error::Result;
use crate::request::Ask;
use crate::router::Call;

struct Recovering<'a> {
    call: &'a Call,
    asked: Recovery,
    /// The groups that the owner's heartbeats name.
    named: BTreeSet<ShardId>,
    /// The groups that have been seen to have data, and those that are known to have none left.
    found: BTreeSet<ShardId>,
    lost: BTreeSet<ShardId>,
    /// The highest generation that has been begun, and whether any has accepted a loss.
    begun: Option<(u64, bool)>,
}

/// Returns the number of the new generations, and whether a loss has had to be accepted.
pub(crate) async fn recover(call: &Call, mut asked: Recovery) -> Result<(u64, bool)> {
    let cx = call.cx();
    let hints = cx.directory.hints();
    let known =
        hints.iter().flat_map(|hint| &hint.membership.slots).map(|slot| slot.address.clone());
    asked.peers.extend(known.filter(|_| cx.directory.is_split()).collect::<BTreeSet<_>>());
    asked.least_number = cx.directory.newest_generation() + 1;
    let named = asked.heartbeats.iter().flat_map(|token| groups_in(token)).collect();
    let (found, lost) = Default::default();
    let mut recovering = Recovering { call, asked, named, found, lost, begun: None };
    let stopped = recovering.look().await?;
    recovering.begin(stopped).await?;
    recovering.walk_and_mend().await?;
    Ok(recovering.begun.ok_or(Refused(Refusal::Alive))?)
}

impl Recovering<'_> {
    async fn ask(
        &self,
        id: ShardId,
        only_looks: bool,
    ) -> (ShardId, Result<Answer, replication::Error>) {
        let recovery = Recovery { only_looks, ..self.asked.clone() };
        (id, self.call.cx().handles.ask(id, move |group| group.recover(recovery)).await)
    }

    /// Returns the groups to recover.
    async fn look(&mut self) -> Result<Vec<ShardId>> {
        let cx = self.call.cx();
        let mut needed: BTreeSet<_> = self.named.iter().copied().chain([FIRST_GROUP]).collect();
        needed.extend(
            cx.directory.hints().iter().flat_map(|hint| [Some(hint.id), hint.range.next]).flatten(),
        );
        // These may also be what is left of a split that never took effect.
        let held = cx.handles.all().into_iter().filter(|group| group.inspect(State::is_held));
        let others: BTreeSet<_> =
            held.map(|group| Handle::id(&group)).chain(cx.neighbours.held()).collect();
        if needed.union(&others).count() == 1 {
            return Ok(vec![FIRST_GROUP]);
        }
        let mut surveys = BTreeMap::new();
        loop {
            let due = needed.union(&others).filter(|id| !surveys.contains_key(*id));
            let answers = join_all(Vec::from_iter(due.map(|id| self.ask(*id, true)))).await;
            if answers.is_empty() {
                return self.judge(surveys, &needed);
            }
            for (id, answer) in answers {
                surveys.insert(id, answer);
            }
            // A group that a needed one names is needed too, whenever it was surveyed.
            for _ in 0..surveys.len() {
                let next = |id| match surveys.get(id) {
                    Some(Ok(Answer::Surveyed { next, .. })) => *next,
                    _ => None,
                };
                needed.extend(Vec::from_iter(needed.iter().filter_map(next)));
            }
        }
    }

    fn judge(
        &mut self,
        surveys: BTreeMap<ShardId, Result<Answer, replication::Error>>,
        needed: &BTreeSet<ShardId>,
    ) -> Result<Vec<ShardId>> {
        let mut stopped = Vec::new();
        for (id, survey) in surveys {
            match survey {
                Ok(Answer::Surveyed { number, .. }) => {
                    self.asked.least_number = self.asked.least_number.max(number);
                    self.found.insert(id);
                    stopped.push(id);
                }
                Ok(_) | Err(Refused(Refusal::Alive)) => _ = self.found.insert(id),
                Err(refusal) if needed.contains(&id) => self.put_up_with(id, refusal)?,
                Err(_) => {}
            }
        }
        Ok(stopped)
    }

    /// Fails, unless the shard `id` has no data left and the owner accepts that.
    fn put_up_with(&mut self, id: ShardId, refusal: replication::Error) -> Result<()> {
        match refusal {
            Refused(Refusal::NoData) if id != FIRST_GROUP && self.asked.accept_loss.is_some() => {
                self.lost.insert(id);
            }
            Refused(Refusal::NoData) if id != FIRST_GROUP && self.named.contains(&id) => {
                return Err(Mismatch::RolledBack.into());
            }
            refusal => return Err(refusal.into()),
        }
        Ok(())
    }

    async fn begin(&mut self, groups: Vec<ShardId>) -> Result<()> {
        for (id, answer) in join_all(groups.iter().map(|id| self.ask(*id, false))).await {
            match answer {
                Ok(Answer::Recovered { generation, is_loss }) => {
                    let (number, was_loss) = self.begun.unwrap_or_default();
                    self.begun = Some((number.max(generation.number), was_loss || is_loss));
                    self.asked.least_number = self.asked.least_number.max(generation.number);
                }
                Ok(_) | Err(Refused(Refusal::Alive)) => {}
                Err(refusal) => self.put_up_with(id, refusal)?,
            }
        }
        Ok(())
    }

    async fn walk_and_mend(&mut self) -> Result<()> {
        let cx = self.call.cx().clone();
        let is_one_group = self.found.is_empty() && !cx.directory.is_split();
        if is_one_group && self.begun.is_none() {
            return Ok(());
        }
        let chain = match self.walk().await {
            // This member may be one that the new generation does not include, or has yet to heal.
            Err(_) if is_one_group && !cx.directory.is_split() => return Ok(()),
            chain => chain?,
        };
        let map = cx.map().ok_or(Refused(Refusal::Interrupted))?;
        self.found.retain(|id| !map.retired.contains(id));
        self.lost.retain(|id| !map.retired.contains(id));
        let is_whole = self.lost.is_empty()
            && self.found.iter().chain(&self.named).all(|id| chain.contains(id));
        let last_loss = cx.directory.hints().iter().map(|hint| hint.last_loss).max().unwrap_or(0);
        let is_mended = last_loss <= map.mended || (chain.len() == 1 && !cx.directory.is_split());
        match (is_whole && is_mended, self.asked.accept_loss) {
            (true, _) => Ok(()),
            // A shard is there that its parent has never split off.
            (false, None) if !is_whole => Err(Mismatch::RolledBack.into()),
            (false, None) => Err(Refused(Refusal::TooFewLogs).into()),
            (false, Some(_)) => {
                let left = self.found.iter().chain(&chain).filter(|id| !self.lost.contains(id));
                mend(self.call, &left.copied().collect(), &chain, last_loss).await?;
                self.begun =
                    Some((self.begun.map_or(cx.directory.newest_generation(), |it| it.0), true));
                Ok(())
            }
        }
    }

    /// Returns the groups that follow each other from the first on, as far as they have data.
    async fn walk(&mut self) -> Result<Vec<ShardId>> {
        let mut chain = Vec::new();
        let mut next = Some(FIRST_GROUP);
        while let Some(id) = next.filter(|id| !self.lost.contains(id) && !chain.contains(id)) {
            let mut reached = self.call.insist(id, Ask::Barrier(false)).await;
            if reached.is_err() && id != FIRST_GROUP {
                self.begin(vec![id]).await?;
                if self.lost.contains(&id) {
                    break;
                }
                reached = self.call.insist(id, Ask::Barrier(false)).await;
            }
            reached.map_err(|_| Refused(Refusal::Interrupted))?;
            chain.push(id);
            next = self.call.cx().directory.route(id)?.range.next;
        }
        Ok(chain)
    }
}
