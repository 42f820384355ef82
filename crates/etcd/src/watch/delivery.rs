//! Sending watches their events.
//!
//! - A stream holds no memory while it waits for some, so streams cannot block each other. If a
//!   watch's events never get memory, the watch is cancelled with the reason.
//! - A reply that the client stops reading is forgotten, and read from the log again once it is back.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use machine::etcd::{History, Place, Reader, State};
use rpc::Paused;
use sealstone_proto::v1::Right;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::{Code, Status};

use super::events::{self, Extent, FRAGMENT_BYTES, Interest, Piece, Query, Read};
use super::stream::Stream;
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
pub(super) enum ReadFailure {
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
    /// Reads the log once from the revision `from`, for `watches`. Each is an id and the revision that
    /// it wants next.
    pub(super) async fn deliver(
        &mut self,
        watches: &[(i64, i64)],
        from: i64,
        revision: i64,
    ) -> Result<(), ReadFailure> {
        let history = self.history_from(from)?;
        let mut interests = Vec::with_capacity(watches.len());
        for watch in watches.iter().filter_map(|(id, _)| self.watches.get(id)) {
            consume_budget().await;
            interests.push(watch.interest.clone());
        }
        let spans = interests.iter().map(|interest| &*interest.span);
        if !self.call.store.feed.recent().may_have_changed(from..=revision, spans) {
            for &(id, _) in watches {
                self.move_on(id, revision + 1).await;
            }
            return Ok(());
        }
        let interests: Arc<[_]> = interests.into();
        let places = Place::start_of(from)..Place::start_of(revision + 1);
        let starts = watches.iter().map(|(_, next)| *next).collect();
        let query = Query {
            places,
            interests: interests.clone(),
            starts,
            most: FRAGMENT_BYTES,
            may_end_early: true,
        };
        let mut piece = self.read_piece(&history, query).await?;
        let Piece { bytes, next: end, .. } = piece;
        let mut memory = self.call.caller.share.take_reply();
        let watches = watches.iter().zip(&*interests);
        if end.number > 0 {
            drop((piece, memory));
            let first = watches.filter(|((_, next), _)| *next == from);
            let (ids, interests): (Vec<_>, Vec<_>) =
                first.map(|(it, interest)| (it.0, interest.clone())).unzip();
            return self.deliver_large(history, &ids, interests.into(), from, revision).await;
        }
        memory.set(bytes);
        for (count, (&(id, next), interest)) in (1..).zip(watches) {
            let own = if count == interests.len() {
                memory.set(0);
                piece.take(interest, next)
            } else {
                piece.select(interest, next)
            };
            self.move_on(id, end.revision.max(next)).await;
            let places = Place::start_of(next)..end;
            let delivery = Delivery { id, interest, places, bytes, revision, fragment: false };
            if let Some(paused) = self.send(&delivery, own).await? {
                // The other watches are still behind, and so get their turn again.
                drop((piece, memory));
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
            let mut piece = self
                .read_piece(&history, Query { most, ..Query::all(rest.clone(), interest) })
                .await?;
            let Piece { bytes, next, .. } = piece;
            let places = std::mem::replace(&mut rest.start, next)..next;
            let fragment = !rest.is_empty();
            let delivery = Delivery { id, interest, places, bytes, revision, fragment };
            if let Some(paused) = self.send(&delivery, piece.take(interest, 0)).await? {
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
            Ok(()) => {
                self.record(id).await.map_err(ReadFailure::Failed)?;
                self.replies.send_or_pause(self.reply_with(delivery, events), None).await
            }
            Err(refusal) => self.cancel(id, revision, self.deny(&refusal)).await.map(|()| None),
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
        let mut piece = self.read_piece(&history, Query::all(places.clone(), interest)).await?;
        Ok(piece.take(interest, 0))
    }

    fn reply_with(&self, delivery: &Delivery<'_>, events: Vec<Event>) -> WatchResponse {
        let Delivery { id, revision, fragment, .. } = *delivery;
        WatchResponse { events, fragment, ..self.reply(id, revision) }
    }

    /// Reads events from the log. The piece is counted as the call's room for a reply.
    async fn read_piece(&self, history: &Arc<History>, query: Query) -> Result<Piece, ReadFailure> {
        loop {
            let (query, share) = (query.clone(), self.call.caller.share.clone());
            let read = move |reader: Reader<'_>| events::read(reader, &query, &share);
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

    pub(super) async fn give_up(
        &mut self,
        ids: &[i64],
        revision: i64,
        failure: ReadFailure,
    ) -> Result<()> {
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
