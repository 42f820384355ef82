//! Entries of the audit trail that no command of a client takes along: refusals, and what happens
//! while the store cannot be written.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use machine::Principal;
use machine::audit::{Origin, Record};
use machine::command::{Action, Command, Note, Refusals};
use parking_lot::Mutex;
use rpc::Party;
use sealstone_proto::v1::{Actor, AuditEvent, AuditResult};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::interface::{Backend, Proposal};

/// A flood of refusals costs at most one commit in this time.
const PAUSE: Duration = Duration::from_millis(5);
/// How soon a failed round is tried again, and how long a call waits for its round.
const RETRY: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(1);
/// Past these limits, a refusal that waits is only counted: for its client, or else for no one.
const MAX_REFUSALS_EACH: usize = 16;
const MAX_CLIENTS: usize = 256;
/// The most notes that wait. No client but the owner can add more than one.
const MAX_NOTES: usize = 4096;
/// The most of a certificate's name that is recorded, which is the most that X.509 allows.
const MAX_NAME_LETTERS: usize = 64;

/// The caller with this `name` in its certificate.
pub fn actor(principal: Principal, name: &str) -> Actor {
    Actor {
        client: principal.client().map(|id| id.to_string()).unwrap_or_default(),
        name: name.chars().take(MAX_NAME_LETTERS).collect(),
        owner: matches!(principal, Principal::CertifiedOwner(_)),
        user: String::new(),
    }
}

/// The origin of what `actor` does now.
pub fn origin(actor: Actor) -> Origin {
    Origin { time_micros: cluster::time_micros(), actor }
}

/// What waits to be recorded.
#[derive(Default)]
pub struct Backlog {
    waiting: Mutex<Waiting>,
    arrived: Notify,
    /// The number of the last round that has ended.
    ended: watch::Sender<u64>,
}

#[derive(Default)]
struct Waiting {
    /// They are by client, and each has one event.
    refusals: BTreeMap<String, Vec<Record>>,
    /// How many more of those are being proposed.
    proposed_refusals: usize,
    notes: VecDeque<(Origin, AuditEvent)>,
    /// The first backup of each client that waits, with the count of them all.
    backups: BTreeMap<String, (Origin, AuditEvent)>,
    /// The number of the last round that has begun.
    begun: u64,
    /// Whether the last round has succeeded. Otherwise no call waits for the next.
    is_working: bool,
}

impl Backlog {
    /// Adds the refusal of `event`.
    pub fn refuse(&self, actor: Actor, event: AuditEvent) {
        let event = AuditEvent { result: AuditResult::Refused.into(), count: 1, ..event };
        self.waiting.lock().refuse(Record { origin: origin(actor), events: vec![event] });
        self.arrived.notify_one();
    }

    /// Adds something that has happened.
    pub fn note(&self, actor: Actor, event: AuditEvent) {
        let notes = &mut self.waiting.lock().notes;
        notes.extend((notes.len() < MAX_NOTES).then(|| (origin(actor), event)));
        self.arrived.notify_one();
    }

    /// Adds a backup that could not be recorded when it began. It waits until the disk has room.
    pub fn note_backup(&self, actor: Actor, event: AuditEvent) {
        let backups = &mut self.waiting.lock().backups;
        backups.entry(actor.client.clone()).or_insert_with(|| (origin(actor), event)).1.count += 1;
        self.arrived.notify_one();
    }

    /// How many entries wait.
    pub fn count(&self) -> usize {
        let waiting = self.waiting.lock();
        waiting.notes.len()
            + waiting.backups.len()
            + waiting.proposed_refusals
            + waiting.refusals.values().map(Vec::len).sum::<usize>()
    }

    /// Waits until all that has been added is recorded, unless the store cannot do that soon.
    pub async fn settle(&self) {
        let Waiting { begun, is_working: true, .. } = *self.waiting.lock() else { return };
        self.arrived.notify_one();
        drop(timeout(PATIENCE, self.ended.subscribe().wait_for(|ended| *ended > begun)).await);
    }

    /// Records whatever is added, in the backend that `current` gives at the time.
    pub async fn run(&self, current: impl Fn() -> Option<Arc<dyn Backend>>) -> Infallible {
        loop {
            if self.run_round(current()).await {
                sleep(PAUSE).await;
                self.arrived.notified().await;
            } else {
                sleep(RETRY).await;
            }
        }
    }

    /// Tries to record all that waits, and says whether it has. Only one round may run at a time.
    pub async fn run_round(&self, backend: Option<Arc<dyn Backend>>) -> bool {
        let round = {
            let begun = &mut self.waiting.lock().begun;
            *begun += 1;
            *begun
        };
        let is_working = match backend {
            Some(backend) => {
                self.record_notes(&*backend).await && self.record_refusals(&*backend).await
            }
            None => false,
        };
        self.waiting.lock().is_working = is_working;
        self.ended.send_replace(round);
        is_working
    }

    /// A note whose fate is unknown is tried again, as one too many is better than none.
    async fn record_notes(&self, backend: &dyn Backend) -> bool {
        let first = || {
            let has_backups = !self.waiting.lock().backups.is_empty();
            let has_room = has_backups && !backend.db().stats().out_of_space;
            let Waiting { backups, notes, .. } = &mut *self.waiting.lock();
            // Backups join the notes one at a time, so that they cannot crowd the owner's out.
            if has_room && notes.is_empty() {
                notes.extend(backups.pop_first().map(|(_, backup)| backup));
            }
            notes.front().cloned()
        };
        while let Some((origin, event)) = first() {
            if !propose(backend, Action::Note(Note::of(event)), origin).await {
                return false;
            }
            self.waiting.lock().notes.pop_front();
        }
        self.waiting.lock().backups.is_empty()
    }

    async fn record_refusals(&self, backend: &dyn Backend) -> bool {
        let taken = std::mem::take(&mut self.waiting.lock().refusals);
        let records = Vec::from_iter(taken.into_values().flatten());
        self.waiting.lock().proposed_refusals = records.len();
        let action = Action::NoteRefusals(Refusals { records: records.clone() });
        // The reserve of a full disk is for deletes.
        let is_done = records.is_empty()
            || (!backend.db().stats().out_of_space
                && propose(backend, action, Origin::default()).await);
        let mut waiting = self.waiting.lock();
        waiting.proposed_refusals = 0;
        if !is_done {
            let later = std::mem::take(&mut waiting.refusals).into_values().flatten();
            records.into_iter().chain(later).for_each(|record| waiting.refuse(record));
        }
        is_done
    }
}

impl Waiting {
    fn refuse(&mut self, mut record: Record) {
        let is_known = self.refusals.contains_key(&record.origin.actor.client);
        if !is_known && self.refusals.len() >= MAX_CLIENTS {
            record.origin.actor = Actor::default();
        }
        let own = self.refusals.entry(record.origin.actor.client.clone()).or_default();
        let is_full = own.len() >= MAX_REFUSALS_EACH;
        let count: u64 = record.events.iter().map(|event| event.count).sum();
        match own.last_mut().and_then(|last| last.events.last_mut()).filter(|_| is_full) {
            Some(last) => last.count += count,
            None => own.push(record),
        }
    }
}

async fn propose(backend: &dyn Backend, action: Action, origin: Origin) -> bool {
    let command = Command::new(Principal::Owner, action).by(origin);
    backend.propose(Proposal::new(command, Party::Server)).await.is_ok()
}
