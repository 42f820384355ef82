//! A state machine on a simulated disk.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use lsm::{Compression, Db, Keyspace, Options, RootKey, Suite};
use machine::{Applied, Machine};
use simulator::{Disk, Files, Platform};

/// What a command has replied, or the whole text of its refusal.
pub type Reply = Result<Applied, String>;

/// The keyspace, key and value of every entry.
pub type Contents = BTreeSet<(String, Vec<u8>, Vec<u8>)>;

pub struct Replica {
    pub machine: Machine,
    pub disk: Disk,
    options: Options,
}

/// Separates the replies, which replicas must agree on, from the faults of one store.
pub fn reply(result: machine::Result<Applied>) -> machine::Result<Reply> {
    match result {
        Err(fault) if !fault.is_refusal() => Err(fault),
        result => Ok(result.map_err(|refusal| refusal.to_string())),
    }
}

impl Replica {
    pub fn leader(seed: u64) -> Self {
        Self::create(seed, Options::default().memory_budget(256 << 20).suite(Suite::Fast))
    }

    pub fn follower(seed: u64) -> Self {
        let options = Options::default()
            .memory_budget(8 << 20)
            .memtable_size(64 << 10)
            .table_size(32 << 10)
            .block_size(500)
            .separate_values(64)
            .suite(Suite::Tweezer)
            .compression(Compression::Lz4);
        let follower = Self::create(seed, options);
        // This leaves no trace, but for sequence numbers that differ from the leader's.
        let db = follower.machine.db();
        (0..1000).for_each(|_| _ = db.delete("absent").unwrap());
        follower
    }

    fn create(seed: u64, options: Options) -> Self {
        let options = options.manual_background();
        let disk = Disk::new(Platform::Posix, seed, Files::new());
        let db = Db::create_in(Arc::new(disk.clone()), &key(), options.clone()).unwrap();
        Self { machine: Machine::new(Arc::new(db)), disk, options }
    }

    /// Starts a new process on what the old one has left. A power cut also loses unsynced commits.
    pub fn restart(self, cuts_power: bool) -> Self {
        let disk = if cuts_power { self.disk.cut_power() } else { self.disk.kill() };
        drop(self.machine);
        let db = Db::open_in(Arc::new(disk.clone()), &key(), self.options.clone()).unwrap();
        Self { machine: Machine::new(Arc::new(db)), disk, options: self.options }
    }

    /// Now and then does what a store does by itself. That fails only if the disk has crashed.
    pub fn do_upkeep(&self, rng: &mut Rng) {
        let db = self.machine.db();
        let done = match rng.u8(..100) {
            0..3 => db.sync(),
            3 => db.flush(),
            4 => db.wait_for_compaction(),
            _ => Ok(()),
        };
        assert!(done.is_ok() || self.disk.struck().is_some(), "{done:?}");
    }

    /// This includes the engine's own records: keyspaces, request ids and prepared transactions.
    pub fn contents(&self) -> Contents {
        let db = self.machine.db();
        let named = db.keyspaces().unwrap().into_iter().map(|name| db.keyspace(&name).unwrap());
        let entries = |keyspace: Keyspace| {
            let entries = keyspace.iter().map(Result::unwrap);
            entries.map(move |(key, value)| (keyspace.name().to_owned(), key, value))
        };
        named.chain([db.system_keyspace()]).flat_map(entries).collect()
    }
}

fn key() -> RootKey {
    RootKey::from_bytes([7; 32])
}
