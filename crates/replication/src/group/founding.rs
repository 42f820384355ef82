//! Making a group of one member, on its store. Others are then added like any new member.
//!
//! The founder's log is created before the store becomes a member's. So after a crash the directory
//! holds either a single server's store, or a group that a recovery can bring back.

use super::life::Group;
use super::waiting::Founding;
use crate::answer::{Answer, Error, RequestId};
use crate::replica::Origin;
use crate::state::{Charter, Generation, GroupState, Lineage, Membership, Point, check_address};
use crate::store::Contents;
use crate::{log, store};

/// The store stands for the entry at this index. The log begins after it, so that an empty member
/// can never catch up by the log alone.
const FIRST_INDEX: u64 = 1;

impl Group {
    pub(super) fn begin_founding(
        &mut self,
        request: RequestId,
        address: String,
        most_operations: usize,
    ) -> Result<(), Error> {
        let has_logs = self.cx.disk.logs().next().is_some();
        let obstacle = match self.cx.disk.contents {
            Contents::Member(_) => Some("this member is in a cluster already"),
            _ if self.cx.settings.cluster.is_some() => {
                Some("a cluster has admitted this process; restart it, and unseal it yourself")
            }
            Contents::Tampered(_) => Some("this member's store has been tampered with"),
            _ if !self.is_settled() || self.founding.is_some() || self.promise.is_some() => {
                Some("this member is starting, or is joining a cluster")
            }
            Contents::Empty if has_logs => {
                Some("this member has a cluster's logs, but no store; empty its directory")
            }
            _ => None,
        };
        if let Some(obstacle) = check_address(&address).err().or(obstacle) {
            return Err(Error::Declined(obstacle.into()));
        }
        let cx = &mut self.cx;
        let id = cx.fresh_id();
        let generation = Generation { number: 1, id: cx.fresh_id() };
        let charter = Charter {
            cluster: cx.fresh_id(),
            group: cx.group,
            most_operations: most_operations.min(cx.settings.most_operations) as u64,
            // The store fills in the rest.
            ..Charter::default()
        };
        let state = GroupState {
            charter,
            lineage: Lineage::starting_at(Point { generation, term: 1, index: FIRST_INDEX }),
            membership: Membership::of_founder(address, id),
            ..GroupState::default()
        };
        self.founding = Some(Founding { request, id, state });
        cx.store_job(store::Job::Create);
        Ok(())
    }

    pub(super) fn on_created(&mut self, created: machine::Result<()>) {
        match (created, &self.founding) {
            (Ok(()), Some(Founding { id, state, .. })) => {
                let owner = self.cx.owner(state.charter.cluster, state.generation(), *id);
                self.cx.log_job(log::Job::Write { owner, append: None });
            }
            (created, _) => self.end_founding(created.map_err(Error::from)),
        }
    }

    pub(super) fn on_founders_log(&mut self, written: Result<(), hashchain::Error>) {
        match (written, &self.founding) {
            (Ok(()), Some(Founding { state, .. })) => {
                self.cx.store_job(store::Job::Found { state: state.clone(), index: FIRST_INDEX });
            }
            (written, _) => self.end_founding(
                written.map_err(|cause| Error::Declined(format!("cannot create a log: {cause}"))),
            ),
        }
    }

    pub(super) fn on_founded(&mut self, founded: machine::Result<()>) {
        if let Some((prefix, founding)) = self.cx.disk.prefix().zip(self.founding.as_ref()) {
            let state = (*prefix.state).clone();
            let origin = Origin { id: founding.id, state, index: FIRST_INDEX, seeded: Vec::new() };
            self.start_replica(origin);
        }
        let is_running = self.replica.is_some().then_some(()).ok_or(Error::NoReplica);
        self.end_founding(founded.map_err(Error::from).and(is_running));
    }

    fn end_founding(&mut self, outcome: Result<(), Error>) {
        if let Some(Founding { request, .. }) = self.founding.take() {
            self.cx.answer(request, outcome.map(|()| Answer::Done));
        }
    }
}
