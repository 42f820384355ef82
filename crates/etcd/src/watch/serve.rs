//! The loop that serves one stream of watches.

use std::pin::pin;

use machine::etcd::errors;
use rpc::Exchange;
use tokio::task::{coop::consume_budget, yield_now};
use tokio::time::{Instant, sleep_until};

use super::stream::Stream;
use crate::call::Call;
use crate::error::Result;
use crate::wire::WatchRequest;

pub(crate) async fn serve(call: Call, exchange: Exchange) -> Result<()> {
    // As in etcd, the user is checked for each watch.
    call.admit_client().await?;
    let (mut requests, replies) = exchange.streams()?;
    let store = call.store.clone();
    let _counted = backend::Counted::new(&store.feed.meters().watch_streams);
    let mut histories = store.feed.subscribe();
    let next_tick = || Instant::now() + store.feed.settings().progress_interval();
    let mut tick = pin!(sleep_until(next_tick()));
    let mut died = pin!(store.feed.died());
    let mut stream = Stream::new(call, replies);
    let inbox = stream.inbox.clone();
    // A client may close its side, and go on listening.
    let mut has_requests = true;
    loop {
        store.check_alive()?;
        // All subscriptions that this revision fires have done so before it was published.
        let revision = histories.borrow_and_update().state.revision;
        let is_behind = stream.advance(revision).await?;
        if !is_behind && std::mem::take(&mut stream.owes_progress) {
            stream.report_to_all(revision).await?;
            // That has looked at every watch, and the client may ask again at once.
            yield_now().await;
        }
        if Instant::now() >= tick.deadline() {
            stream.report_to_idle(revision).await?;
            tick.as_mut().reset(next_tick());
        }
        consume_budget().await;
        tokio::select! {
            request = requests.next(), if has_requests => match request? {
                Some(WatchRequest { request }) => stream.answer(request).await?,
                None => has_requests = false,
            },
            () = &mut tick => {}
            () = inbox.wait() => {}
            _ = histories.changed(), if !stream.due.is_empty() => {}
            () = &mut died => return store.check_alive().and(Err(errors::stopped())),
            () = yield_now(), if is_behind => {}
        }
    }
}
