//! Sending watches their events.
//!
//! - A stream holds no memory while it waits for some, so streams cannot block each other. If a
//!   watch's events never get memory, the watch is cancelled with the reason.
//! - A reply that the client stops reading is forgotten, and read from the log again once it is back.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use backend::Fired;
use machine::etcd::{History, Place, Reader, State};
use rpc::Paused;
use sealstone_proto::v1::Right;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::{Code, Status};

use super::events::{self, Extent, FRAGMENT_BYTES, Interest, Piece, Read};
use super::stream::{Stream, Watch, denial};
use crate::error::Result;
use crate::readers::Breadth;
use crate::wire::{Event, WatchResponse};

const PAUSE_WHEN_BUSY: Duration = Duration::from_millis(100);
/// A client that is back within this time gets the rest of its reply even after a compaction. The
/// snapshot for that keeps old tables on disk.
const SNAPSHOT_TIME: Duration = Duration::from_secs(300);

/// All that is needed to make one reply to one watch, and to make it again.
struct Delivery<'a> {
    id: i64,
    interest: &'a Arc<Interest>,
    places: Range<Place>,
    /// The memory that its events take, at most.
    bytes: usize,
    /// The revision in the reply's header.
    revision: i64,
    fragment: bool,
}

/// Why events were not read.
enum ReadFailure {
    /// The log has been cleaned up to this revision.
    Compacted(i64),
    /// The text says which limit was reached.
    NoMemory(String),
    /// This ends the whole stream.
    Failed(Status),
}

impl From<Status> for ReadFailure {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::ResourceExhausted | Code::InvalidArgument => {
                Self::NoMemory(status.message().to_owned())
            }
            _ => Self::Failed(status),
        }
    }
}

impl Stream {
    /// Moves each watch on by at most one read of the log. Says whether any is still behind `revision`.
    pub(super) async fn advance(&mut self, revision: i64) -> Result<bool> {
        for fired in self.inbox.take() {
            // Here and below, a stream with very many watches lets other calls run in between.
            consume_budget().await;
            self.subscribe_again(&fired);
        }
        let mut behind = BTreeMap::<i64, Vec<i64>>::new();
        for id in &self.due {
            consume_budget().await;
            if let Some(next) = self.next_of(*id).filter(|&next| next <= revision) {
                behind.entry(next).or_default().push(*id);
            }
        }
        // The newest go first, so that one which is far behind holds none up for long.
        for (from, ids) in behind.into_iter().rev() {
            if let Err(failure) = self.deliver(&ids, from, revision).await {
                self.give_up(&ids, revision, failure).await?;
            }
        }
        Ok(self.due.iter().any(|id| self.next_of(*id).is_some_and(|next| next <= revision)))
    }

    fn next_of(&self, id: i64) -> Option<i64> {
        self.watches.get(&id)?.next
    }

    /// Makes the watch of a subscription that has fired due, up to where its next one begins.
    fn subscribe_again(&mut self, fired: &Fired) {
        let watch = self.watches.get_mut(&fired.id).filter(|it| it.subscription.is(fired));
        let Some(Watch { next: Some(next), subscription, interest, .. }) = watch else { return };
        if *next > subscription.since {
            *next = fired.revision.max(*next);
        }
        let (span, inbox) = (interest.span.clone(), self.inbox.clone());
        *subscription = self.call.store.feed.subscribe_to(span, inbox, fired.id);
        if *next <= subscription.since {
            self.due.insert(fired.id);
        }
    }

