//! A leader's part in splitting its shard and in changing its members, and a voter's part in a split.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use machine::check_name;
use machine::shard::{Place, Range, ShardId, Span, TransactionId};
use replication::{Answer, FIRST_GROUP, Membership, ReplicaId, Splitting};
use sealstone_proto::v1::Reason;

use super::serving::Participant;
use super::session::options;
use super::shard::{Local, as_of};
use super::working::lock_timeout;
use crate::context::{MAX_SHARDS, MAX_SHARDS_PER_MEMBER, next_child};
use crate::error::{Error, Result};
use crate::peers::Route;
use crate::request::{Ask, Rearrangement, Reply, Request};

/// Counts a shard as being split, until this is dropped.
struct Underway<'a>(&'a Participant, ShardId);

impl Drop for Underway<'_> {
    fn drop(&mut self) {
        self.0.splitting.lock().remove(&self.1);
    }
}

impl Participant {
    pub(super) async fn split(&self, local: &Local, request: &Request, at: Place) -> Result<Reply> {
        let tenure = local.tenure().ok_or(Error::Elsewhere)?;
        let range = Range::clone(&local.machine.shard()?.range);
        let membership = membership_of(local)?;
        if range.version != request.range_version || membership.is_joint() {
            return Err(Error::Elsewhere);
        }
        let moved = Range { start: at.clone(), ..range.clone() };
        let child = next_child(&Route { id: request.shard, generation: request.generation, range });
        self.check_room()?;
        if !self.splitting.lock().insert(request.shard) {
            // The other split may leave the key in another shard.
            while self.splitting.lock().contains(&request.shard) && self.cx.clock.sleep(1).await {}
            return Err(Error::Elsewhere);
        }
        let _underway = Underway(self, request.shard);
        let reserved = self.reserve_all(local, request, &membership, child).await?;
        let guard = Box::new(self.lock_moved(local, request, moved).await?);
        let splitting =
            Splitting { at, child, range_version: request.range_version, membership, reserved };
        local.group.ask(move |group| group.split(splitting, tenure, guard)).await.0?;
        tracing::info!(shard = request.shard, child, "split a shard");
        Ok(as_of(&local.store()?, Reply::default()))
    }

    /// Refuses a split after which the members could not hold all copies.
    fn check_room(&self) -> Result<()> {
        let members =
            self.cx.directory.hint(FIRST_GROUP).map_or(0, |first| first.membership.slots.len());
        let (shards, copies) =
            (self.cx.directory.ordered().len() + 1, self.cx.configuration().0 as usize);
        if shards > MAX_SHARDS {
            return Err(Error::new(
                Reason::LimitExceeded,
                format!("a cluster has at most {MAX_SHARDS} shards"),
            ));
        }
        (shards * copies.min(members) <= members * MAX_SHARDS_PER_MEMBER)
            .then_some(())
            .ok_or_else(member_is_full)
    }

    /// Has each voter that is running reserve an id. The new shard is then as well off as this one.
    async fn reserve_all(
        &self,
        local: &Local,
        request: &Request,
        membership: &Membership,
        child: ShardId,
    ) -> Result<BTreeMap<String, ReplicaId>> {
        let voters = membership.slots.iter().filter(|slot| slot.voter.is_some());
        let running =
            voters.clone().filter(|slot| self.cx.neighbours.process_at(&slot.address).is_some());
        let reserve = running.map(|slot| async move {
            let reply = match self.cx.is_own(&slot.address) {
                true => self.reserve(local, child).await,
                false => {
                    let request = Request { ask: Some(Ask::Reserve(child)), ..request.clone() };
                    self.cx.call_peer(&slot.address, request).await
                }
            };
            Ok((slot.address.clone(), reply.map_err(Error::of_read)?.number))
        });
        let reserved: BTreeMap<_, _> =
            join_all(reserve).await.into_iter().collect::<Result<_>>()?;
        let absent = voters.count() - reserved.len();
        if absent >= reserved.len() {
            return Err(Error::Elsewhere);
        } else if absent > 0 {
            tracing::warn!(
                shard = request.shard,
                absent,
                "splitting a shard without all its voters"
            );
        }
        Ok(reserved)
    }

