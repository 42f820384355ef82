//! A stream of watches. Each is a place in the log, from which it reads no faster than its client
//! does, so a slow one costs no memory, and loses nothing unless compaction overtakes it.

mod delivery;
mod events;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rpc::{Charge, Replies, Requests};
use tokio::task::{coop::consume_budget, yield_now};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use self::events::Interest;
use crate::error::{self, Result, permission_denied};
use crate::store::Store;
use crate::wire::{watch_create_request::FilterType, watch_request::Request, *};
use crate::{Caller, Right, Span};

/// In a reply that is for no watch, or for all.
const NO_ID: i64 = -1;
/// The memory of a watch, beside its keys.
const WATCH_BYTES: usize = 320;
const MIN_PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const MAX_PROGRESS_INTERVAL: Duration = Duration::from_secs(86_400);

struct Watch {
    interest: Arc<Interest>,
    /// All its events before this revision have been sent. `None` once compaction has ended it.
    next: Option<i64>,
    start: i64,
    fragment: bool,
    progress_notify: bool,
    /// Whether it has had no event since the last tick.
    is_idle: bool,
}

struct Stream {
    store: Arc<Store>,
    caller: Arc<dyn Caller>,
    replies: Replies,
    watches: BTreeMap<i64, Watch>,
    /// For the watches themselves.
    memory: Charge,
    /// Every watch is known to have had its events up to this revision.
    caught_up: Option<i64>,
    next_id: i64,
    owes_progress: bool,
}

pub(crate) async fn serve(
    store: Arc<Store>,
    caller: Arc<dyn Caller>,
    mut requests: Requests<WatchRequest>,
    replies: Replies,
) -> Result<()> {
    let (mut views, period) = (
        store.view.subscribe(),
        store.settings.progress_interval.clamp(MIN_PROGRESS_INTERVAL, MAX_PROGRESS_INTERVAL),
    );
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut stream = Stream {
        store,
        memory: caller.share().charge(),
        caller,
        replies,
        watches: BTreeMap::new(),
        caught_up: None,
        next_id: 0,
        owes_progress: false,
    };
    // A client may close its side, and go on listening.
    let mut has_requests = true;
    loop {
        stream.store.db.lasting_health().map_err(error::from_store)?;
        let revision = views.borrow_and_update().state.revision;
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
            _ = views.changed() => {}
            () = yield_now(), if is_behind => {}
        }
    }
}

impl Stream {
    async fn answer(&mut self, request: Option<Request>) -> Result<()> {
        let view = self.store.current();
        let (reply, compacted) = (self.reply(NO_ID, view.state.revision), view.state.compacted);
        drop(view);
        match request {
            Some(Request::Create(request)) => {
                let revision = reply.header.unwrap_or_default().revision;
                let reply = match self.create(request, revision, compacted) {
                    Ok(watch_id) => WatchResponse { watch_id, created: true, ..reply },
                    Err(cancel_reason) => {
                        WatchResponse { created: true, canceled: true, cancel_reason, ..reply }
                    }
                };
                let id = reply.watch_id;
                self.replies.send(reply).await?;
                if self.watches.get(&id).is_some_and(|watch| watch.start < compacted) {
                    self.end_compacted(id, compacted).await?;
                }
            }
            Some(Request::Cancel(WatchCancelRequest { watch_id })) if self.remove(watch_id) => {
                self.replies.send(WatchResponse { watch_id, canceled: true, ..reply }).await?;
            }
            Some(Request::Progress(_)) => self.owes_progress = true,
            Some(Request::Cancel(_)) | None => {}
        }
        Ok(())
    }

