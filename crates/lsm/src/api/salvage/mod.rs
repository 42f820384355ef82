//! Reading a damaged store whole. Users know this as [`crate::salvage`].

mod copy;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::engine::Engine;
use crate::error::tampering;
use crate::freshness::RegisterId;
use crate::key::{Direction, KeyRange, KeyspaceId, Sequence, successor};
use crate::keyspace::NAME_PREFIX;
use crate::pointer::Value;
use crate::read::Scan;
use crate::recovery::{Replay, newest_manifest, no_manifest};
use crate::storage::{Directory, FileName, Storage, manifest_names};
use crate::version::Version;
use crate::witness::{Quorum, Witnesses};
use crate::{Error, ErrorKind, KeyFile, Options, Progress, Result, Suite};

/// A store that has been read whole, whatever was wrong with it. It changes no file.
pub struct Assessment {
    /// One error for each damaged file.
    pub damage: Vec<Error>,
    /// The ranges in which keys may be missing from a salvage. The keys that a salvage does have
    /// there are current.
    pub at_risk: Vec<AtRisk>,
    /// If present, why the newest writes are lost, so that any key may be out of date or missing.
    pub stale: Option<Error>,
    engine: Engine,
    version: Arc<Version>,
    /// The ranges in which a table cannot be read, each with the index of that table's run. Newer
    /// runs have lower indexes.
    holes: Vec<(KeyRange, usize)>,
    /// The ranges in which some values that are kept apart cannot be read.
    lost_values: Vec<KeyRange>,
    _lock: Box<dyn Send + Sync>,
}

/// Keys that a damaged part of a file may have held.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct AtRisk {
    /// The damaged file.
    pub file: String,
    /// The keyspace's name. It is `None` for the engine's own records, such as the list of
    /// keyspaces.
    pub keyspace: Option<String>,
    /// The first key.
    pub start: Vec<u8>,
    /// The first key after the range, unless it runs to the end of the keyspace.
    pub end: Option<Vec<u8>>,
}

/// Reads every file of a store that is not open. It needs the MANIFEST, which holds all keys.
///
/// # Errors
///
/// Damage to tables, value files and logs is reported in the [`Assessment`], and is not an error.
/// These are:
///
/// - `Tampered` if the MANIFEST itself is damaged or missing.
/// - `NotAStore`, `Unfinished`, `InUse`, `WrongKey`, `NewerFormat`, `NoQuorum`, `InvalidInput`,
///   `OutOfMemory` or `Io`, as for a read-only [`Db::open`](crate::Db::open).
/// - `RolledBack` if too many witnesses have lost the store's register.
pub fn assess(
    storage: Arc<dyn Storage>,
    key: impl Into<KeyFile>,
    options: Options,
    mut report: impl FnMut(Progress),
) -> Result<Assessment> {
    let key = key.into();
    let directory = Directory::new(storage);
    let options = options.read_only(true);
    let _lock = directory.lock(true)?;
    let files = directory.list()?.files;
    let manifest = newest_manifest(&directory, &key, &mut manifest_names(&files))?;
    let manifest = manifest.ok_or_else(|| no_manifest(&directory, &files))?;
    let logs = manifest.state.logs.clone();
    let register = manifest.state.register;
    let is_rotating = manifest.state.retiring.is_some();
    manifest.check_store(&key)?;
    if manifest.state.is_member {
        return Err(Error::invalid(format!(
            "{} belongs to a cluster's member; start it, and it is healed from the others",
            directory.label
        )));
    }
    let lost_tail = manifest.check_no_newer_log(&files).err();
    let engine = Engine::new(directory, manifest, options.resolve(false)?)?;

    // After a damaged log, later ones are not replayed. They are still read, so that their damage
    // is reported too.
    let mut damage = Vec::from_iter(lost_tail);
    let mut is_whole = true;
    let replay = Replay::new(engine.config(), engine.flusher(), engine.tree());
    for log in &logs {
        let read = || {
            engine
                .tree()
                .directory()
                .read_log(log.name, &log.key, log.end.map(|it| it.0), |_, _| Ok(()))
                .map(drop)
        };
        let failure = tampering(if is_whole { replay.what_is_intact(log) } else { read() })?;
        is_whole &= failure.is_none();
        damage.extend(failure);
    }
    let stale = staleness(&engine, &key, &options, register, is_rotating)?;
    let stale = stale.or_else(|| damage.first().cloned());

    let version = engine.tree().version();
    let mut done = 0;
    let total = version.file_bytes + version.values.bytes();
    let mut holes = Vec::new();
    let mut files = Vec::new();
    for (place, table) in version
        .runs
        .iter()
        .enumerate()
        .flat_map(|(at, run)| run.tables.iter().map(move |it| (at, it)))
    {
        report(Progress { done, total });
        done += table.meta.size;
        if let Some(error) = tampering(table.verify())? {
            damage.push(error);
            holes.extend(table.unreadable_ranges()?.into_iter().map(|range| (range, place)));
            files.resize(holes.len(), table.meta.name.to_string());
        }
    }
    let mut damaged_values = BTreeSet::new();
    for values in &version.values.files {
        report(Progress { done, total });
        done += values.meta.file.size();
        if let Some(error) = tampering(values.file.verify())? {
            damage.push(error);
            damaged_values.insert(values.meta.file.name());
        }
    }

    let mut assessment = Assessment {
        damage,
        at_risk: Vec::new(),
        stale,
        engine,
        version,
        holes,
        lost_values: Vec::new(),
        _lock,
    };
    let names = assessment.keyspace_names()?;
    let described = assessment
        .holes
        .iter()
        .zip(files)
        .flat_map(|((range, _), file)| describe(range, file, &names));
    assessment.at_risk = described.collect();
    for ((file, _), range) in assessment.find_lost_values(&damaged_values)? {
        assessment.at_risk.extend(describe(&range, file.to_string(), &names));
        assessment.lost_values.push(range);
    }
    Ok(assessment)
}

