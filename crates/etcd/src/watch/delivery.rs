//! Sending watches their events.
//!
//! - Memory is waited for while none is held, so streams cannot block each other. A watch for whose
//!   events there is none is cancelled with the reason.
//! - A reply that the client stops reading is forgotten, and read from the log again once it is back.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rpc::Paused;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::{Code, Status};

use super::events::{self, Extent, FRAGMENT_BYTES, Interest, Piece, Read};
use super::{Stream, denial};
use crate::Right;
use crate::error::Result;
use crate::history::{Place, Reader, State};
use crate::store::View;
use crate::wire::{Event, WatchResponse};

const PAUSE_WHEN_BUSY: Duration = Duration::from_millis(100);
/// A client that is back within this time gets the rest of its reply even after a compaction. The
/// snapshot for that keeps old tables on disk.
const SNAPSHOT_TIME: Duration = Duration::from_secs(300);

/// One reply to one watch: all that is needed to make it.
struct Delivery<'a> {
    id: i64,
    interest: &'a Arc<Interest>,
    places: Range<Place>,
    /// The memory that its events take, at most.
    bytes: usize,
    /// For the header.
    revision: i64,
    fragment: bool,
}

/// Why events were not read.
enum Setback {
    /// The log has been cleaned up to this revision.
    Compacted(i64),
    /// The text says which limit was reached.
    NoMemory(String),
    /// This ends the whole stream.
    Failed(Status),
}

