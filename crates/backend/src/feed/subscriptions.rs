//! Telling those who wait for keys that one has changed, at no cost for those who wait for others.
//!
//! A subscription fires once. Its holder then subscribes again, and reads what has happened from
//! the history. So a client that does not keep up costs the writer nothing.

use std::sync::Arc;

use machine::etcd::Span;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::intervals::Intervals;
use super::prefixes::Prefixes;

/// The subscriptions that have not fired.
pub(super) struct Subscriptions(Arc<Mutex<Index>>);

struct Index {
    waiting: Intervals<(Arc<Inbox>, i64)>,
    /// Those of all subscriptions that have not been dropped.
    prefixes: Prefixes,
    /// The newest revision that has been applied. It may not be published yet.
    revision: i64,
    last_number: u64,
}

/// Where one holder's subscriptions fire.
#[derive(Default)]
pub struct Inbox {
    fired: Mutex<Vec<Fired>>,
    has_fired: Notify,
}

/// The news that a subscription has fired. It comes before the change is published.
pub struct Fired {
    /// The id that its holder has given it.
    pub id: i64,
    /// No key of its span has changed after [`Subscription::since`] and before this revision.
    pub revision: i64,
    number: u64,
}

/// A wait for a change in a span. Dropping it ends the wait.
pub struct Subscription {
    /// It fires for changes after this revision.
    pub since: i64,
    index: Arc<Mutex<Index>>,
    span: Arc<Span>,
    number: u64,
}

impl Subscriptions {
    pub fn after(revision: i64) -> Self {
        let (waiting, prefixes) = Default::default();
        Self(Arc::new(Mutex::new(Index { waiting, prefixes, revision, last_number: 0 })))
    }

    pub fn add(&self, span: Arc<Span>, inbox: Arc<Inbox>, id: i64) -> Subscription {
        let mut index = self.0.lock();
        index.last_number += 1;
        let number = index.last_number;
        index.prefixes.add(&span);
        index.waiting.insert(span.clone(), number, (inbox, id));
        Subscription { since: index.revision, index: self.0.clone(), span, number }
    }

    /// Moves on to `revision`, which has changed `keys`. If those are not known, or if a revision
    /// has been left out, every subscription fires.
    pub fn advance(&self, revision: i64, keys: Option<&[Vec<u8>]>) {
        let mut index = self.0.lock();
        let next = index.revision + 1;
        if revision < next {
            return;
        }
        index.revision = revision;
        let mut fire = |number, (inbox, id): (Arc<Inbox>, i64)| {
            inbox.fired.lock().push(Fired { id, revision: next, number });
            inbox.has_fired.notify_one();
        };
        let Index { waiting, prefixes, .. } = &mut *index;
        let Some(keys) = keys.filter(|_| revision == next) else {
            return waiting.take(None, &mut fire);
        };
        for key in keys.iter().filter(|key| prefixes.may_contain(key)) {
            waiting.take(Some(key), &mut fire);
        }
    }
}

impl Inbox {
    /// All that have fired since the last call.
    pub fn take(&self) -> Vec<Fired> {
        std::mem::take(&mut self.fired.lock())
    }

    /// Completes once there is something to [`take`](Self::take).
    pub async fn wait(&self) {
        while self.fired.lock().is_empty() {
            self.has_fired.notified().await;
        }
    }
}

impl Subscription {
    /// Whether `fired` is about this subscription, and not about an earlier one with the same id.
    pub fn is(&self, fired: &Fired) -> bool {
        self.number == fired.number
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut index = self.index.lock();
        index.waiting.remove(&self.span, self.number);
        index.prefixes.remove(&self.span);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_fires_only_the_subscriptions_that_it_matches_and_each_once() {
        let (subscriptions, inbox) = (Subscriptions::after(1), Arc::<Inbox>::default());
        let add =
            |id, key: &str| subscriptions.add(Span::key(key.as_bytes()).into(), inbox.clone(), id);
        let fired = || Vec::from_iter(inbox.take().iter().map(|it| (it.id, it.revision)));
        let _kept = [add(1, "a"), add(2, "b")];
        drop(add(3, "a"));
        subscriptions.advance(2, Some(&[b"other".into()]));
        assert_eq!(fired(), []);
        subscriptions.advance(3, Some(&[b"a".into()]));
        subscriptions.advance(4, Some(&[b"a".into()]));
        assert_eq!(fired(), [(1, 3)]);
        subscriptions.advance(9, Some(&[]));
        assert_eq!(fired(), [(2, 5)]);
    }
}
