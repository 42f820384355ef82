//! Keeps a member's backend in step with its store, from the thread that applies the log.
//!
//! It runs before any command or read barrier is answered. So whoever has an answer finds its
//! cause in the feed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use machine::Machine;
use replication::{Fate, Outcome};
use shards::Handle;
use tokio::sync::watch;

use super::store::Replicated;
use crate::feed::{Feed, Unpublished};
use crate::group::Group;
use crate::interface::EtcdOptions;

pub(super) struct Follower {
    etcd: EtcdOptions,
    /// It is set once the settings that this process was given are in the store.
    pub has_stored: Arc<AtomicBool>,
    backend: watch::Sender<Option<Arc<Replicated>>>,
    unpublished: Unpublished,
    has_warned: bool,
}

impl Follower {
    pub fn new(etcd: EtcdOptions, backend: watch::Sender<Option<Arc<Replicated>>>) -> Self {
        Self {
            etcd,
            has_stored: Arc::default(),
            backend,
            unpublished: Unpublished::default(),
            has_warned: false,
        }
    }

    /// See [`cluster::Observer`].
    pub fn follow(&mut self, group: &Handle, machine: Option<&Arc<Machine>>, done: &mut [Outcome]) {
        // Once this process has stored its own option, the cluster decides. Otherwise a leader might
        // not do the chores of an API that other members serve.
        self.etcd.given.is_served.take_if(|_| self.has_stored.load(Relaxed));
        let backend = self.backend.borrow().clone();
        let followed = match (backend, machine) {
            (Some(backend), Some(machine)) if Arc::ptr_eq(&backend.machine, machine) => {
                match (self.etcd.is_served(machine), &backend.feed) {
                    (Ok(true), Some(feed)) => self.publish(feed, machine, done),
                    (Ok(false), None) => Ok(()),
                    // Another member has turned etcd's API on or off.
                    _ => self.open(group, machine),
                }
            }
            (_, Some(machine)) => self.open(group, machine),
            (_, None) => return self.replace(None),
        };
        let has_warned = std::mem::replace(&mut self.has_warned, followed.is_err());
        if let Err(cause) = followed {
            self.replace(None);
            if !has_warned {
                tracing::warn!(%cause, "cannot read etcd's history, and will keep trying");
            }
        }
    }

    fn open(&mut self, group: &Handle, machine: &Arc<Machine>) -> machine::Result<()> {
        let open_feed = || self.etcd.open_feed(machine.db(), machine.history()?);
        let feed = self.etcd.is_served(machine)?.then(open_feed).transpose()?;
        let group = Group(group.tied_to(machine));
        self.replace(Some(Replicated { machine: machine.clone(), group, feed }));
        Ok(())
    }

    fn replace(&mut self, backend: Option<Replicated>) {
        self.unpublished = Unpublished::default();
        let old = self.backend.send_replace(backend.map(Arc::new));
        old.iter().flat_map(|old| &old.feed).for_each(|feed| feed.end());
    }

    fn publish(
        &mut self,
        feed: &Feed,
        machine: &Machine,
        outcomes: &mut [Outcome],
    ) -> machine::Result<()> {
        for outcome in outcomes {
            match &mut outcome.fate {
                Fate::Answered(Ok(applied)) => {
                    if let machine::Outcome::Etcd(outcome) = &mut applied.outcome {
                        feed.note(&mut self.unpublished, outcome, None);
                    }
                }
                Fate::Answered(Err(_)) | Fate::Skipped => {}
                // A fault may have come between this command's commit and its outcome.
                Fate::Past => {
                    self.unpublished = Unpublished::default();
                    return feed.publish_anew(machine.history()?);
                }
            }
        }
        let history = machine.history()?;
        // After an accepted loss the revision jumps, with no command.
        if self.unpublished.has_writes() || history.state != feed.current().state {
            feed.publish(history, &mut self.unpublished);
        } else {
            feed.refresh(history);
        }
        Ok(())
    }
}
