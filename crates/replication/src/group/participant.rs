//! A member's part in a [recovery](crate::recovery).

use prost::Message;
use raft::eraftpb::Entry;

use super::life::Group;
use super::waiting::Promise;
use crate::disk::Finding;
use crate::log::{Job, Seed};
use crate::message::{Body, Expected, Header, Report, Start};
use crate::recovery::{best_history, vouched_for};
use crate::replica::{Origin, Replica};
use crate::state::{Change, ChangeRecord, ReplicaId, new_entry};
use crate::store::{self, Contents};

impl Group {
    pub(super) fn on_survey(&mut self, header: &Header, expected: &Expected) {
        if self.is_read() || self.replica.is_some() {
            self.report(header, expected, None);
        }
    }

    pub(super) fn on_fence(&mut self, header: Header, expected: Expected) {
        let running = self.replica.as_ref().map(Replica::state);
        let own = running.or(self.cx.disk.prefix().map(|prefix| &*prefix.state));
        let is_known = self.is_read() || running.is_some();
        if !is_known || own.is_some_and(|own| own.charter.cluster != header.cluster) {
            return;
        }
        if header.generation.number > self.promised() {
            self.stop_replica("the owner is beginning a new generation");
            let id = self.cx.fresh_id();
            let owner = self.cx.owner(header.cluster, header.generation, id);
            self.promise = Some(Promise { owner, fence: None, may_write: false, seeding: None });
            // A store that has failed since its last job would stop the new replica at once.
            self.cx.store_job(store::Job::Check);
        }
        let is_promised = |it: &&mut Promise| it.owner.generation == header.generation;
        if let Some(promise) = self.promise.as_mut().filter(is_promised) {
            promise.may_write = true;
            promise.fence = Some((header, expected));
        }
    }

    /// Writes the promise once the disk is at rest, and answers the fence once that is synced.
    pub(super) fn keep_promise(&mut self) {
        let is_settled = self.is_settled();
        let Some(promise) = self.promise.as_mut().filter(|_| is_settled) else { return };
        let owner = promise.owner;
        if self.cx.disk.log(owner.replica).is_none() {
            if std::mem::take(&mut promise.may_write) {
                self.cx.log_job(Job::Write { owner, append: None });
            }
        } else if let Some((header, expected)) = promise.fence.take() {
            self.report(&header, &expected, Some(owner.replica));
        }
    }

    pub(super) fn on_start(&mut self, header: &Header, start: Start) {
        if let Some(replica) = &self.replica
            && replica.state().generation() == header.generation
            && replica.committed() >= start.index
        {
            return self.cx.send(header.reply(replica.id()), Body::Started(()));
        }
        let Some(Promise { owner, .. }) = self.promise else { return };
        let is_seated = start.state.membership.slot_of(owner.replica).is_some();
        let is_due = owner.generation == header.generation && is_seated && self.is_settled();
        if !is_due || !self.may_join(&start.state.charter, owner.generation, false) {
            return;
        }
        if start.seeder == owner.replica {
            return self.seed(start);
        }
        self.cx.disk.hold_to(&start.state, start.index);
        if matches!(self.cx.disk.contents, Contents::Empty) && !self.cx.disk.is_unborn() {
            self.cx.disk.report(Finding::Wiped);
        }
        let Start { state, index, .. } = start;
        self.start_replica(Origin { id: owner.replica, state, index, seeded: Vec::new() });
    }

    pub(super) fn on_seeded(&mut self, seeded: Result<Vec<Entry>, hashchain::Error>) {
        // A later fence has replaced the promise, if it has no start.
        let Some(promise) = &mut self.promise else { return };
        let Some(Start { state, index, .. }) = promise.seeding.take() else { return };
        let id = promise.owner.replica;
        match seeded {
            // A parent that replays its split may have offered its store meanwhile. This has its own.
            Ok(seeded) if self.is_at_rest() => {
                self.start_replica(Origin { id, state, index, seeded })
            }
            Ok(_) => {}
            Err(cause) => tracing::warn!(%cause, "cannot write the new generation's first log"),
        }
    }

    fn seed(&mut self, start: Start) {
        let disk = &self.cx.disk;
        let Some((history, log)) = best_history(disk, &[]) else { return };
        let Some(promise) = &mut self.promise else { return };
        if history.last + 1 != start.index || start.state.check(history.end(), start.index).is_err()
        {
            return;
        }
        // The others get by log whatever this log still has of what they lack.
        let applied = disk.applied();
        let base = log.and_then(|log| log.at(start.common.max(log.base).min(applied)));
        let change = ChangeRecord::from(Change::Begin(start.begin.clone())).encode_to_vec();
        let term = start.state.point(start.index).term;
        let seed = Seed {
            owner: promise.owner,
            source: log.map(|log| log.owner.replica),
            base: base.unwrap_or(history.stored),
            applied,
            begin: new_entry(start.index, term, Default::default(), change.into()),
        };
        promise.seeding = Some(start);
        self.cx.log_job(Job::Seed(seed));
    }

    /// The member follows no recovery to a generation up to this number.
    fn promised(&self) -> u64 {
        let running = self.replica.as_ref().map(|replica| replica.state().generation());
        let pending = self.promise.as_ref().map(|promise| promise.owner.generation);
        let numbers = running.into_iter().chain(pending).map(|generation| generation.number);
        numbers.fold(self.cx.disk.promised(), u64::max)
    }

    fn report(&mut self, header: &Header, expected: &Expected, reserved: Option<ReplicaId>) {
        let history = best_history(&self.cx.disk, &expected.heartbeats).map(|(history, _)| history);
        let report = Report {
            process: self.process,
            promised: self.promised(),
            running: self.replica.as_ref().map(Replica::running),
            logs: vouched_for(&self.cx.disk, history.is_some()),
            history,
            reserved,
            version: machine::command::VERSION,
            most_operations: self.cx.settings.most_operations as u64,
        };
        self.cx.send(header.reply(0), Body::Report(report.into()));
    }
}
