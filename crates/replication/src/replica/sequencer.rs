//! A leader's work on commands, for one term: it has them locked, puts them into entries, and keeps
//! their locks until they are applied. All of that ends with the term.

use std::collections::{BTreeMap, VecDeque};

use prost::Message;

use super::node::Node;
use crate::context::{Context, Output};
use crate::message::{Body, Obstacle, Return};
use crate::rules::Rule;
use crate::state::{Batch, Proposed, ReplicaId};
use crate::ticket::{Guard, Locked, Ticket};

const SMALL_ENTRIES_IN_FLIGHT: u64 = 2;
/// A pause ends well before the commands that wait for it would fail.
const PAUSE_TICKS: u64 = 20;

pub(crate) struct Sequencer {
    pub term: u64,
    /// The commands that have their locks, and wait for an entry.
    queue: VecDeque<(Proposed, Option<Guard>)>,
    /// The size of those.
    queued_bytes: usize,
    /// The size of the commands that wait for their locks. They have a limit of their own, so that
    /// they cannot keep out the commit that would free those locks.
    locking_bytes: usize,
    /// The locks of each entry that has not been applied yet, with its index.
    guards: VecDeque<(u64, Vec<Guard>)>,
    /// What was last taken from each origin. Nothing is taken twice, whatever the network does.
    last_tags: BTreeMap<ReplicaId, u64>,
    last_rounds: BTreeMap<ReplicaId, u64>,
    /// The tick at which each pause ends. No entry is made until all have.
    pauses: BTreeMap<u64, u64>,
}

impl Sequencer {
    pub fn new(term: u64) -> Self {
        let (queue, guards, last_tags, last_rounds, pauses) = Default::default();
        Self {
            term,
            queue,
            queued_bytes: 0,
            locking_bytes: 0,
            guards,
            last_tags,
            last_rounds,
            pauses,
        }
    }

    /// Whether the store has all that earlier leaders have committed. Only then do its locks count.
    pub fn is_serving(&self, cx: &Context) -> bool {
        let is_current = cx.disk.prefix().is_some_and(|prefix| prefix.point().term == self.term);
        is_current || !cx.has(Rule::ServeAfterFirstEntry)
    }

    /// Says whether a round of reading is a new one. If a round were taken again, late answers to
    /// its first heartbeats would release the rounds that have begun since.
    pub fn is_new_round(&mut self, origin: ReplicaId, round: u64) -> bool {
        is_new(&mut self.last_rounds, origin, round)
    }

    pub(super) fn on_forward(&mut self, proposed: Proposed, node: &mut Node, cx: &mut Context) {
        if proposed.term != self.term || !is_new(&mut self.last_tags, proposed.origin, proposed.tag)
        {
            return;
        }
        let waiting = if proposed.lacks_locks { self.locking_bytes } else { 0 };
        let is_full = waiting.max(self.queued_bytes) >= cx.settings.backlog_bytes;
        if is_full || (proposed.lacks_locks && !self.is_serving(cx)) {
            give_back(&proposed, Obstacle::Busy, node, cx);
        } else if proposed.lacks_locks {
            self.locking_bytes += proposed.size();
            cx.outputs.push(Output::Lock(Ticket { leader: node.id, proposed }));
        } else {
            self.enqueue(proposed, None);
        }
    }

    pub(super) fn on_locked(&mut self, locked: Locked, node: &mut Node, cx: &mut Context) {
        let Locked { ticket: Ticket { leader, proposed }, guard } = locked;
        if (leader, proposed.term) != (node.id, self.term) {
            return;
        }
        self.locking_bytes = self.locking_bytes.saturating_sub(proposed.size());
        match guard {
            Ok(guard) => self.enqueue(proposed, guard),
            Err(obstacle) => give_back(&proposed, obstacle, node, cx),
        }
    }

    pub fn enqueue(&mut self, proposed: Proposed, guard: Option<Guard>) {
        self.queued_bytes += proposed.size();
        self.queue.push_back((proposed, guard));
    }

    pub fn pause(&mut self, number: u64, cx: &Context) {
        self.pauses.insert(number, cx.now + PAUSE_TICKS);
    }

    /// Says whether the pause has lasted until now.
    pub fn resume(&mut self, number: u64, cx: &Context) -> bool {
        self.pauses.remove(&number).is_some_and(|end| cx.now < end)
    }

    /// Puts the queue into entries, as far as Raft takes them.
    pub(super) fn append(&mut self, node: &mut Node, cx: &Context) {
        self.pauses.retain(|_, end| cx.now < *end);
        let mut backlog = node.backlog(cx);
        while self.pauses.is_empty() && self.is_due(node, cx) && backlog < cx.settings.backlog_bytes
        {
            let mut size = 0;
            let has_room = |(proposed, _): &&(Proposed, _)| {
                let has_room = size < cx.settings.batch_bytes;
                size += if has_room { proposed.size() } else { 0 };
                has_room
            };
            let commands = self.queue.iter().take_while(has_room).map(|it| it.0.clone()).collect();
            let batch = Batch { commands };
            // Raft refuses during a hand-over, and while too much waits for a quorum.
            if node.raw.propose(Vec::new(), batch.encode_to_vec()).is_err() {
                return;
            }
            let guards = self.queue.drain(..batch.commands.len()).filter_map(|(_, guard)| guard);
            self.guards.push_back((node.raw.raft.raft_log.last_index(), guards.collect()));
            self.queued_bytes -= size;
            backlog += size;
        }
    }

    /// Each entry costs every member a sync and some messages. So while others are on their way, a
    /// few commands wait for more.
    fn is_due(&self, node: &Node, cx: &Context) -> bool {
        let in_flight = node.raw.raft.raft_log.last_index().saturating_sub(node.committed());
        let is_worth_it = self.queued_bytes >= cx.settings.batch_bytes / 4;
        !self.queue.is_empty() && (in_flight < SMALL_ENTRIES_IN_FLIGHT || is_worth_it)
    }

    /// Drops the locks of the entries that the store has applied.
    pub fn release(&mut self, cx: &Context) {
        self.guards.drain(..self.guards.partition_point(|(index, _)| *index <= cx.disk.applied()));
    }

    /// Tells the origins of the commands that are in no entry, so that they need not wait.
    pub(super) fn stop(self, node: &mut Node, cx: &mut Context) {
        self.queue.iter().for_each(|(proposed, _)| give_back(proposed, Obstacle::Busy, node, cx));
    }
}

fn give_back(proposed: &Proposed, obstacle: Obstacle, node: &mut Node, cx: &mut Context) {
    let returned = Return { tag: proposed.tag, obstacle: obstacle.into() };
    node.send(proposed.origin, Body::Return(returned), cx);
}

fn is_new(last: &mut BTreeMap<ReplicaId, u64>, origin: ReplicaId, number: u64) -> bool {
    let last = last.entry(origin).or_default();
    number > std::mem::replace(last, number.max(*last))
}
