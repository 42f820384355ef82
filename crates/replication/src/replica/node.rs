//! A Raft node, what it knows to be committed about its group, and its way to its peers.

use std::collections::BTreeMap;

use protobuf::Message as _;
use raft::eraftpb::{Entry, HardState, Message, MessageType};
use raft::{Config, RaftState, RawNode, ReadOnlyOption, StateRole};

use super::configuration;
use super::entries::Entries;
use crate::context::Context;
use crate::message::{Body, Header, VERSION};
use crate::rules::Rule;
use crate::settings::{ABSENT_TICKS, ELECTION_TICKS};
use crate::state::{Generation, GroupState, ReplicaId, UNREADABLE, change_of, point_of};

/// How many messages with entries may be on their way to one follower.
const MAX_IN_FLIGHT: usize = 32;

/// What a replica starts from, beside the store.
pub(crate) struct Origin {
    pub id: ReplicaId,
    /// The group as of the entry at `index`. It has `id` as a member, and the store is a prefix of
    /// it. Raft starts in this configuration, and hears of no earlier change.
    pub state: GroupState,
    pub index: u64,
    /// Only for the member that seeds a generation: the entries that its log has after the store's.
    pub seeded: Vec<Entry>,
}

pub(super) struct Node {
    pub raw: RawNode<Entries>,
    pub id: ReplicaId,
    /// The group as of the entry at `index`. It is ahead of the store, so a replica that cannot
    /// apply still follows each change of membership, and keeps its vote.
    pub state: GroupState,
    pub index: u64,
    /// What this replica has sent to itself.
    pub loopback: Vec<Body>,
    address: String,
    peers: BTreeMap<ReplicaId, Peer>,
}

#[derive(Default)]
struct Peer {
    address: String,
    heard_at: u64,
    synced: u64,
}

impl Node {
    /// No vote is resumed from disk: the id is new, so it has given none.
    pub fn new(origin: Origin, cx: &Context) -> raft::Result<Self> {
        let Origin { id, state, index, seeded } = origin;
        let applied = cx.disk.applied();
        let term = if cx.has(Rule::StartAtLastTerm) { state.lineage.newest().term } else { 0 };
        let hard_state = HardState { term, commit: applied, ..HardState::default() };
        let initial = RaftState::new(hard_state, configuration::conf_state(&state.membership));
        let mut lineage = cx.disk.prefix().map(|it| it.state.lineage.clone()).unwrap_or_default();
        lineage.cut_after(applied);
        let seeded_base = cx.disk.log(id).filter(|_| !seeded.is_empty()).map(|log| log.base);
        let base = seeded_base.filter(|base| lineage.at(*base).is_some()).unwrap_or(applied);
        let mut entries = Entries::new(initial, lineage, base, applied);
        entries.append(seeded);

        let batch_bytes = cx.settings.batch_bytes as u64;
        let config = Config {
            id,
            applied,
            election_tick: ELECTION_TICKS,
            heartbeat_tick: 1,
            pre_vote: true,
            check_quorum: true,
            // A lease would rest on the clock, which the host owns.
            read_only_option: ReadOnlyOption::Safe,
            max_size_per_msg: batch_bytes,
            max_inflight_msgs: MAX_IN_FLIGHT,
            max_uncommitted_size: batch_bytes.max(cx.settings.backlog_bytes as u64),
            max_committed_size_per_ready: batch_bytes,
            ..Config::default()
        };
        // Raft's own log lines would show entries.
        let raw = RawNode::new(&config, entries, &slog::Logger::root(slog::Discard, slog::o!()))?;
        let address = state.membership.slot_of(id).map(|it| it.address.clone()).unwrap_or_default();
        Ok(Self { raw, id, state, index, loopback: Vec::new(), address, peers: BTreeMap::new() })
    }

    pub fn generation(&self) -> Generation {
        self.state.generation()
    }

    pub fn term(&self) -> u64 {
        self.raw.raft.term
    }

    pub fn is_leader(&self) -> bool {
        self.raw.raft.state == StateRole::Leader
    }

    pub fn leader(&self) -> Option<ReplicaId> {
        Some(self.raw.raft.leader_id).filter(|id| *id != raft::INVALID_ID)
    }

    pub fn committed(&self) -> u64 {
        self.raw.raft.raft_log.committed
    }

    /// The last entry that is both committed and synced here, and so may be applied.
    pub fn released(&self) -> u64 {
        self.raw.raft.raft_log.applied
    }

    /// Whether it votes, and its log has the entry that began its generation.
    pub fn may_lead(&self) -> bool {
        self.raw.raft.promotable() && self.raw.raft.raft_log.last_index() >= self.index
    }

