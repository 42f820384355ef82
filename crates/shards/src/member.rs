//! One member's part in all shards: its parts wired together.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use authcrypto::CryptoError;
use machine::Principal;
use machine::shard::{Admission, Place, ShardId};
use replication::{FIRST_GROUP, Recovery, Rule};
use rpc::Party;
use sealstone_proto::v1::SetPolicyRequest;

use crate::context::{Context, Runtime, Settings};
use crate::driver::{Event, Handles, State};
use crate::error::{Error, Result};
use crate::peers::{Body, Content, Identity, Message, Overview, Packet};
use crate::router::{Call, Router};
use crate::upkeep;

/// One member's way to the whole cluster. Clones are the same.
#[derive(Clone)]
pub struct Shards {
    router: Arc<Router>,
    is_leaving: Arc<AtomicBool>,
}

#[allow(clippy::missing_errors_doc, reason = "the owner's calls fail as the shards do")]
impl Shards {
    /// A member on the groups of `handles`. It does nothing until it is [started](Self::start).
    pub fn new(
        handles: Handles,
        runtime: Arc<dyn Runtime>,
        settings: Settings,
    ) -> Result<Self, CryptoError> {
        let process = u64::from_le_bytes(authcrypto::random_bytes()?).max(1);
        let identity = Identity { process, ..Identity::default() }.into();
        let (clock, directory, neighbours, calls, transactions) = Default::default();
        let cx = Context {
            handles,
            runtime,
            settings,
            clock,
            identity,
            directory,
            neighbours,
            calls,
            transactions,
        };
        Ok(Self { router: Arc::new(Router::new(cx.into())), is_leaving: Arc::default() })
    }

    /// Spawns the member's own tasks. They end when it [stops](Self::stop).
    pub fn start(&self) {
        let (cx, router) = (self.cx(), || self.router.clone());
        cx.spawn(upkeep::Gossip::new(cx.clone(), self.is_leaving.clone()).run());
        cx.spawn(upkeep::sweep(router()));
        cx.spawn(upkeep::arrange(router()));
        cx.spawn(upkeep::split_when_large(router()));
    }

    /// Lets one tick pass. Ticks that come at the wrong times can make calls fail, but no more.
    pub fn tick(&self) {
        let cx = self.cx();
        cx.clock.tick();
        cx.neighbours.forget_silent(cx.clock.now());
        cx.calls
            .tick(&cx.neighbours, cx.clock.now())
            .into_iter()
            .for_each(|poll| cx.runtime.send(poll.into()));
        self.router.participant.tick();
    }

    /// From now on the member seeks the lead of no group, and is given none.
    pub fn retire(&self) {
        self.is_leaving.store(true, Relaxed);
        self.cx().handles.send(Event::Retire);
    }

    /// Ends the member's tasks and sessions, and fails its calls.
    pub fn stop(&self) {
        self.cx().clock.stop();
        self.cx().calls.stop();
        self.router.participant.stop();
    }

    /// Takes a message from a peer that the transport has authenticated.
    pub fn receive(&self, message: Message) {
        match message.content {
            Some(Content::Envelope(envelope)) => self.cx().handles.send(Event::Message(envelope)),
            Some(Content::Packet(packet)) => self.take_packet(packet),
            None => {}
        }
    }

    /// The member's groups.
    pub fn groups(&self) -> &Handles {
        &self.cx().handles
    }

    /// A call that has the rights of `principal`, and uses the share of `party`.
    pub fn call(&self, principal: Principal, party: Party) -> Call {
        self.router.call(principal, party)
    }

    /// Has a shard start at `place`, unless one does.
    pub async fn split(&self, place: &Place) -> Result<()> {
        upkeep::split(&self.router.own_call(), place).await
    }

    /// Sets on how many members each shard is kept, and the size at which one splits.
    pub async fn configure(&self, copies: Option<u32>, split_bytes: Option<u64>) -> Result<()> {
        let call = self.router.own_call();
        upkeep::change_map(&call, |map| {
            map.copies = copies.unwrap_or(map.copies);
            map.split_bytes = split_bytes.unwrap_or(map.split_bytes);
        })
        .await
    }

    /// Those two settings, as far as this member knows.
    pub fn configuration(&self) -> (u32, u64) {
        self.cx().configuration()
    }

    /// Has `edit` look at the newest terms of admission, or change them. It is given the id of the first
    /// group's generation, and may be called again. A change is committed only if nothing else has
    /// changed since.
    pub async fn change_admission<T>(
        &self,
        edit: impl Fn(u64, &mut Admission) -> Result<T>,
    ) -> Result<T> {
        upkeep::try_change_map(&self.router.own_call(), |map| {
            edit(self.generation().ok_or(Error::Elsewhere)?, &mut map.admission)
        })
        .await
    }

