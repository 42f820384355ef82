//! Range requests.

use sealstone_proto::etcd::range_request::{SortOrder, SortTarget};
use sealstone_proto::etcd::{KeyValue, RangeRequest, RangeResponse};

use super::reply::{ReplySize, bare_header};
use crate::error::Result;
use crate::etcd::history::{Reader, Version};
use crate::etcd::span::Span;

/// A page of a streamed range ends with the entry that takes it past this size.
pub const PAGE_BYTES: usize = 256 << 10;

/// Whether the first keys are the answer, so that the rest need only be counted.
pub fn is_in_key_order(request: &RangeRequest) -> bool {
    let filters = [
        request.min_mod_revision,
        request.max_mod_revision,
        request.min_create_revision,
        request.max_create_revision,
    ];
    let order = (request.sort_order(), request.sort_target());
    filters == [0; 4]
        && matches!(order, (SortOrder::None, _) | (SortOrder::Ascend, SortTarget::Key))
}

/// Answers a range request whole.
///
/// # Errors
///
/// Refuses a compacted or a future revision. Fails if `size` or the reader does.
pub fn range(
    reader: Reader<'_>,
    request: &RangeRequest,
    size: &mut ReplySize<'_>,
) -> Result<RangeResponse> {
    let revision = reader.resolve(request.revision)?;
    let limit = limit(request);
    // With a target but no order, etcd sorts only the keys up to one past the limit.
    let wanted = match is_in_key_order(request) {
        _ if request.count_only => 0,
        true => limit.saturating_add(1),
        false => usize::MAX,
    };
    let mut found = Vec::new();
    let mut count = 0;
    for entry in reader.newest_versions(&Span::new(&request.key, &request.range_end)) {
        let (key, newest) = entry?;
        if found.len() >= wanted {
            count += i64::from(reader.was_there(&key, newest, revision)?);
            continue;
        }
        let Some(version) = reader.version_at(&key, newest, revision)? else { continue };
        count += 1;
        if passes_filters(request, version) {
            let value = if request.sort_target() == SortTarget::Value {
                reader.value(version)?
            } else {
                Vec::new()
            };
            found.push((size.keep(version.with(key, value))?, version));
        }
    }
    found.sort_by(|(a, _), (b, _)| order(request, a, b));
    let more = found.len() > limit;
    let kvs = found
        .into_iter()
        .take(limit)
        .map(|(entry, version)| complete(reader, request, entry, version, size));
    Ok(RangeResponse {
        header: bare_header(reader.state.revision),
        kvs: kvs.collect::<Result<_>>()?,
        more,
        count,
    })
}

/// The next page of a range in key order, of which `sent` entries have gone before. Only the last
/// page has a header. After any other, `request` starts at the first key that is left.
///
/// # Errors
///
/// Those of [`range`].
pub fn page(
    reader: Reader<'_>,
    request: &mut RangeRequest,
    sent: usize,
    size: &mut ReplySize<'_>,
) -> Result<RangeResponse> {
    let left = if request.count_only { 0 } else { limit(request) - sent };
    let span = Span::new(&request.key, &request.range_end);
    let revision = reader.resolve(request.revision)?;
    let mut entries = reader.newest_versions(&span);
    let mut kvs = Vec::new();
    while kvs.len() < left
        && let Some((key, newest)) = entries.next().transpose()?
    {
        let Some(version) = reader.version_at(&key, newest, revision)? else { continue };
        if size.bytes() >= PAGE_BYTES {
            request.key = key;
            return Ok(RangeResponse { kvs, ..RangeResponse::default() });
        }
        let entry = size.keep(version.with(key, Vec::new()))?;
        kvs.push(complete(reader, request, entry, version, size)?);
    }
    let mut rest = 0;
    for entry in entries {
        let (key, newest) = entry?;
        rest += i64::from(reader.was_there(&key, newest, revision)?);
    }
    let more = rest > 0 && !request.count_only;
    let count = (sent + kvs.len()) as i64 + rest;
    Ok(RangeResponse { header: bare_header(reader.state.revision), kvs, more, count })
}

fn limit(request: &RangeRequest) -> usize {
    usize::try_from(request.limit).ok().filter(|&limit| limit > 0).unwrap_or(usize::MAX)
}

fn passes_filters(request: &RangeRequest, version: Version) -> bool {
    let within =
        |revision, min, max| (min == 0 || revision >= min) && (max == 0 || revision <= max);
    within(version.place.revision, request.min_mod_revision, request.max_mod_revision)
        && within(version.created, request.min_create_revision, request.max_create_revision)
}

fn order(request: &RangeRequest, a: &KeyValue, b: &KeyValue) -> std::cmp::Ordering {
    let ascending = match request.sort_target() {
        SortTarget::Key => a.key.cmp(&b.key),
        SortTarget::Version => a.version.cmp(&b.version),
        SortTarget::Create => a.create_revision.cmp(&b.create_revision),
        SortTarget::Mod => a.mod_revision.cmp(&b.mod_revision),
        SortTarget::Value => a.value.cmp(&b.value),
    };
    if request.sort_order() == SortOrder::Descend { ascending.reverse() } else { ascending }
}

/// Adds the value, or takes away what a request for keys only does not get.
fn complete(
    reader: Reader<'_>,
    request: &RangeRequest,
    mut entry: KeyValue,
    version: Version,
    size: &mut ReplySize<'_>,
) -> Result<KeyValue> {
    match (request.keys_only, request.sort_target()) {
        (true, SortTarget::Value) => entry.value = Vec::new(),
        (true, _) => entry.lease = 0,
        (false, _) if entry.value.is_empty() => {
            entry.value = reader.value(version)?;
            size.add(entry.value.len())?;
        }
        (false, _) => {}
    }
    Ok(entry)
}
