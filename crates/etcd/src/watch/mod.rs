//! A stream of watches. Each is a place in the log, from which it reads no faster than its client
//! does, so a slow one costs no memory, and loses nothing unless compaction overtakes it.

mod events;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};
use tonic::{Code, Streaming};

use self::events::{Interest, fragments};
use crate::error::{self, Result, permission_denied};
use crate::service::Replies;
use crate::store::{Store, View};
use crate::wire::{watch_create_request::FilterType, watch_request::Request, *};
use crate::{Caller, Right, Span};

/// In a reply that is for no watch, or for all.
const NO_ID: i64 = -1;
/// The memory of a watch, beside its keys.
const WATCH_BYTES: usize = 256;
const MIN_PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const MAX_PROGRESS_INTERVAL: Duration = Duration::from_secs(86_400);
const PAUSE_WHEN_BUSY: Duration = Duration::from_millis(100);

struct Watch {
    interest: Interest,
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
    replies: Replies<WatchResponse>,
    watches: BTreeMap<i64, Watch>,
    watch_bytes: usize,
    next_id: i64,
    owes_progress: bool,
}

pub(crate) async fn serve(
    store: Arc<Store>,
    caller: Arc<dyn Caller>,
    mut requests: Streaming<WatchRequest>,
    replies: Replies<WatchResponse>,
) -> Result<()> {
    let (mut views, period) = (
        store.view.subscribe(),
        store.settings.progress_interval.clamp(MIN_PROGRESS_INTERVAL, MAX_PROGRESS_INTERVAL),
    );
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut stream = Stream {
        store,
        caller,
        replies,
        watches: BTreeMap::new(),
        watch_bytes: 0,
        next_id: 0,
        owes_progress: false,
    };
    // A client may close its side, and go on listening.
    let mut has_requests = true;
    loop {
        stream.store.db.health().map_err(error::from_store)?;
        let view = views.borrow_and_update().clone();
        let (revision, is_behind) = (view.state.revision, stream.advance(view).await?);
        if !is_behind && std::mem::take(&mut stream.owes_progress) {
            stream.report_to_all(revision).await?;
        }
        tokio::select! {
            request = requests.message(), if has_requests => match request? {
                Some(WatchRequest { request }) => stream.answer(request).await?,
                None => has_requests = false,
            },
            _ = ticks.tick() => stream.report_to_idle(revision).await?,
            _ = views.changed() => {}
            () = tokio::task::yield_now(), if is_behind => {}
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
    ) -> std::result::Result<i64, String> {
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
        let bytes = self.watch_bytes + WATCH_BYTES + span.size();
        self.caller.reserve(bytes).map_err(|status| status.message().to_owned())?;
        let id = if request.watch_id == 0 { self.free_id() } else { request.watch_id };
        let start = if request.start_revision == 0 { revision + 1 } else { request.start_revision };
        let skips = |filter: FilterType| request.filters.contains(&filter.into());
        let interest = Interest {
            span,
            puts: !skips(FilterType::Noput),
            deletes: !skips(FilterType::Nodelete),
            previous_after: request.prev_kv.then_some(compacted),
        };
        let WatchCreateRequest { fragment, progress_notify, .. } = request;
        self.watches.insert(
            id,
            Watch { interest, next: Some(start), start, fragment, progress_notify, is_idle: true },
        );
        self.watch_bytes = bytes;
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
        self.watches
            .remove(&id)
            .map(|watch| self.watch_bytes -= WATCH_BYTES + watch.interest.span.size())
            .is_some()
    }

    /// Moves each watch on by at most one read of the log. Says whether any is still behind.
    async fn advance(&mut self, view: Arc<View>) -> Result<bool> {
        let state = view.state;
        let places: BTreeSet<_> = self
            .watches
            .values()
            .filter_map(|it| it.next)
            .filter(|&next| next <= state.revision)
            .collect();
        let mut view = Some(view);
        // The newest first, so that none is moved twice, and one that is far behind holds none up for long.
        for from in places.into_iter().rev() {
            let ids: Vec<_> = self
                .watches
                .iter()
                .filter(|(_, it)| it.next == Some(from))
                .map(|(id, _)| *id)
                .collect();
            // No snapshot is held while a client is waited for.
            let view = view.take().unwrap_or_else(|| self.store.current());
            if from >= view.state.discarded {
                self.deliver(&ids, from..=state.revision, view).await?;
                continue;
            }
            let compacted = view.state.compacted;
            drop(view);
            for id in ids {
                self.end_compacted(id, compacted).await?;
            }
        }
        Ok(self.watches.values().any(|watch| watch.next.is_some_and(|next| next <= state.revision)))
    }

    async fn deliver(
        &mut self,
        ids: &[i64],
        revisions: std::ops::RangeInclusive<i64>,
        view: Arc<View>,
    ) -> Result<()> {
        let (mut last, header) = (*revisions.end(), *revisions.end());
        let interests =
            || ids.iter().filter_map(|id| self.watches.get(id)).map(|watch| &watch.interest);
        let mut found = Vec::new();
        if self
            .store
            .recent
            .read()
            .may_have_changed(revisions.clone(), |key| interests().any(|it| it.span.contains(key)))
        {
            let (interests, caller, held) =
                (interests().cloned().collect::<Vec<_>>(), self.caller.clone(), self.watch_bytes);
            // Events exist here, in the reply that is being made, and in the one that waits.
            let reserve = move |bytes: usize| caller.reserve(held + 2 * bytes);
            (found, last) = match self
                .store
                .read(&view, move |reader| events::read(reader, revisions, &interests, reserve))
                .await
            {
                Err(status) if status.code() == Code::ResourceExhausted => {
                    sleep(PAUSE_WHEN_BUSY).await;
                    return Ok(());
                }
                read => read?,
            };
        }
        drop(view);
        for &watch_id in ids {
            let reply = self.reply(watch_id, header);
            let Some(watch) = self.watches.get_mut(&watch_id) else { continue };
            watch.next = Some(last + 1);
            let events: Vec<_> =
                found.iter().filter_map(|event| watch.interest.select(event)).collect();
            if events.is_empty() {
                continue;
            }
            watch.is_idle = false;
            if !self.caller.may(Right::Read, Some(&watch.interest.span)) {
                self.remove(watch_id);
                self.replies
                    .send(WatchResponse { canceled: true, cancel_reason: denial(), ..reply })
                    .await?;
                continue;
            }
            let reply = WatchResponse { events, ..reply };
            for part in if watch.fragment { fragments(reply) } else { vec![reply] } {
                self.replies.send(part).await?;
            }
        }
        Ok(())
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