    /// Whether `request` has made the current terms of admission, as far as this member knows.
    pub fn admits_by(&self, request: &SetPolicyRequest) -> bool {
        let terms = self.cx().map().zip(self.generation());
        terms.is_some_and(|(map, generation)| map.admission.is_from(request, generation))
    }

    fn generation(&self) -> Option<u64> {
        Some(self.groups().first().local()?.prefix.point().generation.id)
    }

    /// The peer addresses of the slots that have fallen silent.
    pub fn absentees(&self) -> Vec<String> {
        let cx = self.cx();
        let slots = cx.handles.first().inspect(|it| Some(it.replica.clone()?.membership.slots));
        let addresses = slots.into_iter().flatten().map(|slot| slot.address);
        addresses.filter(|it| !cx.is_own(it) && cx.neighbours.process_at(it).is_none()).collect()
    }

    /// Recovers each group that has stopped. Returns the number of their new generations, and whether
    /// a loss has had to be accepted.
    pub async fn recover(&self, recovery: Recovery) -> Result<(u64, bool)> {
        upkeep::recover(&self.router.own_call(), recovery).await
    }

    /// The shards other than the first group that this member knows of, in the order of their keys.
    pub fn overview(&self) -> Vec<Overview> {
        let cx = self.cx();
        let first = cx.handles.first().local().and_then(|store| store.machine.shard().ok());
        let hints = cx.directory.hints();
        let listed =
            first.iter().flat_map(|first| &first.map.shards).map(|it| (it.id, it.start.clone()));
        // The directory may be a moment behind this member's own stores.
        let stores =
            cx.handles.all().into_iter().filter_map(|group| group.local()?.machine.shard().ok());
        let ranges =
            stores.map(|it| (*it.range).clone()).chain(hints.iter().map(|hint| hint.range.clone()));
        let linked = ranges.filter_map(|range| range.next.zip(range.end));
        let heard = hints.iter().map(|hint| (hint.id, hint.range.start.clone()));
        let mut starts: BTreeMap<ShardId, Place> = listed.chain(linked).chain(heard).collect();
        starts.retain(|id, _| {
            *id != FIRST_GROUP && first.as_ref().is_none_or(|it| !it.map.retired.contains(id))
        });
        let overview = |(id, start)| Overview {
            id,
            start,
            membership: cx.directory.hint(id).map(|it| it.membership),
        };
        let mut shards: Vec<_> = starts.into_iter().map(overview).collect();
        shards.sort_by(|a, b| a.start.cmp(&b.start));
        shards
    }

    /// Whether the member is ready in each group in which it has a slot, so that another may be
    /// restarted. It cannot tell that while a shard has not been heard from.
    pub fn is_ready(&self) -> bool {
        let cx = self.cx();
        let is_sound = |id| cx.handles.get(id).is_some_and(|group| group.inspect(State::is_sound));
        let is_ready_in = |shard: &Overview| {
            let has_slot =
                |it: &replication::Membership| it.slots.iter().any(|slot| cx.is_own(&slot.address));
            is_sound(shard.id) || shard.membership.as_ref().is_some_and(|it| !has_slot(it))
        };
        is_sound(FIRST_GROUP) && self.overview().iter().all(is_ready_in)
    }

    fn cx(&self) -> &Arc<Context> {
        &self.router.cx
    }

    fn take_packet(&self, mut packet: Packet) {
        let cx = self.cx();
        let (own, now) = (cx.identity.read().clone(), cx.clock.now());
        let Some(body) = packet.body.take().filter(|_| packet.cluster == own.cluster) else {
            return;
        };
        let send = |packet: Packet| cx.runtime.send(packet.into());
        if let Body::Notice(notice) = body {
            return upkeep::learn_from(cx, packet.from, &packet.sender, notice);
        }
        if packet.to != own.process {
            return;
        }
        cx.neighbours.hear(packet.from, &packet.sender, now);
        match body {
            Body::Call(request) if cx.calls.admit(&packet, now) || !cx.has(Rule::CallsOnce) => {
                let router = self.router.clone();
                cx.spawn(async move {
                    let answer = router.participant.serve(*request).await;
                    router
                        .cx
                        .calls
                        .end(&packet, answer, |answer| router.cx.runtime.send(answer.into()));
                });
            }
            Body::Poll(()) => cx.calls.on_poll(&packet, now).into_iter().for_each(send),
            Body::Reply(reply) => cx.calls.on_reply(&packet, Ok(*reply)),
            Body::Failure(failure) => cx.calls.on_reply(&packet, Err(failure.into())),
            Body::Call(_) | Body::Notice(_) => {}
        }
    }
}
