//! What the MANIFEST records: a whole [`State`] first, and then lists of [`Change`]s.

use std::collections::BTreeMap;
use std::sync::Arc;

use authcrypto::{Secret, Suite, random_bytes};
use hashchain::End;
use zeroize::Zeroizing;

use crate::codec::{Decoder, Encode};
use crate::config::Separation;
use crate::freshness::{Freshness, Lineage, RegisterId, StoreId};
use crate::key::{MAX_SEQUENCE, Sequence};
use crate::storage::{Directory, FileKind, FileName};
use crate::table::{TableContext, TableMeta};
use crate::values::{DataFile, DataFileMeta, ValueFileMeta};
use crate::{Compression, Result};

pub(crate) const LEVELS: usize = 7;
pub(crate) const BOTTOM: usize = LEVELS - 1;

/// What is fixed when a store is created.
#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) store: StoreId,
    pub(crate) suite: Suite,
    pub(crate) filter_seed: u64,
    /// The keys that sign heartbeats, one for each generation of the root key. The last one signs
    /// new heartbeats.
    pub(crate) heartbeat_keys: Vec<Secret>,
}

impl Identity {
    pub(crate) fn generate(store: Option<StoreId>, suite: Suite) -> Result<Self> {
        Ok(Self {
            store: store.map_or_else(random_bytes, Ok)?,
            suite,
            filter_seed: u64::from_le_bytes(random_bytes()?),
            heartbeat_keys: vec![Secret::random()?],
        })
    }

    /// Makes a handle to a data file of this store that no open store uses, as in a backup.
    pub(crate) fn open_alone(&self, directory: Directory, file: &DataFileMeta) -> Result<DataFile> {
        Ok(file.open(&TableContext::alone(directory, self.suite, self.filter_seed)?))
    }

    /// A secret that follows from the first heartbeat key, which a store never loses.
    #[expect(clippy::indexing_slicing, reason = "a state without a key is never decoded")]
    pub(crate) fn cluster_secret(&self) -> Secret {
        self.heartbeat_keys[0].derive("cluster secret", &[])
    }
}

/// What the MANIFEST records of a write-ahead log, which holds commits that no table holds yet.
#[derive(Clone)]
pub(crate) struct LogMeta {
    pub(crate) name: FileName,
    pub(crate) key: Secret,
    /// The log's exact end and last sequence number, once it has been synced and the next log has
    /// taken its place.
    pub(crate) end: Option<(End, Sequence)>,
}

#[derive(Clone)]
pub(crate) struct State {
    pub(crate) identity: Identity,
    pub(crate) compression: Compression,
    pub(crate) separation: Separation,
    pub(crate) lineage: Lineage,
    /// The store opens only with a key file that names this register.
    pub(crate) register: Option<RegisterId>,
    /// The secret of the register that a key rotation is leaving, which may not be retired yet.
    pub(crate) retiring: Option<Secret>,
    /// The store is a replica in a cluster, and opens only for a member of that.
    pub(crate) is_member: bool,
    /// Tables hold every commit up to here, and the logs go on from the next.
    pub(crate) flushed: Sequence,
    /// The live write-ahead logs, oldest first.
    pub(crate) logs: Vec<LogMeta>,
    /// The live tables, each with its level.
    pub(crate) tables: BTreeMap<FileName, (usize, Arc<TableMeta>)>,
    /// The live value files, by their first sequence numbers.
    pub(crate) values: BTreeMap<Sequence, ValueFileMeta>,
}

pub(crate) enum Change {
    /// Adds a table, or moves it to another level.
    PlaceTable(usize, Arc<TableMeta>),
    RemoveTable(FileName),
    /// Adds a log, or records its end.
    PlaceLog(LogMeta),
    /// Records that tables hold every commit up to this one, and drops the logs that end at or
    /// before it.
    Flushed(Sequence),
    /// Sets or clears [`State::retiring`].
    Retiring(Option<Secret>),
    /// Sets [`State::is_member`], which nothing clears.
    Member,
    /// Adds a value file.
    PlaceValues(ValueFileMeta),
    /// Removes the value file with this first sequence number.
    RemoveValues(Sequence),
    /// Records that tables have dropped pointers of this weight into the value file with this first
    /// sequence number. The file is removed once none is left.
    DropPointers(Sequence, u64),
    /// Sets [`State::separation`].
    Separate(Separation),
}