    /// Reads the log once for the watches `ids`, which all want revision `from` next.
    async fn deliver(&mut self, ids: &[i64], from: i64, revision: i64) -> Result<(), ReadFailure> {
        let history = self.history_from(from)?;
        let mut interests = Vec::with_capacity(ids.len());
        for watch in ids.iter().filter_map(|id| self.watches.get(id)) {
            consume_budget().await;
            interests.push(watch.interest.clone());
        }
        let spans = interests.iter().map(|interest| &*interest.span);
        if !self.call.store.feed.recent().may_have_changed(from..=revision, spans) {
            for &id in ids {
                self.move_on(id, revision + 1).await;
            }
            return Ok(());
        }
        let interests: Arc<[_]> = interests.into();
        let start = Place::start_of(from);
        let places = start..Place::start_of(revision + 1);
        let piece = self.read_piece(&history, places, interests.clone(), FRAGMENT_BYTES).await?;
        let Piece { mut events, bytes, next } = piece;
        let mut memory = self.call.caller.share.take_reply();
        if next.number > 0 {
            drop((events, memory));
            return self.deliver_large(history, ids, interests, from, revision).await;
        }
        memory.set(bytes);
        for (count, (&id, interest)) in (1..).zip(ids.iter().zip(&*interests)) {
            let own = if count == ids.len() {
                memory.set(0);
                select_all(interest, std::mem::take(&mut events))
            } else {
                events.iter().filter_map(|event| interest.select(Cow::Borrowed(event))).collect()
            };
            self.move_on(id, next.revision).await;
            let delivery =
                Delivery { id, interest, places: start..next, bytes, revision, fragment: false };
            if let Some(paused) = self.send(&delivery, own).await? {
                // The other watches are still behind, and so get their turn again.
                drop((events, memory));
                return self.resume(&delivery, history, paused).await;
            }
        }
        Ok(())
    }

    /// Sends the revision `large` to one watch after the other, so that each one's fragments stay
    /// together, as etcd's clients need them to.
    async fn deliver_large(
        &mut self,
        history: Arc<History>,
        ids: &[i64],
        interests: Arc<[Arc<Interest>]>,
        large: i64,
        revision: i64,
    ) -> Result<(), ReadFailure> {
        let measured = interests.clone();
        let measure = move |reader: Reader<'_>| events::measure(reader, large, &measured);
        let extents = self.read(&history, measure).await?;
        drop(history);
        for ((&id, interest), extent) in ids.iter().zip(&*interests).zip(extents) {
            self.move_on(id, large + 1).await;
            let Some(extent) = extent else { continue };
            if let Err(failure) = self.deliver_extent(id, interest, extent, revision).await {
                self.give_up(&[id], revision, failure).await.map_err(ReadFailure::Failed)?;
            }
        }
        Ok(())
    }

    async fn deliver_extent(
        &mut self,
        id: i64,
        interest: &Arc<Interest>,
        Extent { places: mut rest, bytes }: Extent,
        revision: i64,
    ) -> Result<(), ReadFailure> {
        let mut most = FRAGMENT_BYTES;
        if self.watches.get(&id).is_some_and(|watch| !watch.fragment) {
            most = usize::MAX;
            self.call.caller.share.wait_for_reply(bytes).await.map_err(|refusal| {
                let cause = refusal.message();
                ReadFailure::NoMemory(format!("the events of one revision need fragments: {cause}"))
            })?;
        }
        while !rest.is_empty() && self.watches.contains_key(&id) {
            let history = self.history_from(rest.start.revision)?;
            let Piece { events, bytes, next } =
                self.read_piece(&history, rest.clone(), [interest.clone()].into(), most).await?;
            let places = std::mem::replace(&mut rest.start, next)..next;
            let fragment = !rest.is_empty();
            let delivery = Delivery { id, interest, places, bytes, revision, fragment };
            if let Some(paused) = self.send(&delivery, select_all(interest, events)).await? {
                self.resume(&delivery, history, paused).await?;
            }
        }
        Ok(())
    }

    async fn send(
        &mut self,
        delivery: &Delivery<'_>,
        events: Vec<Event>,
    ) -> Result<Option<Paused>, ReadFailure> {
        let Delivery { id, interest, revision, .. } = *delivery;
        if events.is_empty() {
            return Ok(None);
        }
        self.watches.entry(id).and_modify(|watch| watch.is_idle = false);
        let sent = match self.call.require(Right::Read, Some(&interest.span)) {
            Ok(()) => self.replies.send_or_pause(self.reply_with(delivery, events), None).await,
            Err(refusal) => self.cancel(id, revision, denial(refusal)).await.map(|()| None),
        };
        sent.map_err(ReadFailure::Failed)
    }

