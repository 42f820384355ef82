//! A backup's catalog: which tables it needs, in clear, and then the store's state, sealed.
//!
//! ```text
//! "sealstone-backup 1 ", store id, "\n" | (table's file, " ", its size, "\n") ... | "\n" | log | checksum 8
//! ```
//!
//! The clear part lets a machine without the key copy and prune. The log's HMAC covers it. The
//! checksum lets such a machine recognize a catalog that a crash has torn.
//!
//! The catalog of a cluster with several shards has the version 2. It seals one state for each group.

use std::collections::BTreeSet;

use authcrypto::RootKey;
use xxhash_rust::xxh3::xxh3_64;
use zeroize::Zeroizing;

use super::buffer::Buffer;
use crate::codec::{Decoder, Encode};
use crate::values::DataFileMeta;
use crate::version::State;
use crate::{Error, ErrorKind, Result};

const MAGIC: &str = "sealstone-backup ";
const TABLE_SUFFIX: &str = ".table";
const ID_LEN: usize = 16;

/// The name of a data file in a backup. A value log is called a table there too, as a machine
/// without the key treats both alike.
pub(super) fn file_of(meta: &DataFileMeta) -> String {
    let id = meta.secret().derive("backup name", &[]);
    hex::encode(id.expose().split_at(ID_LEN).0) + TABLE_SUFFIX
}

pub(super) fn is_table(file: &str) -> bool {
    file.strip_suffix(TABLE_SUFFIX)
        .is_some_and(|id| id.len() == 2 * ID_LEN && hex::decode(id).is_ok())
}

pub(super) fn seal(state: &State, key: &RootKey) -> Result<Vec<u8>> {
    seal_record(1, std::slice::from_ref(state), &state.encode(), key)
}

/// Seals the states of several stores, all of which have one identity.
pub(super) fn seal_all(states: &[State], key: &RootKey) -> Result<Vec<u8>> {
    let size = states.iter().map(|state| state.encoded_len() as usize + 10).sum();
    let mut record = Zeroizing::new(Vec::with_capacity(size));
    states.iter().for_each(|state| record.put_bytes(&state.encode()));
    seal_record(2, states, &record, key)
}

/// The data files of `states`, each once. A shard shares some with the one that it was split off.
pub(super) fn files_of(states: &[State]) -> Vec<(&State, String, DataFileMeta)> {
    let mut seen = BTreeSet::new();
    let files = states
        .iter()
        .flat_map(|state| state.data_files().map(move |meta| (state, file_of(&meta), meta)));
    files.filter(|(_, file, _)| seen.insert(file.clone())).collect()
}

fn seal_record(version: u8, states: &[State], record: &[u8], key: &RootKey) -> Result<Vec<u8>> {
    let lines =
        files_of(states).into_iter().map(|(_, file, meta)| format!("{file} {}\n", meta.size()));
    let store = states.first().map(|state| hex::encode(state.identity.store)).unwrap_or_default();
    let clear = format!("{MAGIC}{version} {store}\n{}\n", lines.collect::<String>());
    let log = Buffer::default();
    hashchain::write_closed(Box::new(log.clone()), key.secret(), &clear, record)
        .map_err(|cause| Error::in_log("a catalog", cause))?;
    let mut catalog = [clear.into_bytes(), log.take()].concat();
    catalog.extend(xxh3_64(&catalog).to_le_bytes());
    Ok(catalog)
}

/// The tables that a catalog lists, with their sizes, for as far as it can be read. The list is not
/// authenticated.
pub(super) fn listed(catalog: &[u8]) -> impl Iterator<Item = (&str, u64)> {
    catalog.split(|&byte| byte == b'\n').skip(1).map_while(|line| {
        let (file, size) = str::from_utf8(line).ok()?.split_once(' ')?;
        Some((file, size.parse().ok()?)).filter(|_| is_table(file))
    })
}