/// Returns why this copy may lack the newest writes, going by its witnesses and the expected
/// heartbeats.
fn staleness(
    engine: &Engine,
    key: &KeyFile,
    options: &Options,
    register: Option<RegisterId>,
    is_rotating: bool,
) -> Result<Option<Error>> {
    let freshness = engine.freshness();
    let last = engine.tree().visible();
    let published = key.witnesses().map(|set| Quorum::connect(set, options)?.read()).transpose()?;
    // After a rotation that did not finish, the store may have gone on under the old key.
    let is_its_register = key.witnesses().map(Witnesses::id) == register && !is_rotating;
    let by_witnesses = match published.and_then(|(_, newest)| newest) {
        Some(newest) if newest.successor.is_none() && is_its_register => {
            freshness.check_published(&newest, last)
        }
        None if register.is_none() => Ok(()),
        _ => Err(Error::new(ErrorKind::RolledBack, "no witness vouches for this copy")),
    };
    Ok(by_witnesses
        .and_then(|()| options.expected.iter().try_for_each(|it| freshness.check(it, last)))
        .err())
}

impl Assessment {
    /// The damaged store's suite.
    pub fn suite(&self) -> Suite {
        self.engine.tree().table_context().suite
    }

    fn keyspace_names(&self) -> Result<BTreeMap<u32, String>> {
        let prefix = KeyspaceId::SYSTEM.key(NAME_PREFIX.as_bytes());
        let mut names = BTreeMap::new();
        names.insert(KeyspaceId::DEFAULT.0, "default".to_owned());
        self.for_each(&KeyspaceId::SYSTEM.range(), |key, id| {
            names.extend(
                key.strip_prefix(&*prefix)
                    .map(|name| (id_of(id), String::from_utf8_lossy(name).into())),
            );
            Ok(())
        })?;
        Ok(names)
    }