impl State {
    pub(crate) fn apply(&mut self, change: Change) {
        match change {
            Change::PlaceTable(level, meta) => drop(self.tables.insert(meta.name, (level, meta))),
            Change::RemoveTable(name) => drop(self.tables.remove(&name)),
            Change::PlaceLog(log) => {
                self.logs.retain(|known| known.name != log.name);
                self.logs.push(log);
            }
            Change::Flushed(sequence) => {
                self.flushed = sequence;
                self.logs.retain(|log| log.end.is_none_or(|(_, last)| last > sequence));
            }
            Change::Retiring(secret) => self.retiring = secret,
            Change::Member => self.is_member = true,
            Change::PlaceValues(meta) => drop(self.values.insert(meta.first, meta)),
            Change::RemoveValues(first) => drop(self.values.remove(&first)),
            Change::DropPointers(first, weight) => match self.values.get_mut(&first) {
                Some(meta) if meta.live > weight => meta.live -= weight,
                _ => drop(self.values.remove(&first)),
            },
            Change::Separate(separation) => self.separation = separation,
        }
    }

    /// What issues and checks the heartbeats of a store in this state.
    pub(crate) fn freshness(&self) -> Freshness {
        let Identity { store, heartbeat_keys, .. } = &self.identity;
        Freshness::new(*store, self.lineage.clone(), heartbeat_keys, self.register.is_some())
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = FileName> {
        self.data_files().map(|file| file.name()).chain(self.logs.iter().map(|log| log.name))
    }

    /// The tables and the value files.
    pub(crate) fn data_files(&self) -> impl Iterator<Item = DataFileMeta> {
        let tables = self.tables.values().map(|(_, meta)| DataFileMeta::Table(Arc::clone(meta)));
        tables.chain(self.values.values().map(|meta| meta.file.clone()))
    }

    /// Takes the data files of `source` in the place of its own, each under the name that `copy`
    /// returns for it.
    pub(crate) fn take_copies(
        &mut self,
        source: &Self,
        mut copy: impl FnMut(&DataFileMeta) -> Result<FileName>,
    ) -> Result<()> {
        self.tables.clear();
        self.values.clear();
        for (level, meta) in source.tables.values() {
            let name = copy(&DataFileMeta::Table(Arc::clone(meta)))?;
            self.apply(Change::PlaceTable(*level, meta.renamed(name)));
        }
        for meta in source.values.values() {
            let file = meta.file.renamed(copy(&meta.file)?);
            self.apply(Change::PlaceValues(ValueFileMeta { file, ..*meta }));
        }
        Ok(())
    }

    /// At least the length of what [`encode`](Self::encode) returns.
    pub(crate) fn encoded_len(&self) -> u64 {
        let ranges =
            self.tables.values().map(|(_, meta)| meta.range.start.len() + meta.range.end.len());
        let mut lineage = Vec::new();
        self.lineage.encode(&mut lineage);
        let keys = 32 * self.identity.heartbeat_keys.len() + 128 * self.logs.len();
        let keys = keys + 224 * self.values.len();
        (256 + lineage.len() + keys + ranges.map(|len| len + 160).sum::<usize>()) as u64
    }

    /// Encodes the whole state. The buffer is sized beforehand, since one that grows leaves copies
    /// of keys behind.
    pub(crate) fn encode(&self) -> Zeroizing<Vec<u8>> {
        let mut record = Zeroizing::new(Vec::with_capacity(self.encoded_len() as usize));
        self.encode_into(&mut record);
        record
    }

    fn encode_into(&self, out: &mut Vec<u8>) {
        let Identity { store, suite, filter_seed, heartbeat_keys } = &self.identity;
        out.extend(store);
        out.extend([suite.id(), self.compression.id()]);
        out.put_varint(*filter_seed);
        out.put_len(heartbeat_keys.len());
        heartbeat_keys.iter().for_each(|key| out.extend(key.expose()));
        self.lineage.encode(out);
        out.put_bytes(self.register.as_ref().map_or(&[], |register| register));
        Change::Flushed(self.flushed).encode(out);
        if self.retiring.is_some() {
            Change::Retiring(self.retiring.clone()).encode(out);
        }
        if self.is_member {
            Change::Member.encode(out);
        }
        if self.separation.is_on() {
            Change::Separate(self.separation).encode(out);
        }
        self.values.values().for_each(|meta| Change::PlaceValues(meta.clone()).encode(out));
        self.logs.iter().for_each(|log| Change::PlaceLog(log.clone()).encode(out));
        for (level, meta) in self.tables.values() {
            Change::PlaceTable(*level, Arc::clone(meta)).encode(out);
        }
    }

    pub(crate) fn decode(record: &[u8]) -> Option<Self> {
        let mut input = Decoder(record);
        let store = input.array()?;
        let suite = Suite::from_id(input.byte()?)?;
        let compression = Compression::from_id(input.byte()?)?;
        let filter_seed = input.varint()?;
        let keys = (0..input.count()?).map(|_| input.array().map(Secret::from_bytes));
        let heartbeat_keys = keys.collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty())?;
        let identity = Identity { store, suite, filter_seed, heartbeat_keys };
        let mut state = Self::new(identity, compression, Lineage::decode(&mut input)?);
        state.register = match input.bytes()? {
            [] => None,
            register => Some(register.try_into().ok()?),
        };
        state.apply_record(input.0)?;
        Some(state)
    }