/// The id of the store that the catalog belongs to. It is not authenticated.
pub(super) fn store(catalog: &[u8]) -> Option<&[u8]> {
    catalog.split(|byte| b" \n".contains(byte)).nth(2)
}

/// Whether the catalog was written to its end, going by its checksum, which authenticates nothing.
pub(super) fn looks_whole(catalog: &[u8]) -> bool {
    split(catalog).is_some()
}

/// Whether an incomplete catalog is the beginning of a real one, as a killed process leaves it.
/// Trailing zeros are ignored, because a power cut may add them. Nothing is authenticated.
pub(super) fn is_cut_short(catalog: &[u8]) -> bool {
    let end = catalog.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    let (written, _) = catalog.split_at(end);
    let Some(lines) = written.windows(2).position(|pair| pair == b"\n\n") else {
        return written.is_ascii();
    };
    let (_, log) = written.split_at(lines + 2);
    log.len() < hashchain::HEADER_LEN
        || hashchain::closed_len(log).is_some_and(|len| (log.len() as u64) < len.saturating_add(8))
}

/// Whether a later release wrote the catalog. Such a backup may need files that this release cannot
/// see listed.
pub(super) fn is_newer_format(catalog: &[u8]) -> bool {
    catalog
        .strip_prefix(MAGIC.as_bytes())
        .is_some_and(|rest| !matches!(rest, [b'1' | b'2', b' ', ..]))
}

fn split(catalog: &[u8]) -> Option<(&[u8], &[u8])> {
    let is_sound = |(summed, sum): &(&[u8], &[u8; 8])| xxh3_64(summed).to_le_bytes() == **sum;
    let (catalog, _) = catalog.split_last_chunk().filter(is_sound)?;
    catalog.windows(2).position(|pair| pair == b"\n\n").map(|end| catalog.split_at(end + 2))
}

/// Like [`open_all`], for the catalog of one store.
pub(super) fn open(catalog: &[u8], name: &str, key: &RootKey) -> Result<State> {
    let [state] = open_all(catalog, name, key)?.try_into().map_err(|_| several_shards(name))?;
    Ok(state)
}

pub(super) fn several_shards(name: &str) -> Error {
    Error::invalid(format!(
        "{name} has several shards, which `sealstone restore` joins into one store"
    ))
}

/// Authenticates a catalog, and returns the states that it seals. Errors call the catalog `name`.
pub(super) fn open_all(catalog: &[u8], name: &str, key: &RootKey) -> Result<Vec<State>> {
    let damaged = || Error::tampered(name, 0, "the catalog is damaged");
    let (clear, log) = split(catalog).ok_or_else(damaged)?;
    let clear = str::from_utf8(clear).map_err(|_| damaged())?;
    let fail = |cause| match cause {
        hashchain::Error::WrongKey => Error::new(
            ErrorKind::WrongKey,
            format!("{name} needs the key that the store had when it was made"),
        ),
        hashchain::Error::NewerFormat => Error::newer_format(name),
        _ => damaged(),
    };
    let mut reader = hashchain::Reader::open(log, key.secret(), clear, None).map_err(fail)?;
    let record = reader.next_record().map_err(fail)?.ok_or_else(damaged)?;
    let states = match clear.strip_prefix(MAGIC).and_then(|rest| rest.split_once(' ')) {
        Some(("1", _)) => State::decode(record).map(|state| vec![state]),
        Some(("2", _)) => decode_all(record),
        _ => None,
    };
    if reader.next_record().map_err(fail)?.is_some() {
        return Err(damaged());
    }
    // A record that is authentic but cannot be decoded was written by a later release.
    states.ok_or_else(|| Error::newer_format(name))
}

fn decode_all(record: &[u8]) -> Option<Vec<State>> {
    let (mut input, mut states) = (Decoder(record), Vec::new());
    while !input.is_empty() || states.is_empty() {
        states.push(State::decode(input.bytes()?)?);
    }
    Some(states)
}