    /// The error is the reason to give.
    fn create(
        &mut self,
        request: WatchCreateRequest,
        revision: i64,
        compacted: i64,
    ) -> Result<i64, String> {
        let key = if request.key.is_empty() { &[0][..] } else { &request.key };
        let span = Span::new(key, &request.range_end);
        if request.start_revision < 0 {
            return Err(error::compacted().message().into());
        }
        if !self.caller.may(Right::Read, Some(&span)) {
            return Err(denial());
        }
        if !span.contains(key) {
            return Err("mvcc: watcher range is empty".into());
        }
        if request.watch_id == NO_ID
            || (request.watch_id != 0 && self.watches.contains_key(&request.watch_id))
        {
            return Err("mvcc: duplicate watch ID provided on the WatchStream".into());
        }
        let bytes = self.memory.amount() + WATCH_BYTES + span.size();
        self.memory.resize(bytes).map_err(|status| status.message().to_owned())?;
        let id = if request.watch_id == 0 { self.free_id() } else { request.watch_id };
        let start = if request.start_revision == 0 { revision + 1 } else { request.start_revision };
        let skips = |filter: FilterType| request.filters.contains(&filter.into());
        let interest = Arc::new(Interest {
            span,
            puts: !skips(FilterType::Noput),
            deletes: !skips(FilterType::Nodelete),
            previous_after: request.prev_kv.then_some(compacted),
        });
        let WatchCreateRequest { fragment, progress_notify, .. } = request;
        self.watches.insert(
            id,
            Watch { interest, next: Some(start), start, fragment, progress_notify, is_idle: true },
        );
        self.caught_up.take_if(|caught_up| start <= *caught_up);
        Ok(id)
    }

    fn free_id(&mut self) -> i64 {
        while self.watches.contains_key(&self.next_id) {
            self.next_id += 1;
        }
        self.next_id += 1;
        self.next_id - 1
    }

    fn remove(&mut self, id: i64) -> bool {
        let Some(watch) = self.watches.remove(&id) else { return false };
        self.memory.set(self.memory.amount() - WATCH_BYTES - watch.interest.span.size());
        true
    }

    /// Ends a watch, and tells its client why.
    async fn cancel(&mut self, id: i64, revision: i64, cancel_reason: String) -> Result<()> {
        self.remove(id);
        let reply = WatchResponse { canceled: true, cancel_reason, ..self.reply(id, revision) };
        self.replies.send(reply).await
    }

    /// The id stays taken until the client cancels it.
    async fn end_compacted(&mut self, id: i64, compact_revision: i64) -> Result<()> {
        self.watches.entry(id).and_modify(|watch| watch.next = None);
        self.replies
            .send(WatchResponse { canceled: true, compact_revision, ..self.reply(id, 0) })
            .await
    }

    /// Every watch has had its events up to `revision`. One that starts later must not be set back by it.
    async fn report_to_all(&mut self, revision: i64) -> Result<()> {
        self.caller.require(Right::Read, None)?;
        let live = self.watches.values().filter(|watch| watch.next.is_some());
        let latest_start = live.map(|watch| watch.start).max();
        if latest_start.is_some_and(|start| start <= revision + 1) {
            self.replies.send(self.reply(NO_ID, revision)).await?;
        }
        Ok(())
    }

    async fn report_to_idle(&mut self, revision: i64) -> Result<()> {
        self.caller.require(Right::Read, None)?;
        let is_due = |watch: &mut Watch| {
            std::mem::replace(&mut watch.is_idle, true)
                && watch.progress_notify
                && watch.next == Some(revision + 1)
        };
        for id in self
            .watches
            .iter_mut()
            .filter_map(|(id, watch)| is_due(watch).then_some(*id))
            .collect::<Vec<_>>()
        {
            self.replies.send(self.reply(id, revision)).await?;
        }
        Ok(())
    }

    fn reply(&self, watch_id: i64, revision: i64) -> WatchResponse {
        WatchResponse { header: self.store.header(revision), watch_id, ..WatchResponse::default() }
    }
}

fn denial() -> String {
    format!("rpc error: code = PermissionDenied desc = {}", permission_denied().message())
}
