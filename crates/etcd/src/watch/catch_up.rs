//! Finding the watches of a stream that are behind, and which of them can share a read of the log.

use std::collections::BTreeMap;

use backend::Fired;
use tokio::task::coop::consume_budget;

use super::delivery::ReadFailure;
use super::stream::{Stream, Watch};
use crate::error::Result;

/// Watches share a read of the log if they are behind by less than this many revisions, or by about
/// the same multiple of it.
const NEAR: i64 = 1024;

impl Stream {
    /// Moves each watch on by at most one read of the log. Says whether any is still behind `revision`.
    pub(super) async fn advance(&mut self, revision: i64) -> Result<bool> {
        for fired in self.inbox.take() {
            // Here and below, a stream with very many watches lets other calls run in between.
            consume_budget().await;
            self.subscribe_again(&fired);
        }
        let mut behind = BTreeMap::<Option<u32>, Vec<(i64, i64)>>::new();
        for id in &self.due {
            consume_budget().await;
            if let Some(next) = self.next_of(*id).filter(|&next| next <= revision) {
                behind
                    .entry(((revision - next) / NEAR).checked_ilog2())
                    .or_default()
                    .push((*id, next));
            }
        }
        // The newest go first, so that one which is far behind holds none up for long.
        for watches in behind.into_values() {
            let from = watches.iter().map(|(_, next)| *next).min().unwrap_or(revision);
            if let Err(failure) = self.deliver(&watches, from, revision).await {
                // A watch that is further on may not need what has failed.
                let failed = match failure {
                    ReadFailure::Failed(status) => return Err(status),
                    ReadFailure::Compacted(_) => self.call.store.feed.current().state.discarded - 1,
                    ReadFailure::NoMemory(_) => from,
                };
                let has_failed = |id: &i64| self.next_of(*id).is_some_and(|next| next <= failed);
                let ids = Vec::from_iter(watches.iter().map(|(id, _)| *id).filter(has_failed));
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
}
