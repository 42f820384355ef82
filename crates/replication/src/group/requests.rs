//! What a member's clients and its owner ask of a group. Each request is answered once, in an
//! [`Output::Answer`](crate::Output::Answer). One that needs peers fails after the settings'
//! patience.

use machine::command::Command;

use super::life::Group;
use crate::answer::{Answer, Error, Refusal, RequestId};
use crate::context::Context;
use crate::keys::Keys;
use crate::recovery::{Coordinator, Recovery};
use crate::replica::Replica;
use crate::settings::Settings;
use crate::state::{Change, RemoveSlot, Slot};
use crate::store::Job;
use crate::ticket::{Guard, Locked, Tenure};

impl Group {
    /// Has `command` committed and applied, at most once. Any member takes this.
    pub fn propose(&mut self, command: &Command) -> RequestId {
        self.ask_replica(|replica, request, cx| replica.propose(request, command, None, cx))
    }

    /// Does the same for the commit or the prepare of a transaction.
    ///
    /// The transaction must have begun on this member's store during
    /// [`tenure`](crate::Status::tenure). It must have locked all that it has read and written,
    /// and `guard` must keep those locks.
    pub fn commit(&mut self, command: &Command, tenure: Tenure, guard: Guard) -> RequestId {
        let transaction = Some((tenure, guard));
        self.ask_replica(|replica, request, cx| replica.propose(request, command, transaction, cx))
    }

    /// Takes back an [`Output::Lock`](crate::Output::Lock).
    pub fn admit(&mut self, locked: Locked) {
        if let Some(replica) = &mut self.replica {
            replica.admit(locked, &mut self.cx);
        }
    }

    /// A read barrier. It is answered once this member's store has every command that any member
    /// had answered before this call.
    pub fn read(&mut self) -> RequestId {
        self.ask_replica(|replica, request, cx| {
            replica.read(request, cx);
            Ok(())
        })
    }

    /// Makes this member a cluster of one, with its store or with an empty one. Its peers will
    /// reach it at `address`, and all their budgets must hold commands of `most_operations`.
    pub fn found(&mut self, address: &str, most_operations: usize) -> RequestId {
        let request = self.next_request();
        if let Err(error) = self.begin_founding(request, address.into(), most_operations) {
            self.cx.answer(request, Err(error));
        }
        request
    }

    /// Adds a slot at `address`, unless there is one. The process there gets its vote once it has
    /// caught up. Like [`remove`](Self::remove), this should follow a read barrier.
    pub fn add(&mut self, address: &str) -> RequestId {
        self.add_in_place_of(address, None)
    }

    /// Does the same, for a slot whose process is to be swapped for the voter of the slot with the
    /// number that it `replaces`.
    pub fn add_in_place_of(&mut self, address: &str, replaces: Option<u64>) -> RequestId {
        self.ask_replica(|replica, request, cx| {
            let number = replica.state().membership.last_number + 1;
            let slot = Slot { number, address: address.into(), replaces, ..Slot::default() };
            replica.ask(request, Change::AddSlot(slot), cx);
            Ok(())
        })
    }

    /// Removes the slot at `address`. The request is sent again until it is answered, so after an
    /// error an earlier copy may still take effect.
    pub fn remove(&mut self, address: &str) -> RequestId {
        self.remove_leaving(address, 0)
    }

    /// Does the same, unless fewer than `least_voters` would be left by the time that it is committed.
    pub fn remove_leaving(&mut self, address: &str, least_voters: u64) -> RequestId {
        self.ask_replica(|replica, request, cx| {
            let missing = || Error::Declined("no member has this address".into());
            let slot = replica.state().membership.slot_at(address).ok_or_else(missing)?.number;
            replica.ask(request, Change::RemoveSlot(RemoveSlot { slot, least_voters }), cx);
            Ok(())
        })
    }

    /// Begins a new generation, if the group has stopped. Each of its three steps has its own
    /// patience. It is answered once the new generation has committed.
    pub fn recover(&mut self, recovery: Recovery) -> RequestId {
        let request = self.next_request();
        if self.departure.is_some() {
            self.cx.answer(request, Err(Refusal::Interrupted.into()));
        } else if self.coordinator.is_some() {
            let reason = "this member is running a recovery already";
            self.cx.answer(request, Err(Error::Declined(reason.into())));
        } else {
            self.coordinator = Some(Coordinator::new(request, recovery, &mut self.cx));
        }
        request
    }

    /// Gives `keys` to the store and the logs of a member that is ready. It is answered once no file
    /// needs any but the current one, and only after that may a later call leave the other out.
    ///
    /// After an error, they may have the new keys or the old.
    pub fn set_keys(&mut self, keys: Keys) -> RequestId {
        let request = self.next_request();
        if let Err(error) = self.begin_rekeying(request, keys) {
            self.cx.answer(request, Err(error));
        }
        request
    }

    /// Has this leader put no command into its log, until the pause with this `number` ends or has
    /// lasted for two seconds.
    pub fn pause(&mut self, number: u64) -> RequestId {
        self.ask_replica(|replica, request, cx| {
            replica.sequencer().ok_or(Error::Deposed)?.pause(number, cx);
            cx.answer(request, Ok(Answer::Done));
            Ok(())
        })
    }

    /// Ends a pause, if it has not ended.
    pub fn resume(&mut self, number: u64) {
        if let Some(sequencer) = self.replica.as_mut().and_then(Replica::sequencer) {
            sequencer.resume(number, &self.cx);
        }
    }

    /// Ends a pause, and exports the store without any command that has come since its start. It fails
    /// as [`Deposed`](Error::Deposed) if the pause, or the term in which it began, has ended, or
    /// if the store is being split.
    pub fn export(&mut self, number: u64) -> RequestId {
        self.ask_replica(|replica, request, cx| {
            let has_lasted = replica.sequencer().is_some_and(|it| it.resume(number, cx));
            // The store does its jobs in order, so this comes before any later entry.
            has_lasted.then(|| cx.store_job(Job::BackUp(request))).ok_or(Error::Deposed)
        })
    }

    /// If this member leads, it hands that to the voter at `address`, provided that is up to date.
    pub fn hand_to(&mut self, address: &str) {
        self.replica.iter_mut().for_each(|replica| replica.hand_to(address, &self.cx));
    }

    /// Takes its part of the `member`'s sizes, which `count` groups share.
    pub(crate) fn share(&mut self, member: &Settings, count: usize) {
        self.cx.settings = member.shared_by(count);
    }

    /// Hands the lead over, and from now on does not seek it. It is for a process that is to end.
    pub fn retire(&mut self) {
        self.is_leaving = true;
        self.replica.iter_mut().for_each(|replica| replica.retire(&self.cx));
    }

    fn ask_replica(
        &mut self,
        ask: impl FnOnce(&mut Replica, RequestId, &mut Context) -> Result<(), Error>,
    ) -> RequestId {
        let request = self.next_request();
        let replica = self.replica.as_mut().ok_or(Error::NoReplica);
        if let Err(error) = replica.and_then(|replica| ask(replica, request, &mut self.cx)) {
            self.cx.answer(request, Err(error));
        }
        request
    }

    pub(super) fn next_request(&mut self) -> RequestId {
        self.last_request += 1;
        RequestId(self.last_request)
    }
}
