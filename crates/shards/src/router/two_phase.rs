//! Committing a transaction that spans shards.
//!
//! 1. **Lock.** Each leader takes the locks and checks the reads, in the order of the shards, so
//!    that commits do not deadlock. Nothing is written, so a conflict costs no sync.
//! 2. **Prepare.** Each shard but the *home* stores its part, through its log.
//! 3. **Commit.** The home records the decision, with its own writes.
//! 4. **Finish.** Each other shard applies its part, and the home is told that it may forget.
//!
//! Only this coordinator ever asks for the commit, and it does so once. Until then it may abort by
//! itself. From then on, and for anyone else, only the home can say.

use futures_util::future::join_all;
use machine::Principal;
use machine::command::Command;
use machine::shard::{self, Finish, ShardId, TransactionId};
use replication::{FIRST_GROUP, Rule};
use sealstone_proto::v1::Reason;

use super::call::Call;
use super::hold::Hold;
use crate::error::{Error, Result};
use crate::request::{Ask, End, Found, Phase, Reply, Step};

impl Call {
    /// Commits the transaction `id`, whose `holds` are in the order of their shards. Only an error
    /// that says so leaves the outcome unknown.
    pub(super) async fn commit(
        &self,
        id: TransactionId,
        mut holds: Vec<Hold>,
        end: End,
        is_locked: bool,
    ) -> Result<Reply> {
        let step =
            |phase: Phase, end: &End| Some(Step::End(End { phase: phase.into(), ..end.clone() }));
        if let [only] = holds.as_mut_slice() {
            return only.step(step(Phase::Alone, &end)).await;
        }
        for hold in holds.iter_mut().filter(|hold| !(is_locked && hold.has_begun())) {
            hold.step(step(Phase::Lock, &end)).await.map_err(Error::of_read)?;
        }
        let mut home = holds.remove(self.choose_home(&holds));
        let (mut others, _unprepared): (Vec<_>, Vec<_>) = holds
            .into_iter()
            .partition(|hold| hold.has_writes || self.cx().has(Rule::ReadersPrepare));
        let end = End {
            home: home.route.id,
            others: others.iter().map(|it| it.route.id).collect(),
            ..end
        };

        let prepared =
            join_all(others.iter_mut().map(|hold| hold.step(step(Phase::Prepare, &end)))).await;
        let is_prepared =
            |reply: &Result<Reply>| reply.as_ref().is_ok_and(|it| it.found() == Found::Done);
        if let Some(obstacle) = prepared.into_iter().find(|reply| !is_prepared(reply)) {
            self.abort(id, end.others);
            return obstacle.map_err(Error::of_read);
        }
        let reply = match home.step(step(Phase::Commit, &end)).await {
            Ok(reply) if reply.found() == Found::Done => reply,
            Err(doubt) if doubt.reason() == Reason::OutcomeUnknown => {
                match self.settle(id, end.home).await {
                    Ok((true, reply)) => Reply { found: Found::Done.into(), ..reply },
                    // The home may have forgotten a commit that others have finished meanwhile.
                    Ok((false, _)) => {
                        self.abort(id, end.others);
                        return Err(doubt);
                    }
                    Err(_) => return Err(doubt),
                }
            }
            refusal => {
                self.abort(id, end.others);
                return refusal;
            }
        };
        // A heartbeat that lacked a part's end would also fit a shard that has lost it.
        self.finish(id, &end.others, true).await.map_err(|cause| {
            let cause = tonic::Status::from(cause);
            let message = format!(
                "the write is committed, but a shard has yet to apply it: {}",
                cause.message()
            );
            Error::new(Reason::OutcomeUnknown, message)
        })?;
        self.tell(home.route.clone(), home.address.clone(), Ask::Finished(id));
        Ok(reply)
    }

    /// The home's writes go through its log only once, so it is a shard that has some. The first group
    /// takes part only to decide what all shards have alike.
    fn choose_home(&self, holds: &[Hold]) -> usize {
        let merit = |hold: &Hold| {
            (hold.route.id == FIRST_GROUP, hold.has_writes, self.cx().is_own(&hold.address))
        };
        holds.iter().enumerate().max_by_key(|(_, hold)| merit(hold)).map_or(0, |(at, _)| at)
    }

    /// Has the `home` abort the transaction, unless it has committed. Says whether it has.
    pub(crate) async fn settle(&self, id: TransactionId, home: ShardId) -> Result<(bool, Reply)> {
        let abort = Command::new(Principal::Owner, shard::Action::Abort(id).into());
        let reply = self.insist(home, Ask::Propose(abort)).await?;
        Ok((reply.found() == Found::AlreadyApplied, reply))
    }

    /// Has each of `shards` carry the decision out.
    pub(crate) async fn finish(
        &self,
        id: TransactionId,
        shards: &[ShardId],
        is_commit: bool,
    ) -> Result<()> {
        let finish =
            Command::new(Principal::Owner, shard::Action::Finish(Finish { id, is_commit }).into());
        let finished =
            join_all(shards.iter().map(|shard| self.insist(*shard, Ask::Propose(finish.clone()))));
        finished.await.into_iter().try_for_each(|reply| reply.map(drop))
    }

    /// A part that this does not reach is aborted by its own leader.
    fn abort(&self, id: TransactionId, shards: Vec<ShardId>) {
        let call = self.router.own_call();
        self.cx().spawn(async move { drop(call.finish(id, &shards, false).await) });
    }
}
