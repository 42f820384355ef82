//! What all parts of a group share: the time in ticks, the disk, and the way out.

use authcrypto::Secret;

use crate::answer::{Answer, Error, RequestId};
use crate::disk::Disk;
use crate::log::{self, LogJob, Owner};
use crate::message::{Body, Envelope, Header};
use crate::rules::Rule;
use crate::settings::Settings;
use crate::state::{Generation, GroupId, ReplicaId};
use crate::store::{self, StoreJob};
use crate::ticket::Ticket;

/// Something that a group wants done. Jobs of one kind must be run in the order given.
pub enum Output {
    /// Send this to its recipient. It may be dropped.
    Send(Envelope),
    /// Run this on the group's [`LogFiles`](crate::LogFiles), and hand the result back.
    Log(LogJob),
    /// Run this on the group's [`Store`](crate::Store), and hand the result back.
    Store(StoreJob),
    /// Take this command's locks, and hand it back.
    Lock(Ticket),
    /// A request has ended. Each has exactly one answer.
    Answer(RequestId, Result<Answer, Error>),
}

pub(crate) struct Context {
    pub group: GroupId,
    pub settings: Settings,
    /// The number of ticks so far. It only decides when to try again and when to give up.
    pub now: u64,
    pub disk: Disk,
    pub outputs: Vec<Output>,
    /// How many jobs have been given out and have not ended.
    pub jobs: usize,
    /// All ids are derived from this, so that drawing one cannot fail.
    entropy: Secret,
    drawn: u64,
}

impl Context {
    pub fn new(group: GroupId, settings: Settings, entropy: Secret) -> Self {
        let (disk, outputs) = Default::default();
        Self { group, settings, now: 0, disk, outputs, jobs: 0, entropy, drawn: 0 }
    }

    pub fn has(&self, rule: Rule) -> bool {
        self.settings.rules.has(rule)
    }

    /// A random number that is not 0.
    pub fn fresh_id(&mut self) -> u64 {
        self.drawn += 1;
        let bytes = self.entropy.derive("id", &self.drawn.to_le_bytes());
        bytes.expose().first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes)).max(1)
    }

    /// Whose a new log of `replica` is.
    pub fn owner(&self, cluster: u64, generation: Generation, replica: ReplicaId) -> Owner {
        let promised = self.disk.promised().max(generation.number);
        let is_unborn = self.disk.is_unborn();
        Owner { cluster, group: self.group, generation, replica, promised, is_unborn }
    }

    /// The tick at which a request that is made now fails.
    pub fn deadline(&self) -> u64 {
        self.now + self.settings.patience
    }

    pub fn send(&mut self, header: Header, body: Body) {
        self.outputs.push(Output::Send(Envelope { header, body: Some(body) }));
    }

    pub fn log_job(&mut self, job: log::Job) {
        self.jobs += 1;
        self.outputs.push(Output::Log(LogJob(job)));
    }

    pub fn store_job(&mut self, job: store::Job) {
        self.jobs += 1;
        self.outputs.push(Output::Store(StoreJob(job)));
    }

    pub fn answer(&mut self, request: RequestId, answer: Result<Answer, Error>) {
        self.outputs.push(Output::Answer(request, answer));
    }
}