    /// Sends the rest of a reply that was read from `history`. If it cannot be made again, the stream
    /// ends, as nothing else can be sent in the middle of a message.
    async fn resume(
        &mut self,
        delivery: &Delivery<'_>,
        history: Arc<History>,
        paused: Paused,
    ) -> Result<(), ReadFailure> {
        let deadline = Instant::now() + SNAPSHOT_TIME;
        let mut kept = Some(history);
        let mut paused = Some(paused);
        while paused.is_some() {
            if Instant::now() >= deadline
                || timeout_at(deadline, self.replies.reader_is_back()).await.is_err()
            {
                kept = None;
            }
            self.replies.reader_is_back().await.map_err(ReadFailure::Failed)?;
            let events = match self.read_again(delivery, kept.clone()).await {
                Ok(events) => events,
                Err(ReadFailure::Failed(status)) => return Err(ReadFailure::Failed(status)),
                Err(_) => return Err(ReadFailure::Failed(self.replies.stalled())),
            };
            let reply = self.reply_with(delivery, events);
            paused =
                self.replies.send_or_pause(reply, paused).await.map_err(ReadFailure::Failed)?;
        }
        Ok(())
    }

    async fn read_again(
        &self,
        Delivery { interest, places, bytes, .. }: &Delivery<'_>,
        kept: Option<Arc<History>>,
    ) -> Result<Vec<Event>, ReadFailure> {
        self.call.caller.share.wait_for_reply(*bytes).await?;
        let history = kept.map_or_else(|| self.history_from(places.start.revision), Ok)?;
        let interests = [Arc::clone(interest)].into();
        let piece = self.read_piece(&history, places.clone(), interests, usize::MAX).await?;
        Ok(select_all(interest, piece.events))
    }

    fn reply_with(&self, delivery: &Delivery<'_>, events: Vec<Event>) -> WatchResponse {
        let Delivery { id, revision, fragment, .. } = *delivery;
        WatchResponse { events, fragment, ..self.reply(id, revision) }
    }

    /// Reads events from the log. The piece is counted as the call's room for a reply.
    async fn read_piece(
        &self,
        history: &Arc<History>,
        places: Range<Place>,
        interests: Arc<[Arc<Interest>]>,
        most: usize,
    ) -> Result<Piece, ReadFailure> {
        loop {
            let share = self.call.caller.share.clone();
            let interests = interests.clone();
            let Range { start, end } = places;
            let read = move |reader: Reader<'_>| {
                events::read(reader, start..end, &interests, most, &share)
            };
            match self.read(history, read).await? {
                Read::Piece(piece) => return Ok(piece),
                // Asking for some more keeps a revision of many events from waiting once for each.
                Read::NeedsRoom(bytes) => {
                    self.call.caller.share.wait_for_reply(bytes + bytes / 2).await?
                }
            }
        }
    }

    async fn read<T: Send + 'static>(
        &self,
        history: &Arc<History>,
        work: impl FnOnce(Reader<'_>) -> machine::Result<T> + Clone + Send + 'static,
    ) -> Result<T, ReadFailure> {
        loop {
            match self
                .call
                .store
                .read(self.call.party(), Breadth::Range, history, work.clone())
                .await
            {
                // The engine has no room for a scan until one of those under way has ended.
                Err(status) if status.code() == Code::ResourceExhausted => {}
                output => return Ok(output?),
            }
            sleep(PAUSE_WHEN_BUSY).await;
        }
    }

    /// The newest history, if its log still has revision `from`.
    fn history_from(&self, from: i64) -> Result<Arc<History>, ReadFailure> {
        let history = self.call.store.feed.current();
        let State { compacted, discarded, .. } = history.state;
        if from < discarded { Err(ReadFailure::Compacted(compacted)) } else { Ok(history) }
    }

    async fn move_on(&mut self, id: i64, next: i64) {
        consume_budget().await;
        let Some(watch) = self.watches.get_mut(&id) else { return };
        watch.next = Some(next);
        if next > watch.subscription.since {
            self.due.remove(&id);
        }
    }

    async fn give_up(&mut self, ids: &[i64], revision: i64, failure: ReadFailure) -> Result<()> {
        drop(self.call.caller.share.take_reply());
        for &id in ids {
            consume_budget().await;
            match &failure {
                ReadFailure::Compacted(compacted) => self.end_compacted(id, *compacted).await?,
                ReadFailure::NoMemory(reason) => self.cancel(id, revision, reason.clone()).await?,
                ReadFailure::Failed(status) => return Err(status.clone()),
            }
        }
        Ok(())
    }
}

fn select_all(interest: &Interest, events: Vec<Event>) -> Vec<Event> {
    events.into_iter().filter_map(|event| interest.select(Cow::Owned(event))).collect()
}