    /// The size of the entries that wait for this member's disk.
    pub fn backlog(&self, cx: &Context) -> usize {
        let entries = self.raw.store();
        let unapplied = entries.size_between(cx.disk.applied(), self.released());
        let log = &self.raw.raft.raft_log;
        unapplied + entries.size_between(log.persisted, u64::MAX) + log.unstable.entries_size
    }

    /// Takes note of a committed entry, and passes on to Raft what it changes.
    pub fn commit(&mut self, entry: &Entry, cx: &Context) -> machine::Result<()> {
        if entry.index <= self.index {
            return Ok(());
        }
        let point = point_of(entry, self.state.point(self.index));
        let change = change_of(entry)?;
        self.index = entry.index;
        let Some(state) = self.state.after(point, change.as_ref(), cx.settings.rules) else {
            return Ok(());
        };
        let before = std::mem::replace(&mut self.state, state);
        if self.is_removed(cx) {
            return Ok(());
        }
        for step in configuration::steps(&before.membership, &self.state.membership) {
            self.raw.apply_conf_change(&step).map_err(|_| UNREADABLE)?;
        }
        Ok(())
    }

    /// A node that is no member must stop at once. A leader would otherwise answer reads alone.
    pub fn is_removed(&self, cx: &Context) -> bool {
        self.state.membership.slot_of(self.id).is_none() && cx.has(Rule::StopWhenRemoved)
    }

    /// Whether a message is from this replica's generation, and is for this replica.
    pub fn is_addressed_by(&self, header: &Header) -> bool {
        (header.cluster, header.generation, header.to)
            == (self.state.charter.cluster, self.generation(), self.id)
    }

    /// Notes where the sender is. It may be a member that this replica does not know yet.
    pub fn hear(&mut self, header: &Header, cx: &Context) {
        let peer = self.peers.entry(header.from).or_default();
        peer.address.clone_from(&header.sender);
        peer.heard_at = cx.now;
        peer.synced = peer.synced.max(header.synced);
    }

    /// Whether `id` is this replica, or was heard in the last so many `ticks`.
    pub fn has_heard(&self, id: ReplicaId, ticks: u64, cx: &Context) -> bool {
        id == self.id || self.peers.get(&id).is_some_and(|peer| cx.now - peer.heard_at < ticks)
    }

    /// The last committed entry that `id` was heard to have synced.
    pub fn synced_by(&self, id: ReplicaId) -> u64 {
        self.peers.get(&id).map_or(0, |peer| peer.synced)
    }

    pub fn forget_strangers(&mut self, cx: &Context) {
        let is_member = |id| self.state.membership.slot_of(id).is_some();
        self.peers.retain(|id, peer| is_member(*id) || cx.now - peer.heard_at < ABSENT_TICKS);
    }

    pub fn send(&mut self, to: ReplicaId, body: Body, cx: &mut Context) {
        if to == self.id {
            return self.loopback.push(body);
        }
        let slot = self.state.membership.slot_of(to).map(|slot| &slot.address);
        if let Some(address) = slot.or_else(|| self.peers.get(&to).map(|peer| &peer.address)) {
            cx.send(self.header(to, address), body);
        }
    }

    /// What a leader that has removed itself goes on sending. Without the commit of that removal,
    /// the others may be unable to elect one of their own.
    pub fn farewells(&mut self) -> Vec<(Header, Body)> {
        self.raw.ping();
        let farewell = |message: &Message| {
            let slot = self.state.membership.slot_of(message.to)?;
            let body = Body::Raft(message.write_to_bytes().ok()?.into());
            Some((self.header(message.to, &slot.address), body))
        };
        let is_heartbeat = |message: &&Message| message.msg_type == MessageType::MsgHeartbeat;
        self.raw.raft.msgs.iter().filter(is_heartbeat).filter_map(farewell).collect()
    }

    pub fn send_raft(&mut self, message: &Message, cx: &mut Context) {
        if let Ok(bytes) = message.write_to_bytes() {
            let is_append = message.msg_type == MessageType::MsgAppend;
            let body = if is_append { Body::Append } else { Body::Raft };
            self.send(message.to, body(bytes.into()), cx);
        }
    }

    pub fn header(&self, to: ReplicaId, address: &str) -> Header {
        Header {
            version: VERSION,
            cluster: self.state.charter.cluster,
            group: self.state.charter.group,
            generation: self.generation(),
            from: self.id,
            to,
            sender: self.address.clone(),
            recipient: address.to_owned(),
            synced: self.released(),
        }
    }
}