    pub(super) async fn reserve(&self, parent: &Local, child: ShardId) -> Result<Reply> {
        let others =
            self.cx.handles.all().into_iter().filter(|it| ![FIRST_GROUP, child].contains(&it.id()));
        // A shard is born on its parent's members, so one may hold a shard too many until that has moved.
        if others
            .filter(|it| it.inspect(|state| state.replica.is_some() || state.is_expected))
            .count()
            > MAX_SHARDS_PER_MEMBER
        {
            return Err(member_is_full());
        }
        let prefix = parent.store()?.prefix;
        let (cluster, generation) = (prefix.cluster(), prefix.point().generation);
        parent.group.ask(move |group| group.bequeath(child)).await.0?;
        match self.cx.handles.ask(child, move |group| group.reserve(cluster, generation)).await {
            Ok(Answer::Reserved(id)) => Ok(Reply { number: id, ..Reply::default() }),
            // An earlier try has taken effect after all, or a leftover of one is being removed.
            Ok(_) | Err(replication::Error::Declined(_)) => Err(Error::Elsewhere),
            Err(error) => Err(error.into()),
        }
    }

    /// Waits for the transactions that hold keys of `moved`, and keeps further ones off them. A split
    /// under load would otherwise always meet some that is prepared.
    async fn lock_moved(
        &self,
        local: &Local,
        request: &Request,
        moved: Range,
    ) -> Result<lsm::Transaction> {
        let (cx, party) = (&self.cx, request.caller.party());
        let deadline = cx.deadline();
        let process = cx.identity.read().process;
        let turn = self.sessions.open(request.shard, TransactionId { process, number: u64::MAX });
        let mut guard = local.machine.db().begin(options(true))?;
        let db = local.machine.db().clone();
        let names = cx.run(party, move || db.keyspaces()).await??;
        let users = names.iter().filter(|name| check_name(name).is_ok());
        let spans: Vec<_> =
            users.filter_map(|name| moved.clip(&Span::all(name).exclusive(true))).collect();
        loop {
            let (db, spans, waker) = (local.machine.db().clone(), spans.clone(), turn.waker());
            let has_all;
            (has_all, guard) = cx
                .run(party, move || {
                    (db.try_lock(&guard, spans.iter().map(Span::claim), &waker), guard)
                })
                .await?;
            if has_all? {
                return Ok(guard);
            }
            cx.clock.before(deadline, turn.woken()).await;
            if cx.clock.now() >= deadline {
                return Err(lock_timeout(false));
            }
        }
    }

    pub(super) async fn rearrange(&self, local: &Local, change: Rearrangement) -> Result<Reply> {
        let Rearrangement { membership, from, to } = change;
        local.tenure().ok_or(Error::Elsewhere)?;
        local.barrier().await?;
        if membership_of(local)? != membership {
            return Err(Error::Elsewhere);
        }
        let replaces =
            from.as_deref().and_then(|from| membership.slot_at(from)).map(|slot| slot.number);
        match (from, to) {
            (None, Some(to)) if membership.slot_at(&to).is_some() => {
                local.group.tell(move |group| group.hand_to(&to))
            }
            (_, Some(to)) => {
                drop(local.group.ask(move |group| group.add_in_place_of(&to, replaces)).await.0?)
            }
            (Some(from), None) => {
                // A slot that is still joining may have replaced a voter before it is removed.
                let others = membership.slots.iter().filter(|slot| slot.address != from);
                let left = others.filter(|slot| slot.voter.is_some()).count() as u64;
                local.group.ask(move |group| group.remove_leaving(&from, left)).await.0?;
            }
            (None, None) => {}
        }
        Ok(Reply::default())
    }
}

fn membership_of(local: &Local) -> Result<Membership> {
    local
        .group
        .inspect(|state| Some(state.replica.as_ref()?.membership.clone()))
        .ok_or(Error::Elsewhere)
}

fn member_is_full() -> Error {
    let message =
        format!("a member holds at most {MAX_SHARDS_PER_MEMBER} shards; add members first");
    Error::new(Reason::LimitExceeded, message)
}
