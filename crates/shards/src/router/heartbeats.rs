//! Heartbeats over many groups.
//!
//! A heartbeat names one entry of each group that its member has heard of from any call. That only
//! grows, so of two heartbeats that one member gives, the later covers the earlier, as clients assume.
//!
//! A group loses no committed entry within a generation. So an entry of the generation that a group
//! is known to be in needs no check by a call that does not touch the group. It is carried on to the
//! reply, and is checked by the next call that does.

use futures_util::future::join_all;
use machine::shard::ShardId;
use replication::{FIRST_GROUP, Mismatch, Point};
use sealstone_proto::v1::Heartbeat;
use xxhash_rust::xxh3::xxh3_64;

use super::call::Call;
use super::retry::Retry;
use super::seen::Mark;
use crate::driver::Readable;
use crate::error::{Error, Result};
use crate::request::{Ask, Reply};

#[allow(clippy::missing_errors_doc, reason = "any call may fail as its shards do")]
impl Call {
    /// Checks that the cluster holds all that the heartbeat `token` covers.
    pub async fn expect(&self, token: &str) -> Result<()> {
        let mut doubtful = Vec::new();
        for (id, point) in self.first_store()?.prefix.open(token)? {
            let earlier = self.seen.lock().shards.get(&id).copied();
            if id == FIRST_GROUP {
                self.expect_in_first(point).await?;
            } else if let Some(earlier) = earlier.filter(|it| it.generation != point.generation) {
                // Only one of them can be carried on, and it does not vouch for the other.
                doubtful.extend([earlier, point].map(|point| self.ask_about(id, point)));
            } else if self
                .cx()
                .directory
                .route(id)
                .is_ok_and(|it| it.generation == point.generation)
            {
                self.note(id, point);
            } else {
                doubtful.push(self.ask_about(id, point));
            }
        }
        join_all(doubtful).await.into_iter().collect()
    }

    async fn expect_in_first(&self, point: Point) -> Result<()> {
        let mut store = self.first_store()?;
        if store.prefix.check_point(point).is_err() {
            let known = self.router.covered.lock().first;
            let generations = [known.0.generation, store.prefix.point().generation];
            if generations == [point.generation; 2] && point.index <= known.0.index {
                self.note_in_first(known);
                return Ok(());
            }
            // This member may only be behind the one that has issued the heartbeat.
            store = self.cx().handles.first().read().await?;
            store.prefix.check_point(point)?;
        }
        self.note_in_first(mark_of(&store));
        Ok(())
    }

    /// Has the shard `id` itself check that it has the entry at `point`.
    async fn ask_about(&self, id: ShardId, point: Point) -> Result<()> {
        if !self.exists(id).await? {
            let is_given_up =
                self.cx().directory.hints().iter().any(|it| it.last_loss > point.generation.number);
            let is_retired = self.first_store()?.machine.shard()?.map.retired.contains(&id);
            return Err(if is_given_up || is_retired {
                Mismatch::Restored
            } else {
                Mismatch::RolledBack
            }
            .into());
        }
        let check = self.router.call(self.principal, self.party);
        check.seen.lock().shards.insert(id, point);
        let reply = check.insist(id, Ask::Barrier(false)).await?;
        self.note(id, reply.point);
        Ok(())
    }

    /// Whether the cluster has the shard `id`. One that this member has not heard of is looked for
    /// among all shards as they are now.
    pub(crate) async fn exists(&self, id: ShardId) -> Result<bool> {
        if self.cx().directory.route(id).is_err() {
            self.cover_all().await?;
        }
        Ok(self.cx().directory.route(id).is_ok())
    }

    /// Has the heartbeat cover every write that any member had acknowledged before this call.
    pub async fn cover_all(&self) -> Result<()> {
        self.ask_all(Ask::Barrier(false)).await.map(drop)
    }

    /// Checks that every group has a quorum, and that no group's log is stuck.
    pub async fn probe_all(&self) -> Result<()> {
        self.ask_all(Ask::Probe(())).await.map(drop)
    }

