//! Sending watches their events. Memory is waited for while none is held, so streams cannot block
//! each other, and a watch whose events it cannot be found for is cancelled with the reason.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tonic::{Code, Status};

use super::events::{self, Extent, FRAGMENT_BYTES, Interest, Piece, Read};
use super::{Stream, denial};
use crate::Right;
use crate::error::Result;
use crate::history::{Place, Reader};
use crate::wire::{Event, WatchResponse};

const PAUSE_WHEN_BUSY: Duration = Duration::from_millis(100);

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
        let mut behind = BTreeMap::<i64, Vec<i64>>::new();
        for (&id, watch) in &self.watches {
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
        Ok(self.watches.values().any(|watch| watch.next.is_some_and(|next| next <= revision)))
    }

    /// For the watches `ids`, which all want revision `from` next.
    async fn deliver(&mut self, ids: &[i64], from: i64, revision: i64) -> Result<(), Setback> {
        let interests = || ids.iter().filter_map(|id| self.watches.get(id)).map(|it| &it.interest);
        let matters = |key: &[u8]| interests().any(|interest| interest.span.contains(key));
        if !self.store.recent.read().may_have_changed(from..=revision, matters) {
            self.check_kept(from)?;
            self.move_on(ids, revision + 1);
            return Ok(());
        }
        let interests: Arc<[_]> = interests().cloned().collect();
        let places = Place::start_of(from)..Place::start_of(revision + 1);
        let piece = self.read_piece(places, interests.clone(), FRAGMENT_BYTES).await?;
        let mut memory = self.caller.share().take_reply();
        if piece.next.number > 0 {
            drop((piece, memory));
            return self.deliver_large(ids, interests, from, revision).await;
        }
        self.move_on(ids, piece.next.revision);
        let Piece { events, bytes, .. } = piece;
        memory.set(bytes);
        let mut watches = ids.iter().zip(&*interests);
        let last = watches.next_back();
        for (&id, interest) in watches {
            let own = events.iter().filter_map(|event| interest.select(Cow::Borrowed(event)));
            self.send(id, revision, own.collect(), false).await?;
        }
        if let Some((&id, interest)) = last {
            let own = select_all(interest, events);
            drop(memory);
            self.send(id, revision, own, false).await?;
        }
        Ok(())
    }

    /// Sends the revision `large` to one watch after the other, so that each one's fragments stay
    /// together, as etcd's clients need them to.
    async fn deliver_large(
        &mut self,
        ids: &[i64],
        interests: Arc<[Arc<Interest>]>,
        large: i64,
        revision: i64,
    ) -> Result<(), Setback> {
        let measured = interests.clone();
        let measure = move |reader: Reader<'_>| events::measure(reader, large, &measured);
        let extents = self.read(large, measure).await?;
        self.move_on(ids, large + 1);
        for ((&id, interest), extent) in ids.iter().zip(&*interests).zip(extents) {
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
        Extent { mut places, bytes }: Extent,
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
        while !places.is_empty() && self.watches.contains_key(&id) {
            let piece = self.read_piece(places.clone(), [interest.clone()].into(), most).await?;
            places.start = piece.next;
            self.send(id, revision, select_all(interest, piece.events), !places.is_empty()).await?;
        }
        Ok(())
    }

    /// The call's room for a reply covers the piece.
    async fn read_piece(
        &self,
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
            match self.read(start.revision, read).await? {
                Read::Piece(piece) => return Ok(piece),
                // Asking for some more keeps a revision of many events from waiting once for each.
                Read::NeedsRoom(bytes) => {
                    self.caller.share().wait_for_reply(bytes + bytes / 2).await?
                }
            }
        }
    }

    /// Reads the log from revision `from` on, in the newest view. None is held while the client is
    /// waited for.
    async fn read<T: Send + 'static>(
        &self,
        from: i64,
        work: impl FnOnce(Reader<'_>) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T, Setback> {
        loop {
            let view = self.store.current();
            if from < view.state.discarded {
                return Err(Setback::Compacted(view.state.compacted));
            }
            match self.store.read(self.caller.share().party(), &view, work.clone()).await {
                // The engine has no room for a scan, until one of those under way has ended.
                Err(status) if status.code() == Code::ResourceExhausted => drop(view),
                output => return Ok(output?),
            }
            sleep(PAUSE_WHEN_BUSY).await;
        }
    }

    fn check_kept(&self, from: i64) -> Result<(), Setback> {
        let state = self.store.current().state;
        if from < state.discarded { Err(Setback::Compacted(state.compacted)) } else { Ok(()) }
    }

    fn move_on(&mut self, ids: &[i64], next: i64) {
        for id in ids {
            self.watches.entry(*id).and_modify(|watch| watch.next = Some(next));
        }
    }

    async fn send(
        &mut self,
        id: i64,
        revision: i64,
        events: Vec<Event>,
        fragment: bool,
    ) -> Result<(), Setback> {
        let Some(watch) = self.watches.get_mut(&id).filter(|_| !events.is_empty()) else {
            return Ok(());
        };
        watch.is_idle = false;
        let sent = if self.caller.may(Right::Read, Some(&watch.interest.span)) {
            self.replies.send(WatchResponse { events, fragment, ..self.reply(id, revision) }).await
        } else {
            self.cancel(id, revision, denial()).await
        };
        sent.map_err(Setback::Failed)
    }

    async fn give_up(&mut self, ids: &[i64], revision: i64, setback: Setback) -> Result<()> {
        drop(self.caller.share().take_reply());
        for &id in ids {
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