    pub(crate) fn new(identity: Identity, compression: Compression, lineage: Lineage) -> Self {
        Self {
            identity,
            compression,
            separation: Separation::default(),
            lineage,
            register: None,
            retiring: None,
            is_member: false,
            flushed: 0,
            logs: Vec::new(),
            tables: BTreeMap::new(),
            values: BTreeMap::new(),
        }
    }

    pub(crate) fn apply_record(&mut self, record: &[u8]) -> Option<()> {
        let mut input = Decoder(record);
        while !input.is_empty() {
            self.apply(Change::decode(&mut input)?);
        }
        Some(())
    }
}

impl Change {
    /// Whether nothing is lost if this is applied now, and made durable only later.
    pub(crate) fn can_wait(&self) -> bool {
        matches!(self, Self::PlaceTable(..) | Self::PlaceValues(_) | Self::Flushed(_))
    }

    pub(crate) fn placed_file(&self) -> Option<FileName> {
        match self {
            Self::PlaceTable(_, meta) => Some(meta.name),
            Self::PlaceLog(log) => Some(log.name),
            Self::PlaceValues(meta) => Some(meta.file.name()),
            _ => None,
        }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::PlaceTable(level, meta) if meta.pointers > 0 => {
                out.push(10);
                out.put_len(*level);
                meta.encode_with_pointers(out);
            }
            Self::PlaceTable(level, meta) => {
                out.push(1);
                out.put_len(*level);
                meta.encode(out);
            }
            Self::RemoveTable(name) => {
                out.push(2);
                name.encode(out);
            }
            Self::PlaceLog(LogMeta { name, key, end }) => {
                out.push(if end.is_none() { 3 } else { 4 });
                name.encode(out);
                out.extend(key.expose());
                if let Some((end, last)) = end {
                    out.put_varint(end.len);
                    out.extend(end.tag);
                    out.put_varint(*last);
                }
            }
            Self::Flushed(sequence) => {
                out.push(5);
                out.put_varint(*sequence);
            }
            Self::Retiring(Some(secret)) => {
                out.push(7);
                out.extend(secret.expose());
            }
            Self::Retiring(None) => out.push(8),
            Self::Member => out.push(9),
            Self::PlaceValues(meta) => {
                out.push(11);
                meta.encode(out);
            }
            Self::RemoveValues(first) => {
                out.push(12);
                out.put_varint(*first);
            }
            Self::DropPointers(first, weight) => {
                out.push(13);
                out.put_varint(*first);
                out.put_varint(*weight);
            }
            Self::Separate(separation) => {
                out.push(14);
                out.put_len(separation.min_bytes().unwrap_or(usize::MAX));
            }
        }
    }

    fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        Some(match input.byte()? {
            1 => {
                let level = input.number().filter(|&level| level < LEVELS)?;
                Self::PlaceTable(level, Arc::new(TableMeta::decode(input)?))
            }
            2 => Self::RemoveTable(FileName::decode(input, FileKind::Table)?),
            kind @ (3 | 4) => Self::PlaceLog(LogMeta {
                name: FileName::decode(input, FileKind::Wal)?,
                key: Secret::from_bytes(input.array()?),
                end: match kind {
                    3 => None,
                    _ => Some((End { len: input.varint()?, tag: input.array()? }, input.varint()?)),
                },
            }),
            5 => Self::Flushed(input.varint().filter(|&sequence| sequence < MAX_SEQUENCE / 2)?),
            7 => Self::Retiring(Some(Secret::from_bytes(input.array()?))),
            8 => Self::Retiring(None),
            9 => Self::Member,
            10 => {
                let level = input.number().filter(|&level| level < LEVELS)?;
                Self::PlaceTable(level, Arc::new(TableMeta::decode_with_pointers(input)?))
            }
            11 => Self::PlaceValues(ValueFileMeta::decode(input)?),
            12 => Self::RemoveValues(input.varint()?),
            13 => Self::DropPointers(input.varint()?, input.varint()?),
            14 => Self::Separate(Separation::from_size(input.number()?)),
            _ => return None,
        })
    }
}