    /// Makes a request that does no harm if it is served twice, of every group.
    pub(crate) async fn ask_all(&self, ask: Ask) -> Result<Vec<Reply>> {
        let mut retry = Retry::new(self.cx());
        loop {
            let attempt = async {
                let routes = self.cx().directory.all()?;
                let ask_one = routes.iter().map(|route| {
                    let mut ask = ask.clone();
                    if let Ask::Propose(command) = &mut ask {
                        command.range_version = route.range.version;
                    }
                    self.send(route, ask)
                });
                join_all(ask_one).await.into_iter().collect()
            };
            let replies: Result<_> = attempt.await;
            if let Some(replies) = retry.settle(replies.map_err(Error::of_read)).await {
                return replies;
            }
        }
    }

    /// The heartbeat for a reply. It covers all that the call has expected, read and written.
    pub fn heartbeat(&self) -> Result<Heartbeat> {
        let (store, directory) = (self.first_store()?, &self.cx().directory);
        let seen = self.seen.lock();
        let local = mark_of(&store);
        // A recovery during the call may have lost what it has seen.
        let own = seen.first.unwrap_or(local);
        if own.0.generation != local.0.generation {
            return Err(Error::Elsewhere);
        }
        let mut first = later(own, local);
        if !directory.is_split() && seen.shards.is_empty() {
            // A generation has one history, so on all its members a higher position covers a lower.
            let token = store.prefix.issue(&[(FIRST_GROUP, first.0)].into());
            return Ok(Heartbeat { token, sequence: first.1, run: first.0.generation.id });
        }
        let mut covered = self.router.covered.lock();
        first = if covered.first.0.generation == first.0.generation {
            later(first, covered.first)
        } else {
            first
        };
        covered.first = first;
        covered.shards.retain(|id, point| match directory.route(*id) {
            Ok(route) if route.generation == point.generation => true,
            _ => directory.hint(*id).map(|hint| *point = hint.point).is_some(),
        });
        let is_covered = |(id, point): (&ShardId, &Point)| {
            covered
                .shards
                .get(id)
                .is_some_and(|it| it.generation == point.generation && it.index >= point.index)
        };
        if !seen.shards.iter().all(is_covered) {
            return Err(Error::Elsewhere);
        }
        let mut points = covered.shards.clone();
        drop((covered, seen));
        let sequence = points.values().fold(first.1, |sum, point| sum.saturating_add(point.index));
        points.insert(FIRST_GROUP, first.0);
        // Heartbeats of one run cover each other, so the run changes with the member and with the
        // generations. Its upper half is the same on all members.
        let lives = points.values().map(|point| point.generation.id).chain([self
            .cx()
            .identity
            .read()
            .process]);
        let run = directory.newest_generation() << 32
            | xxh3_64(&Vec::from_iter(lives.flat_map(u64::to_le_bytes))) >> 32;
        Ok(Heartbeat { token: store.prefix.issue(&points), sequence, run })
    }

    /// Whether no group has been recovered since a heartbeat of this `run` was given.
    pub fn is_unrecovered_since(&self, run: u64) -> Result<bool> {
        let (first, newest) = (
            self.first_store()?.prefix.point().generation,
            self.cx().directory.newest_generation(),
        );
        Ok((run == first.id && first.number == newest)
            || (self.cx().directory.is_split() && run >> 32 == newest))
    }

    pub(crate) fn first_store(&self) -> Result<Readable> {
        self.cx().handles.first().local().ok_or(Error::Elsewhere)
    }

    pub(super) fn note_reply(&self, id: ShardId, reply: &Reply) {
        match id {
            // The call has not reached the shard's store.
            _ if reply.point.index == 0 => {}
            FIRST_GROUP => self.note_in_first((reply.point, reply.reached)),
            _ => self.note(id, reply.point),
        }
    }

    fn note_in_first(&self, mark: Mark) {
        let first = &mut self.seen.lock().first;
        *first = Some(first.map_or(mark, |known| later(known, mark)));
        let covered = &mut self.router.covered.lock().first;
        *covered = later(*covered, mark);
    }

    fn note(&self, id: ShardId, point: Point) {
        for points in [&mut self.seen.lock().shards, &mut self.router.covered.lock().shards] {
            let known = points.entry(id).or_insert(point);
            *known = if point.rank() > known.rank() { point } else { *known };
        }
    }
}

fn mark_of(store: &Readable) -> Mark {
    (store.prefix.point(), store.prefix.position())
}

fn later(one: Mark, other: Mark) -> Mark {
    if (other.0.rank(), other.1) > (one.0.rank(), one.1) { other } else { one }
}
