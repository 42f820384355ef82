//! The processes that this one has heard from lately.

use std::collections::BTreeMap;

use machine::shard::{ShardId, TransactionId};
use parking_lot::Mutex;

use super::message::{Body, Notice, Packet};

/// A process that has sent nothing for this many ticks counts as gone.
const SILENT_TICKS: u64 = 15;

/// Who this process is. It learns its cluster and its address from its replicas.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Identity {
    pub cluster: u64,
    pub process: u64,
    pub address: String,
}

impl Identity {
    /// A packet from this process to the process `to` at `recipient`.
    pub fn packet(&self, to: u64, recipient: &str, body: Body) -> Packet {
        let (cluster, from, sender) = (self.cluster, self.process, self.address.clone());
        Packet {
            cluster,
            from,
            to,
            sender,
            recipient: recipient.into(),
            number: 0,
            after: 0,
            body: Some(body),
        }
    }
}

/// Each is under the id of its process. This process is among them.
#[derive(Default)]
pub(crate) struct Neighbours(Mutex<BTreeMap<u64, Neighbour>>);

#[derive(Default)]
struct Neighbour {
    address: String,
    heard_at: u64,
    /// Its last notice, without the hints.
    notice: Notice,
    /// Orders the processes by when their last notice came.
    turn: u64,
}

impl Neighbours {
    pub fn hear(&self, process: u64, address: &str, now: u64) {
        let new = || Neighbour { address: address.into(), ..Neighbour::default() };
        self.0.lock().entry(process).or_insert_with(new).heard_at = now;
    }

    pub fn note(&self, process: u64, address: &str, notice: Notice, now: u64) {
        let mut all = self.0.lock();
        let turn = all.values().map(|it| it.turn).max().unwrap_or(0) + 1;
        if all.get(&process).is_none_or(|known| known.notice.serial < notice.serial) {
            all.insert(process, Neighbour { address: address.into(), heard_at: now, notice, turn });
        }
    }

    pub fn forget_silent(&self, now: u64) {
        self.0.lock().retain(|_, it| now.saturating_sub(it.heard_at) < SILENT_TICKS);
    }

    pub fn is_running(&self, process: u64) -> bool {
        self.0.lock().contains_key(&process)
    }

    /// The process that has last sent a notice from `address`, and its tick then.
    pub fn process_at(&self, address: &str) -> Option<(u64, u64)> {
        self.inspect(address, |process, notice| (process, notice.now))
    }

    /// Whether the member at `address` is ready in `shard`, and is going to stay.
    pub fn is_ready(&self, address: &str, shard: ShardId) -> bool {
        self.inspect(address, |_, it| it.ready.contains(&shard) && !it.is_leaving).unwrap_or(false)
    }

    /// The shards that any running member has files of.
    pub fn held(&self) -> Vec<ShardId> {
        self.0.lock().values().flat_map(|it| it.notice.holds.clone()).collect()
    }

    /// Whether the coordinator of a transaction may still be at work on it.
    pub fn is_open(&self, TransactionId { process, number }: TransactionId) -> bool {
        self.0.lock().get(&process).is_some_and(|Neighbour { notice, .. }| {
            number > notice.last_transaction || notice.open.binary_search(&number).is_ok()
        })
    }

    fn inspect<T>(&self, address: &str, look: impl FnOnce(u64, &Notice) -> T) -> Option<T> {
        let all = self.0.lock();
        let there = all.iter().filter(|(_, it)| it.turn > 0 && it.address == address);
        there.max_by_key(|(_, it)| it.turn).map(|(process, it)| look(*process, &it.notice))
    }
}
