//! Keeps the log on disk in step with Raft's, and holds acknowledgements back until it is.
//!
//! One write is under way at a time, and the next takes all that has come since. Only entries are
//! written. Terms and votes need not be, as no replica is ever started twice. So votes, heartbeats
//! and the leader's appends never wait for the disk.

use std::collections::VecDeque;

use raft::eraftpb::{Entry, Message};

use super::node::Node;
use crate::context::Context;
use crate::log::{Append, Job, Owner};

pub(super) struct Persister {
    owner: Owner,
    /// Whether the log's first file is on disk. A recovery counts a voter by that.
    is_created: bool,
    /// The first entry that no write has taken yet.
    unwritten: Option<u64>,
    writing: Option<Write>,
    /// Whether the last write has failed, and whether it is too soon for the next try.
    has_failed: bool,
    is_pausing: bool,
    /// The number of Raft's last `Ready`.
    last_ready: u64,
    /// Each acknowledgement, with the number of the `Ready` that must be on disk first.
    held: VecDeque<(u64, Message)>,
    is_fetching: bool,
}

struct Write {
    first: Option<u64>,
    ready: u64,
    /// The tick at which it began.
    since: u64,
}

impl Persister {
    pub fn new(node: &Node, cx: &Context) -> Self {
        let created = cx.disk.log(node.id).map(|log| log.owner);
        Self {
            owner: created.unwrap_or(cx.owner(
                node.state.charter.cluster,
                node.generation(),
                node.id,
            )),
            is_created: created.is_some(),
            unwritten: None,
            writing: None,
            has_failed: false,
            is_pausing: false,
            last_ready: 0,
            held: VecDeque::new(),
            is_fetching: false,
        }
    }

    /// Whether all that Raft has appended is on disk.
    pub fn is_idle(&self) -> bool {
        self.is_created && self.unwritten.is_none() && self.writing.is_none()
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// The tick at which the write that is under way began.
    pub fn busy_since(&self) -> Option<u64> {
        self.writing.as_ref().map(|write| write.since)
    }

    /// Takes the new entries of Raft's `Ready` with this `number`.
    pub fn append(&mut self, number: u64, entries: Vec<Entry>, node: &mut Node) {
        self.last_ready = number;
        self.mark_unwritten(entries.first().map(|entry| entry.index));
        node.raw.mut_store().append(entries);
    }

    /// Sends `acknowledgement` once the last `Ready` is on disk. A leader asks again at each of its
    /// heartbeats, so of those that wait for the same `Ready`, only the highest is kept.
    pub fn hold(&mut self, acknowledgement: Message) {
        let kind = (self.last_ready, acknowledgement.to, acknowledgement.term);
        match self.held.back_mut().filter(|(ready, held)| (*ready, held.to, held.term) == kind) {
            Some((_, held)) if held.index > acknowledgement.index => {}
            Some((_, held)) => *held = acknowledgement,
            None => self.held.push_back((self.last_ready, acknowledgement)),
        }
    }

    /// Gives up the entries that are not on disk yet, as a snapshot takes their place.
    pub fn skip_unwritten(&mut self) {
        self.unwritten = None;
        self.writing.iter_mut().for_each(|write| write.first = None);
    }

    pub fn tick(&mut self, node: &mut Node) {
        self.is_pausing = false;
        if !node.is_leader() {
            node.raw.mut_store().drop_fetched();
        }
    }

    /// Starts the next write and the next fetch. It is not called while a snapshot is switched to.
    pub fn advance(&mut self, node: &mut Node, cx: &mut Context) {
        if self.is_pausing {
            return;
        }
        if self.is_idle() {
            self.has_failed = false;
            self.confirm(self.last_ready, node, cx);
        } else if self.writing.is_none() {
            let entries = node.raw.store();
            let first = self.unwritten.take();
            let append = |first| {
                Append::new(entries.at(first - 1), &entries.recent(first, u64::MAX, u64::MAX))
            };
            cx.log_job(Job::Write { owner: self.owner, append: first.map(append) });
            self.writing = Some(Write { first, ready: self.last_ready, since: cx.now });
        }
        if let Some(first) = node.raw.store().wanted().filter(|_| !self.is_fetching) {
            self.is_fetching = true;
            cx.log_job(Job::Fetch { replica: node.id, first });
        }
    }

    pub fn on_written(
        &mut self,
        result: Result<(), hashchain::Error>,
        node: &mut Node,
        cx: &mut Context,
    ) {
        let Some(Write { first, ready, .. }) = self.writing.take() else { return };
        if let Err(cause) = &result
            && !self.has_failed
        {
            tracing::warn!(%cause, "cannot write the Raft log, and will keep trying");
        }
        self.has_failed = result.is_err();
        self.is_pausing = result.is_err();
        if result.is_ok() {
            self.is_created = true;
            self.confirm(ready, node, cx);
        } else {
            self.mark_unwritten(first);
        }
    }

    pub fn on_fetched(&mut self, entries: Option<Vec<Entry>>, node: &mut Node) {
        self.is_fetching = false;
        let is_fetched = entries.is_some();
        let waiting = node.raw.mut_store().set_fetched(entries.unwrap_or_default());
        // After a failure, the followers' next heartbeats lead to the next try.
        waiting.into_iter().filter(|_| is_fetched).for_each(|it| node.raw.on_entries_fetched(it));
    }

    fn mark_unwritten(&mut self, first: Option<u64>) {
        self.unwritten = self.unwritten.into_iter().chain(first).min();
    }

    fn confirm(&mut self, ready: u64, node: &mut Node, cx: &mut Context) {
        node.raw.on_persist_ready(ready);
        // A snapshot comes in no `Ready` as a committed entry, so it is released here.
        let restored = node.raw.store().base();
        if restored > node.released() && restored <= node.raw.raft.raft_log.persisted {
            node.raw.advance_apply_to(restored);
        }
        let count = self.held.partition_point(|(number, _)| *number <= ready);
        self.held.drain(..count).for_each(|(_, message)| node.send_raft(&message, cx));
    }
}
