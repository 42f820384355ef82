//! The loop that serves one stream of watches.

use std::time::Duration;

use rpc::Exchange;
use sealstone_proto::v1::Right;
use tokio::task::{coop::consume_budget, yield_now};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::stream::Stream;
use crate::call::Call;
use crate::error::Result;
use crate::wire::WatchRequest;

const MIN_PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const MAX_PROGRESS_INTERVAL: Duration = Duration::from_secs(86_400);

pub(crate) async fn serve(call: Call, exchange: Exchange) -> Result<()> {
    call.admit(Right::Read, None).await?;
    let (mut requests, replies) = exchange.streams()?;
    let store = call.store.clone();
    let mut histories = store.feed.subscribe();
    let period =
        store.settings.progress_interval.clamp(MIN_PROGRESS_INTERVAL, MAX_PROGRESS_INTERVAL);
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut stream = Stream::new(call, replies);
    // A client may close its side, and go on listening.
    let mut has_requests = true;
    loop {
        store.check_alive()?;
        let revision = histories.borrow_and_update().state.revision;
        let is_behind = stream.advance(revision).await?;
        if !is_behind && std::mem::take(&mut stream.owes_progress) {
            stream.report_to_all(revision).await?;
            // That has looked at every watch, and the client may ask again at once.
            yield_now().await;
        }
        consume_budget().await;
        tokio::select! {
            request = requests.next(), if has_requests => match request? {
                Some(WatchRequest { request }) => stream.answer(request).await?,
                None => has_requests = false,
            },
            _ = ticks.tick() => stream.report_to_idle(revision).await?,
            _ = histories.changed() => {}
            () = yield_now(), if is_behind => {}
        }
    }
}
