//! The engines, with equal settings. What is not set here is each engine's default.

mod fjall;
mod rocksdb;

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;
use lsm::{Compression, Db, Options, RootKey, Suite};
use serde::{Deserialize, Serialize};
use workload::{Engine, Sealstone};

pub use self::rocksdb::options as rocksdb_options;
use crate::child::{Job, Stage};

const MIB: usize = 1 << 20;
const MEMTABLE_BYTES: usize = 64 * MIB;
const CACHE_BYTES: usize = 64 * MIB;
const FILTER_BITS_PER_KEY: u8 = 10;
/// The engines that keep values apart do so from this size on.
const APART_FROM: u32 = 512;

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Sealstone,
    SealstoneTweezer,
    SealstoneHost,
    SealstoneApart,
    Rocksdb,
    Blobdb,
    Fjall,
    FjallApart,
}

impl Kind {
    pub fn is_peer(self) -> bool {
        matches!(self, Self::Rocksdb | Self::Blobdb | Self::Fjall | Self::FjallApart)
    }

    pub fn keeps_values_apart(self) -> bool {
        matches!(self, Self::SealstoneApart | Self::Blobdb | Self::FjallApart)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
    }
}

/// Opens the job's store, which its first stage creates.
pub fn open(job: &Job) -> Result<Box<dyn Engine>> {
    let (store, lz4, apart) = (&job.store, job.scenario.lz4(), job.engine.keeps_values_apart());
    Ok(match job.engine {
        Kind::Rocksdb | Kind::Blobdb => Box::new(rocksdb::RocksDb::open(store, lz4, apart)?),
        Kind::Fjall | Kind::FjallApart => Box::new(fjall::Fjall::open(store, lz4, apart)?),
        Kind::Sealstone | Kind::SealstoneTweezer | Kind::SealstoneHost | Kind::SealstoneApart => {
            Box::new(open_sealstone(job)?)
        }
    })
}

fn open_sealstone(job: &Job) -> Result<Sealstone> {
    let mut options = Options::default();
    if let Some(budget) = job.scenario.budget {
        options = options.memory_budget(budget as usize * MIB);
    }
    if let Some(path) = &job.host_memory {
        options = options.host_memory(path, job.scenario.host_memory as usize * MIB);
    }
    let key = RootKey::from_bytes([7; 32]);
    let db = if job.stage == Stage::Workloads {
        if job.engine == Kind::SealstoneTweezer {
            options = options.suite(Suite::Tweezer);
        }
        if job.scenario.lz4() {
            options = options.compression(Compression::Lz4);
        }
        if job.engine.keeps_values_apart() {
            options = options.separate_values(APART_FROM as usize);
        }
        Db::create(&job.store, &key, options)?
    } else {
        Db::open(&job.store, &key, options)?
    };
    Ok(Sealstone::new(db, &job.store))
}

fn peer_error(error: impl std::error::Error + Send + Sync + 'static) -> workload::Error {
    workload::Error::Peer(Box::new(error))
}
