//! A watch that the server keeps for a call of its own.

use std::sync::Arc;

use backend::Inbox;
use machine::etcd::{Place, Reader, Span, errors};
use sealstone_proto::v1::Right;

use super::events::{self, Interest, Query, Read};
use crate::call::Call;
use crate::error::{Result, from_share};
use crate::readers::Breadth;
use crate::wire::{Event, ResponseHeader, event::EventType};

pub(crate) struct Follower {
    interest: Arc<Interest>,
    /// All events before this revision have been returned.
    next: i64,
}

impl Follower {
    /// Follows the events of these `kinds` in `span`, which come after the reply with `header`.
    pub fn new(span: Span, header: ResponseHeader, kinds: &[EventType]) -> Self {
        let [puts, deletes] = [EventType::Put, EventType::Delete].map(|it| kinds.contains(&it));
        let interest =
            Arc::new(Interest { span: span.into(), puts, deletes, previous_after: None });
        Self { interest, next: header.revision + 1 }
    }

    /// Waits for the next events. There are none if compaction has overtaken the follower.
    pub async fn next(&mut self, call: &Call) -> Result<Vec<Event>> {
        loop {
            self.wait_for_change(call).await?;
            call.require(Right::Read, Some(&self.interest.span))?;
            let history = call.store.feed.current();
            if self.next < history.state.discarded {
                return Ok(Vec::new());
            }
            let places = Place::start_of(self.next)..Place::start_of(history.state.revision + 1);
            let query = Query { may_end_early: true, ..Query::all(places, &self.interest) };
            let share = call.caller.share.clone();
            let read = move |reader: Reader<'_>| events::read(reader, &query, &share);
            let read = call.store.read(call.party(), Breadth::Range, &history, read).await?;
            drop(history);
            match read {
                Read::NeedsRoom(bytes) => {
                    call.caller.share.wait_for_reply(bytes).await.map_err(from_share)?;
                }
                Read::Piece(piece) => {
                    self.next = piece.next.revision;
                    if !piece.events.is_empty() {
                        call.record_watch(&self.interest.span).await?;
                        return Ok(piece.events);
                    }
                }
            }
        }
    }

    /// Moves on to the first revision that may have changed the span, once that is published.
    async fn wait_for_change(&mut self, call: &Call) -> Result<()> {
        let (feed, span, inbox) = (&call.store.feed, &self.interest.span, Arc::<Inbox>::default());
        let subscription = feed.subscribe_to(span.clone(), inbox.clone(), 0);
        let missed = self.next..=subscription.since;
        if missed.is_empty() || !feed.recent().may_have_changed(missed, [&**span].into_iter()) {
            tokio::select! {
                () = inbox.wait() => {}
                () = feed.died() => return call.store.check_alive().and(Err(errors::stopped())),
            }
            self.next = inbox.take().iter().fold(self.next, |next, it| next.max(it.revision));
        }
        call.store.wait_for(|state| state.revision >= self.next).await
    }
}