    /// For each `damaged` value file and each keyspace, the range from the first to the last key
    /// whose value is lost.
    fn find_lost_values(
        &self,
        damaged: &BTreeSet<FileName>,
    ) -> Result<BTreeMap<(FileName, u32), KeyRange>> {
        let mut lost = BTreeMap::new();
        if damaged.is_empty() {
            return Ok(lost);
        }
        let values = &self.version.values;
        self.for_each_entry(&KeyRange::all(), |key, sequence, value| {
            let Value::Apart(pointer) = value else { return Ok(()) };
            let file = values.file_of(sequence)?.meta.file.name();
            if damaged.contains(&file)
                && tampering(values.get(key, sequence, pointer, None).map(drop))?.is_some()
            {
                let range =
                    lost.entry((file, id_of(key))).or_insert_with(|| KeyRange::new(key, key));
                range.end = successor(key);
            }
            Ok(())
        })?;
        Ok(lost)
    }

    /// Visits the keys of `range` that are known to be current, and whose values can be read.
    fn for_each(
        &self,
        range: &KeyRange,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let values = &self.version.values;
        self.for_each_entry(range, |key, sequence, value| match value {
            Value::Inline(value) => visit(key, &value),
            Value::Apart(pointer) => match values.get(key, sequence, pointer, None) {
                Ok(value) => visit(key, &value),
                // A value that has gone bad since the assessment must not go missing unreported.
                Err(error) if error.kind() == ErrorKind::Tampered && self.is_lost(key) => Ok(()),
                Err(error) => Err(error),
            },
        })
    }

    fn is_lost(&self, key: &[u8]) -> bool {
        self.lost_values.iter().any(|range| range.contains(key))
    }

    /// Visits the entries of `range` that are known to be current. Where a table cannot be read,
    /// only newer runs are scanned, since that table may have held a later version of any key in
    /// the older ones.
    fn for_each_entry(
        &self,
        range: &KeyRange,
        mut visit: impl FnMut(&[u8], Sequence, Value<Vec<u8>>) -> Result<()>,
    ) -> Result<()> {
        let edges = self
            .holes
            .iter()
            .flat_map(|(hole, _)| [&hole.start, &hole.end])
            .filter(|it| range.contains(it));
        let edges: BTreeSet<_> = edges.chain([&range.start, &range.end]).collect();
        for (start, end) in edges.iter().zip(edges.iter().skip(1)) {
            let part = KeyRange::new(start, end);
            let runs = &self.version.runs;
            let first_hole = self
                .holes
                .iter()
                .filter(|(hole, _)| hole.overlaps(&part))
                .map(|(_, place)| *place)
                .min();
            let runs = runs.iter().take(first_hole.unwrap_or(usize::MAX)).cloned().collect();
            let version = Arc::new(Version::of(runs, Arc::clone(&self.version.values)));
            self.engine.tree().install(Vec::new(), |view| view.version = version)?;
            let mut scan = Scan::new(Direction::Forward);
            let at = self.engine.tree().visible();
            while let Some((sequence, value)) = scan.next_entry(self.engine.reader(), &part, at)? {
                visit(&scan.last_key, sequence, value)?;
            }
        }
        Ok(())
    }
}

/// Splits a range of the tree's keys by keyspace.
fn describe(range: &KeyRange, file: String, names: &BTreeMap<u32, String>) -> Vec<AtRisk> {
    let own = |id, key: &[u8]| key.strip_prefix(&KeyspaceId(id).prefix()).map(Vec::from);
    let ids = (id_of(&range.start)..=id_of(&range.end))
        .filter(|&id| KeyspaceId(id).range().overlaps(range));
    let part = |id| AtRisk {
        file: file.clone(),
        keyspace: (id != KeyspaceId::SYSTEM.0)
            .then(|| names.get(&id).cloned().unwrap_or_else(|| lost_name(id))),
        start: own(id, &range.start).unwrap_or_default(),
        end: own(id, &range.end),
    };
    ids.map(part).collect()
}

/// The keyspace id at the start of `key`. A bound from a table's index may be shorter than an id,
/// and is padded with zeros.
fn id_of(key: &[u8]) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|at| key.get(at).copied().unwrap_or(0)))
}

fn lost_name(id: u32) -> String {
    format!("salvaged-{id}")
}
