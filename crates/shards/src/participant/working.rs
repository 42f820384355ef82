//! One piece of a session's work, with all the waiting that it takes.

use machine::command::{Action, Command, Note};
use sealstone_proto::v1::Reason;

use super::room::Room;
use super::serving::Participant;
use super::session::{Halt, Session, Stepped};
use super::sessions::Turn;
use super::shard::{Local, reply_to_command};
use crate::error::{Error, Result};
use crate::request::{Kind, Reply, Request, Step, Work};

/// Every deadlock across shards has a transaction that waits in one shard while it has locks in a
/// later one. Such a wait ends after at most this many ticks.
const OUT_OF_ORDER_TICKS: u64 = 2;
/// A snapshot gives up once it has met new parts this often.
const MAX_SNAPSHOTS: usize = 4;

impl Participant {
    pub(super) async fn work(
        &self,
        local: Local,
        request: &Request,
        mut work: Work,
    ) -> Result<Reply> {
        let is_new = work.begin.is_some();
        let (turn, mut session) = self.enter(local, request, &mut work)?;
        session.origin = request.caller.origin.clone();
        let (local, tenure, kind) = (session.local.clone(), session.tenure, session.begin.kind());
        if kind == Kind::Backup {
            return self.back_up(turn, session, request, work.step).await;
        }
        let needs_barrier = match &work.step {
            Some(Step::Confirm(())) => true,
            // Its command goes through the log, which refuses it if this member no longer leads.
            Some(Step::End(_)) => false,
            // It only writes, and so shows nothing that could be stale.
            None if !is_new => false,
            // So it is with a first write under locks, as each later read has its own barrier.
            None if kind == Kind::Pessimistic && !work.operations.is_empty() => false,
            // An optimistic transaction reads the snapshot that it took after the first barrier.
            _ => {
                session.begin.is_fresh
                    && kind != Kind::LockedSnapshot
                    && (is_new || kind == Kind::Pessimistic)
            }
        };
        if needs_barrier {
            local.barrier().await?;
        }
        let is_fresh = session.begin.is_fresh;
        let (mut session, work, stepped) = match self.take_step(&turn, session, request, work).await
        {
            Ok(stepped) => stepped,
            Err(refusal) => {
                // A refusal says something about the store, so it is made fresh as a read is.
                let is_about_store =
                    matches!(refusal.reason(), Reason::NoSuchKeyspace | Reason::PermissionDenied);
                if is_about_store && is_fresh && !needs_barrier {
                    local.barrier().await?;
                    if tenure.is_some() && local.tenure() != tenure {
                        return Err(Error::Elsewhere);
                    }
                }
                return Err(refusal);
            }
        };
        record_reads(&mut session).await?;
        // A later leader's writes take no notice of this session's locks.
        if session.is_deposed() {
            return Err(Error::Elsewhere);
        }
        let mut reply = match stepped {
            Stepped::Replied(reply) => reply,
            // The entry stays until then, so that no decision to abort is forgotten before.
            Stepped::Ended(command) => return commit(session, command).await,
        };
        let has_more = match &work.step {
            Some(Step::Get(get)) => reply.values.len() < get.keys.len(),
            Some(Step::Scan(_) | Step::NextPage(())) => !reply.page.is_last,
            _ => false,
        };
        reply.is_complete = work.step.is_some() && !has_more;
        if has_more || !work.is_last {
            reply.session = turn.number;
            turn.put_back(session);
        }
        local.cover(&self.cx, reply).await
    }