impl From<Status> for Setback {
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
        if self.caught_up == Some(revision) {
            return Ok(false);
        }
        let mut behind = BTreeMap::<i64, Vec<i64>>::new();
        for (&id, watch) in &self.watches {
            // Here and below, a stream with very many watches lets other calls run in between.
            consume_budget().await;
            if let Some(next) = watch.next.filter(|&next| next <= revision) {
                behind.entry(next).or_default().push(id);
            }
        }
        // The newest go first, so that one which is far behind holds none up for long.
        for (from, ids) in behind.into_iter().rev() {
            if let Err(setback) = self.deliver(&ids, from, revision).await {
                self.give_up(&ids, revision, setback).await?;
            }
        }
        let is_behind =
            self.watches.values().any(|it| it.next.is_some_and(|next| next <= revision));
        self.caught_up = (!is_behind).then_some(revision);
        Ok(is_behind)
    }

    /// For the watches `ids`, which all want revision `from` next.
    async fn deliver(&mut self, ids: &[i64], from: i64, revision: i64) -> Result<(), Setback> {
        let view = self.view_from(from)?;
        let mut interests = Vec::with_capacity(ids.len());
        for watch in ids.iter().filter_map(|id| self.watches.get(id)) {
            consume_budget().await;
            interests.push(watch.interest.clone());
        }
        let spans = interests.iter().map(|interest| &interest.span);
        if !self.store.recent.read().may_have_changed(from..=revision, spans) {
            for &id in ids {
                self.move_on(id, revision + 1).await;
            }
            return Ok(());
        }
        let interests: Arc<[_]> = interests.into();
        let start = Place::start_of(from);
        let places = start..Place::start_of(revision + 1);
        let piece = self.read_piece(&view, places, interests.clone(), FRAGMENT_BYTES).await?;
        let Piece { mut events, bytes, next } = piece;
        let mut memory = self.caller.share().take_reply();
        if next.number > 0 {
            drop((events, memory));
            return self.deliver_large(view, ids, interests, from, revision).await;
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
                return self.resume(&delivery, view, paused).await;
            }
        }
        Ok(())
    }

    /// Sends the revision `large` to one watch after the other, so that each one's fragments stay
    /// together, as etcd's clients need them to.
    async fn deliver_large(
        &mut self,
        view: Arc<View>,
        ids: &[i64],
        interests: Arc<[Arc<Interest>]>,
        large: i64,
        revision: i64,
    ) -> Result<(), Setback> {
        let measured = interests.clone();
        let measure = move |reader: Reader<'_>| events::measure(reader, large, &measured);
        let extents = self.read(&view, measure).await?;
        drop(view);
        for ((&id, interest), extent) in ids.iter().zip(&*interests).zip(extents) {
            self.move_on(id, large + 1).await;
            let Some(extent) = extent else { continue };
            if let Err(setback) = self.deliver_extent(id, interest, extent, revision).await {
                self.give_up(&[id], revision, setback).await.map_err(Setback::Failed)?;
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
    ) -> Result<(), Setback> {
        let mut most = FRAGMENT_BYTES;
        if self.watches.get(&id).is_some_and(|watch| !watch.fragment) {
            most = usize::MAX;
            self.caller.share().wait_for_reply(bytes).await.map_err(|refusal| {
                let cause = refusal.message();
                Setback::NoMemory(format!("the events of one revision need fragments: {cause}"))
            })?;
        }
        while !rest.is_empty() && self.watches.contains_key(&id) {
            let view = self.view_from(rest.start.revision)?;
            let Piece { events, bytes, next } =
                self.read_piece(&view, rest.clone(), [interest.clone()].into(), most).await?;
            let places = std::mem::replace(&mut rest.start, next)..next;
            let fragment = !rest.is_empty();
            let delivery = Delivery { id, interest, places, bytes, revision, fragment };
            if let Some(paused) = self.send(&delivery, select_all(interest, events)).await? {
                self.resume(&delivery, view, paused).await?;
            }
        }
        Ok(())
    }

    async fn send(
        &mut self,
        delivery: &Delivery<'_>,
        events: Vec<Event>,
    ) -> Result<Option<Paused>, Setback> {
        let Delivery { id, interest, revision, .. } = *delivery;
        if events.is_empty() {
            return Ok(None);
        }
        self.watches.entry(id).and_modify(|watch| watch.is_idle = false);
        let sent = if self.caller.may(Right::Read, Some(&interest.span)) {
            self.replies.send_or_pause(self.reply_with(delivery, events), None).await
        } else {
            self.cancel(id, revision, denial()).await.map(|()| None)
        };
        sent.map_err(Setback::Failed)
    }

    /// Sends the rest of a reply that was read from `view`. If it cannot be made again, the stream
    /// ends, as nothing else can be sent in the middle of a message.
    async fn resume(
        &mut self,
        delivery: &Delivery<'_>,
        view: Arc<View>,
        paused: Paused,
    ) -> Result<(), Setback> {
        let deadline = Instant::now() + SNAPSHOT_TIME;
        let mut kept = Some(view);
        let mut paused = Some(paused);
        while paused.is_some() {
            if Instant::now() >= deadline
                || timeout_at(deadline, self.replies.reader_is_back()).await.is_err()
            {
                kept = None;
            }
            self.replies.reader_is_back().await.map_err(Setback::Failed)?;
            let events = match self.read_again(delivery, kept.clone()).await {
                Ok(events) => events,
                Err(Setback::Failed(status)) => return Err(Setback::Failed(status)),
                Err(_) => return Err(Setback::Failed(self.replies.stalled())),
            };
            let reply = self.reply_with(delivery, events);
            paused = self.replies.send_or_pause(reply, paused).await.map_err(Setback::Failed)?;
        }
        Ok(())
    }

    async fn read_again(
        &self,
        Delivery { interest, places, bytes, .. }: &Delivery<'_>,
        kept: Option<Arc<View>>,
    ) -> Result<Vec<Event>, Setback> {
        self.caller.share().wait_for_reply(*bytes).await?;
        let view = kept.map_or_else(|| self.view_from(places.start.revision), Ok)?;
        let interests = [Arc::clone(interest)].into();
        let piece = self.read_piece(&view, places.clone(), interests, usize::MAX).await?;
        Ok(select_all(interest, piece.events))
    }

    fn reply_with(&self, delivery: &Delivery<'_>, events: Vec<Event>) -> WatchResponse {
        let Delivery { id, revision, fragment, .. } = *delivery;
        WatchResponse { events, fragment, ..self.reply(id, revision) }
    }

    /// The call's room for a reply covers the piece.
    async fn read_piece(
        &self,
        view: &Arc<View>,
        places: Range<Place>,
        interests: Arc<[Arc<Interest>]>,
        most: usize,
    ) -> Result<Piece, Setback> {
        loop {
            let caller = self.caller.clone();
            let interests = interests.clone();
            let Range { start, end } = places;
            let read = move |reader: Reader<'_>| {
                events::read(reader, start..end, &interests, most, caller.share())
            };
            match self.read(view, read).await? {
                Read::Piece(piece) => return Ok(piece),
                // Asking for some more keeps a revision of many events from waiting once for each.
                Read::NeedsRoom(bytes) => {
                    self.caller.share().wait_for_reply(bytes + bytes / 2).await?
                }
            }
        }
    }

    async fn read<T: Send + 'static>(
        &self,
        view: &Arc<View>,
        work: impl FnOnce(Reader<'_>) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T, Setback> {
        loop {
            match self.store.read(self.caller.share().party(), view, work.clone()).await {
                // The engine has no room for a scan until one of those under way has ended.
                Err(status) if status.code() == Code::ResourceExhausted => {}
                output => return Ok(output?),
            }
            sleep(PAUSE_WHEN_BUSY).await;
        }
    }

    /// The newest view, if its log still has revision `from`.
    fn view_from(&self, from: i64) -> Result<Arc<View>, Setback> {
        let view = self.store.current();
        let State { compacted, discarded, .. } = view.state;
        if from < discarded { Err(Setback::Compacted(compacted)) } else { Ok(view) }
    }

    async fn move_on(&mut self, id: i64, next: i64) {
        consume_budget().await;
        self.watches.entry(id).and_modify(|watch| watch.next = Some(next));
    }

    async fn give_up(&mut self, ids: &[i64], revision: i64, setback: Setback) -> Result<()> {
        drop(self.caller.share().take_reply());
        for &id in ids {
            consume_budget().await;
            match &setback {
                Setback::Compacted(compacted) => self.end_compacted(id, *compacted).await?,
                Setback::NoMemory(reason) => self.cancel(id, revision, reason.clone()).await?,
                Setback::Failed(status) => return Err(status.clone()),
            }
        }
        Ok(())
    }
}

fn select_all(interest: &Interest, events: Vec<Event>) -> Vec<Event> {
    events.into_iter().filter_map(|event| interest.select(Cow::Owned(event))).collect()
}
