//! The watches of one stream: creating them, cancelling them, and telling them of progress.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use backend::{Counted, Inbox, Subscription};
use machine::etcd::{Span, State, errors};
use rpc::{Charge, Replies};
use sealstone_proto::v1::Right;
use tonic::Status;

use super::events::Interest;
use crate::call::Call;
use crate::error::Result;
use crate::wire::{watch_create_request::FilterType, watch_request::Request, *};

/// The id in a reply that is for no watch, or for all of them.
const NO_ID: i64 = -1;
/// The memory of a watch, beside its keys.
const WATCH_BYTES: usize = 640;

pub(super) struct Watch {
    pub interest: Arc<Interest>,
    /// All its events before this revision have been sent. It is `None` once compaction has ended it.
    pub next: Option<i64>,
    /// It tells of the events that the watch does not know of yet.
    pub subscription: Subscription,
    /// Whether its client takes one revision's events in several replies.
    pub fragment: bool,
    /// Whether it has had no event since the last tick.
    pub is_idle: bool,
    /// Whether the audit trail has it.
    is_recorded: bool,
    start: i64,
    progress_notify: bool,
    _counted: Counted,
}

pub(super) struct Stream {
    pub call: Call,
    pub replies: Replies,
    pub watches: BTreeMap<i64, Watch>,
    /// Where the watches' subscriptions fire.
    pub inbox: Arc<Inbox>,
    /// The watches that may lack events from before their subscription began.
    pub due: BTreeSet<i64>,
    /// Whether the client has asked for a progress notice, which waits until no watch is behind.
    pub owes_progress: bool,
    /// The memory of the watches themselves, without their events.
    memory: Charge,
    next_id: i64,
}

impl Stream {
    pub fn new(call: Call, replies: Replies) -> Self {
        Self {
            memory: call.caller.share.charge(),
            call,
            replies,
            watches: BTreeMap::new(),
            inbox: Arc::default(),
            due: BTreeSet::new(),
            owes_progress: false,
            next_id: 0,
        }
    }

    pub async fn answer(&mut self, request: Option<Request>) -> Result<()> {
        // A member that is behind may not know of a grant yet.
        if let Some(Request::CreateRequest(request)) = &request
            && self.call.require(Right::Read, Some(&span_of(request))).is_err()
        {
            self.call.store.read_barrier().await?;
        }
        let State { revision, compacted, .. } = self.call.store.feed.current().state;
        let reply = self.reply(NO_ID, revision);
        match request {
            Some(Request::CreateRequest(request)) => {
                let reply = match self.create(request, revision, compacted) {
                    Ok(watch_id) => WatchResponse { watch_id, created: true, ..reply },
                    Err(cancel_reason) => {
                        WatchResponse { created: true, canceled: true, cancel_reason, ..reply }
                    }
                };
                let id = reply.watch_id;
                self.record(id).await?;
                self.replies.send(reply).await?;
                if self.watches.get(&id).is_some_and(|watch| watch.start < compacted) {
                    self.end_compacted(id, compacted).await?;
                }
            }
            Some(Request::CancelRequest(WatchCancelRequest { watch_id }))
                if self.remove(watch_id) =>
            {
                self.replies.send(WatchResponse { watch_id, canceled: true, ..reply }).await?;
            }
            Some(Request::ProgressRequest(_)) => self.owes_progress = true,
            Some(Request::CancelRequest(_)) | None => {}
        }
        Ok(())
    }

