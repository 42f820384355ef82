//! Streamed scans. A page is read only once the one before has been taken, and between pages a
//! scan holds a snapshot but no thread.

use machine::View;
use rpc::{Exchange, Pool, Result};
use sealstone_proto::v1::{
    KeyRange, Reason, Right, ScanRequest, ScanResponse, scan_request::Selection,
};

use super::cursor::{Cursor, PAGE_SIZE, Query};
use crate::call::{Call, Lane};

pub(super) async fn serve(call: Call, exchange: Exchange, slots: Pool) -> Result<()> {
    let (request, mut replies) = exchange.only_request().await?;
    replies.when_stalled(|why| Reason::ScanStalled.status(why));
    let ScanRequest { keyspace, selection, reverse, limit, freshness, expect } = request;
    let range = match selection {
        Some(Selection::Range(range)) => range,
        Some(Selection::Prefix(prefix)) => KeyRange::prefix(prefix),
        None => KeyRange::default(),
    };
    let open = move |view: &View, call: &Call| {
        let bounds = range.clone().into_bounds();
        let entries = view.keyspace_for_range(&keyspace, Right::Read, &range)?.range(bounds);
        Cursor::new(call, Query { keyspace, range, reverse, limit }, entries).read_page(view, call)
    };
    let ((mut entries, mut rest), mut heartbeat) = call.read(freshness, expect, open).await?;
    // A scan of one page needs no slot, and so gets past long ones that are stalled.
    let _slot = slots.take(call.share.party(), rest.is_some().into())?;
    loop {
        replies.send(ScanResponse { entries, last: rest.is_none(), heartbeat }).await?;
        let Some(cursor) = rest else { return Ok(()) };
        // A scan that has begun waits for the room of an ordinary page, and does not fail for it.
        call.share.wait_for_reply(PAGE_SIZE + PAGE_SIZE / 4).await?;
        let read_page = |view: &View, call: &Call| cursor.read_page(view, call);
        (entries, rest) = call.run_blocking(Lane::Read, Vec::new(), read_page).await?;
        heartbeat = call.node.usual_heartbeat()?;
    }
}
