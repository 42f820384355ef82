//! Streamed scans. A page is read only once the one before has been taken, and between pages a
//! scan holds a snapshot but no thread.

use machine::View;
use rpc::{Exchange, Pool, Result};
use sealstone_proto::v1::{
    Entry, Heartbeat, KeyRange, Reason, Right, ScanRequest, ScanResponse, scan_request::Selection,
};
use shards::{Entries, PAGE_SIZE, Page, Query, Scan};

use super::cursor::{Cursor, size_of_page};
use crate::call::{Call, Lane};

/// What is left of a scan.
enum Rest {
    Own(Box<Cursor>),
    Routed(Box<Scan>),
}

/// Some entries, the rest of their scan unless that is complete, and the heartbeat for their reply.
type Paged = (Vec<Entry>, Option<Rest>, Option<Heartbeat>);

pub(super) async fn serve(call: Call, exchange: Exchange, slots: Pool) -> Result<()> {
    let (request, mut replies) = exchange.only_request().await?;
    replies.when_stalled(|why| Reason::ScanStalled.status(why));
    let ScanRequest { keyspace, selection, reverse, limit, keys_only, freshness, expect } = request;
    let range = match selection {
        Some(Selection::Range(range)) => range,
        Some(Selection::Prefix(prefix)) => KeyRange::prefix(prefix),
        None => KeyRange::default(),
    };
    let query = Query { keyspace, range, reverse, limit, for_update: false, keys_only };
    let (mut entries, mut rest, mut heartbeat) =
        first_page(&call, query, freshness, expect).await?;
    // A scan of one page needs no slot, and so gets past long ones that are stalled.
    let _slot = slots.take(call.share.party(), rest.is_some().into())?;
    loop {
        replies.send(ScanResponse { entries, last: rest.is_none(), heartbeat }).await?;
        let Some(cursor) = rest else { return Ok(()) };
        // A scan that has begun waits for the room of an ordinary page, and does not fail for it.
        call.share.wait_for_reply(PAGE_SIZE + PAGE_SIZE / 4).await?;
        (entries, rest, heartbeat) = next_page(&call, cursor).await?;
    }
}

async fn first_page(
    call: &Call,
    query: Query,
    freshness: i32,
    expected: Vec<String>,
) -> Result<Paged> {
    if let Some(routed) = &call.routed {
        let is_fresh = call.node.is_fresh(freshness)?;
        call.check_expected(&expected).await?;
        return Box::pin(async { routed_page(call, routed.scan(query, is_fresh).await).await })
            .await;
    }
    let open = move |view: &View, call: &Call| {
        let keyspace = view.keyspace_for_range(&query.keyspace, Right::Read, &query.range)?;
        let entries = keyspace.range(query.range.clone().into_bounds());
        Cursor::new(call, query, Entries::Snapshot(entries)).read_page(view, call)
    };
    let ((entries, rest), heartbeat) = call.read(freshness, expected, open).await?;
    Ok((entries, rest.map(|cursor| Rest::Own(cursor.into())), heartbeat))
}

async fn next_page(call: &Call, rest: Rest) -> Result<Paged> {
    let cursor = match rest {
        Rest::Own(cursor) => cursor,
        Rest::Routed(scan) => {
            return Box::pin(async { routed_page(call, scan.next_page().await).await }).await;
        }
    };
    let read_page = |view: &View, call: &Call| cursor.read_page(view, call);
    let (entries, rest) = call.run_blocking(Lane::Read, Vec::new(), read_page).await?;
    Ok((entries, rest.map(|cursor| Rest::Own(cursor.into())), call.usual_heartbeat()?))
}

/// Passes over the shards that have no entries.
async fn routed_page(
    call: &Call,
    mut read: Result<(Page, Option<Scan>), shards::Error>,
) -> Result<Paged> {
    loop {
        match call.node.report(read).await? {
            (page, Some(rest)) if page.entries.is_empty() => read = rest.next_page().await,
            (Page { entries, .. }, rest) => {
                call.share.reserve_reply(size_of_page(&entries))?;
                return Ok((
                    entries,
                    rest.map(|scan| Rest::Routed(scan.into())),
                    call.usual_heartbeat()?,
                ));
            }
        }
    }
}
