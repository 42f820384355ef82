//! What a replica makes of the jobs that have ended.

use super::wiring::{Leading, Replica};
use crate::context::Context;
use crate::{log, store};

impl Replica {
    pub fn on_log(&mut self, done: log::Done, cx: &mut Context) {
        let node = &mut self.node;
        match done {
            log::Done::Written(written) => self.persister.on_written(written, node, cx),
            log::Done::Fetched(entries) => self.persister.on_fetched(entries.ok(), node),
            log::Done::Trimmed(index) => node.raw.mut_store().trim(index),
            _ => {}
        }
    }

    pub fn on_birth(&mut self, fault: Option<machine::Error>) {
        self.applier.on_birth(fault);
    }

    pub fn on_store(&mut self, done: store::Done, cx: &mut Context) {
        self.follow_role(cx);
        let node = &mut self.node;
        match (done, &mut self.leading, &mut self.taking) {
            (store::Done::Applied { outcomes, fault, bequest }, ..) => {
                match bequest {
                    Some(_) => self.applier.await_birth(),
                    None => self.applier.on_applied(fault),
                }
                self.proposals.on_applied(outcomes, node, cx);
            }
            (store::Done::Synced(synced), ..) => self.applier.on_synced(synced.is_ok(), node, cx),
            (store::Done::Exported(to, catalog), Some(Leading { giving, .. }), _) => {
                giving.on_exported(to, catalog, node, cx);
            }
            (store::Done::Read(to, place, bytes), Some(Leading { giving, .. }), _) => {
                giving.on_read(to, place, bytes.ok(), node, cx);
            }
            (store::Done::Imported(wanted), _, Some(taking)) => {
                taking.on_imported(wanted, node, cx)
            }
            (store::Done::Switched(switched), _, Some(taking)) => {
                self.failure = taking.on_switched(switched).err().map(|cause| cause.to_string());
                if taking.has_ended() {
                    self.has_store = true;
                    self.applier.on_switched();
                    self.proposals.give_up_sent(cx);
                }
            }
            _ => {}
        }
    }
}