    fn enter(
        &self,
        local: Local,
        request: &Request,
        work: &mut Work,
    ) -> Result<(Turn<'_>, Box<Session>)> {
        let Some(begin) = work.begin.take() else {
            return self.sessions.take(request.shard, work.session).ok_or(Error::Elsewhere);
        };
        let tenure = match begin.kind() {
            Kind::Snapshot => None,
            _ => Some(local.tenure().ok_or(Error::Elsewhere)?),
        };
        let turn = self.sessions.open(request.shard, begin.id);
        let session = Session {
            local,
            begin: *begin,
            principal: request.caller.principal()?,
            origin: Default::default(),
            reads: Vec::new(),
            range_version: request.range_version,
            tenure,
            rules: self.cx.settings.rules,
            rights: None,
            transaction: None,
            guard: None,
            snapshot: None,
            shard: None,
            is_used: false,
            has_writes: false,
            cursor: None,
            pause: None,
            export: None,
            keyspace: None,
            preparing: None,
            memory: self.cx.settings.memory.charge(request.caller.party()),
        };
        Ok((turn, Box::new(session)))
    }

    /// Takes the step, and again each time that what it was waiting for may have come.
    async fn take_step(
        &self,
        turn: &Turn<'_>,
        mut session: Box<Session>,
        request: &Request,
        mut work: Work,
    ) -> Result<(Box<Session>, Work, Stepped)> {
        let cx = &self.cx;
        let gives_way = work.is_out_of_order && work.lock_ticks > OUT_OF_ORDER_TICKS;
        let deadline = cx.clock.after(if gives_way { OUT_OF_ORDER_TICKS } else { work.lock_ticks });
        let mut snapshots = 0;
        loop {
            let (waker, room) = (turn.waker(), self.room_for(&work));
            let step = move || {
                let stepped = session.step(&mut work, &waker, &room);
                (session, work, stepped)
            };
            let stepped;
            (session, work, stepped) = cx.run(request.caller.party(), step).await?;
            match stepped {
                Ok(stepped) => return Ok((session, work, stepped)),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Parts(_)) if snapshots == MAX_SNAPSHOTS => {
                    return Err(Error::conflict(
                        "other transactions keep writing what this one reads",
                    ));
                }
                Err(Halt::Parts(parts)) => {
                    snapshots += 1;
                    session.local.wait_for_parts(cx, &parts, cx.deadline()).await?;
                }
                Err(Halt::Lock) => loop {
                    let is_woken = cx.clock.before(cx.clock.after(1), turn.woken()).await.is_some();
                    if turn.is_released() || session.is_deposed() {
                        return Err(Error::Elsewhere);
                    } else if cx.clock.now() >= deadline {
                        return Err(lock_timeout(gives_way));
                    } else if is_woken {
                        break;
                    }
                },
            }
        }
    }

    fn room_for(&self, work: &Work) -> Room {
        let prepares = matches!(&work.step, Some(Step::End(end)) if end.name.is_some());
        let groups = if prepares { self.cx.handles.all() } else { Vec::new() };
        let stores = groups.iter().filter_map(|group| Some(group.local()?.machine)).collect();
        Room { stores, preparing: self.preparing.clone() }
    }
}

/// The shard decides what is audited, as it does what is allowed. So no coordinator's rules can be stale.
async fn record_reads(session: &mut Session) -> Result<()> {
    if !session.reads.is_empty() {
        let note = Action::Note(Note::of_reads(std::mem::take(&mut session.reads)));
        let command = Command::new(session.principal, note).by(session.origin.clone());
        session.local.check_writable()?;
        Box::pin(session.local.group.propose(command)).await?;
    }
    Ok(())
}

async fn commit(session: Box<Session>, command: Command) -> Result<Reply> {
    session.local.check_writable()?;
    let (group, tenure) = (session.local.group.clone(), session.tenure.ok_or(Error::Elsewhere)?);
    Ok(reply_to_command(group.commit(command, tenure, session).await?))
}

pub(super) fn lock_timeout(gives_way: bool) -> Error {
    match gives_way {
        true => Error::conflict("the transaction has given way to avoid a deadlock across shards"),
        false => {
            let message = "timed out waiting for a lock that an open or prepared transaction holds; nothing was written";
            Error::new(Reason::LockTimeout, message)
        }
    }
}