    /// Returns the new watch's id, or the reason with which to cancel it.
    fn create(
        &mut self,
        request: WatchCreateRequest,
        revision: i64,
        compacted: i64,
    ) -> Result<i64, String> {
        let span = span_of(&request);
        if request.start_revision < 0 {
            return Err(errors::compacted().message().into());
        }
        self.call.require(Right::Read, Some(&span)).map_err(|it| self.deny(&it))?;
        if !span.contains(first_key(&request)) {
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
        let span = Arc::new(span);
        let subscription = self.call.store.feed.subscribe_to(span.clone(), self.inbox.clone(), id);
        if start <= subscription.since {
            self.due.insert(id);
        }
        let interest = Arc::new(Interest {
            span,
            puts: !skips(FilterType::Noput),
            deletes: !skips(FilterType::Nodelete),
            previous_after: request.prev_kv.then_some(compacted),
        });
        let _counted = Counted::new(&self.call.store.feed.meters().watches);
        let WatchCreateRequest { fragment, progress_notify, .. } = request;
        self.watches.insert(
            id,
            Watch {
                interest,
                next: Some(start),
                subscription,
                start,
                fragment,
                progress_notify,
                is_idle: true,
                is_recorded: false,
                _counted,
            },
        );
        Ok(id)
    }

    /// Adds a watch to the audit trail, once a rule asks for that.
    pub async fn record(&mut self, id: i64) -> Result<()> {
        if let Some(watch) = self.watches.get_mut(&id).filter(|watch| !watch.is_recorded) {
            watch.is_recorded = self.call.record_watch(&watch.interest.span).await?;
        }
        Ok(())
    }

    /// The reason with which etcd cancels a watch whose client lacks the right.
    pub fn deny(&self, refusal: &Status) -> String {
        self.call.refuse_watch(refusal);
        format!("rpc error: code = {:?} desc = {}", refusal.code(), refusal.message())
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
        self.due.remove(&id);
        self.memory.set(self.memory.amount() - WATCH_BYTES - watch.interest.span.size());
        true
    }

    /// Ends a watch, and tells its client why.
    pub async fn cancel(&mut self, id: i64, revision: i64, cancel_reason: String) -> Result<()> {
        self.remove(id);
        let reply = WatchResponse { canceled: true, cancel_reason, ..self.reply(id, revision) };
        self.replies.send(reply).await
    }

    /// Ends a watch that compaction has overtaken. Its id stays taken until the client cancels it.
    pub async fn end_compacted(&mut self, id: i64, compact_revision: i64) -> Result<()> {
        self.watches.entry(id).and_modify(|watch| watch.next = None);
        self.due.remove(&id);
        self.replies
            .send(WatchResponse { canceled: true, compact_revision, ..self.reply(id, 0) })
            .await
    }

    /// Tells the client that every watch has had its events up to `revision`. Nothing is sent while
    /// a watch starts later than that, as its client would resume it too early.
    pub async fn report_to_all(&mut self, revision: i64) -> Result<()> {
        self.call.standing()?.permit().require_any_grant()?;
        let live = self.watches.values().filter(|watch| watch.next.is_some());
        let latest_start = live.map(|watch| watch.start).max();
        if latest_start.is_some_and(|start| start <= revision + 1) {
            self.replies.send(self.reply(NO_ID, revision)).await?;
        }
        Ok(())
    }

    /// Tells each watch that has asked for it, and has had no event since the last tick, of `revision`.
    pub async fn report_to_idle(&mut self, revision: i64) -> Result<()> {
        self.call.standing()?.permit().require_any_grant()?;
        let is_due = |(id, watch): (&i64, &mut Watch)| {
            let has_all = |next| next > revision || !self.due.contains(id);
            let is_due = std::mem::replace(&mut watch.is_idle, true)
                && watch.progress_notify
                && watch.start <= revision + 1
                && watch.next.is_some_and(has_all);
            is_due.then_some(*id)
        };
        let due = self.watches.iter_mut().filter_map(is_due);
        for id in due.collect::<Vec<_>>() {
            self.replies.send(self.reply(id, revision)).await?;
        }
        Ok(())
    }

    pub fn reply(&self, watch_id: i64, revision: i64) -> WatchResponse {
        WatchResponse {
            header: self.call.store.header(revision),
            watch_id,
            ..WatchResponse::default()
        }
    }
}

fn first_key(request: &WatchCreateRequest) -> &[u8] {
    if request.key.is_empty() { &[0] } else { &request.key }
}

fn span_of(request: &WatchCreateRequest) -> Span {
    Span::new(first_key(request), &request.range_end)
}
