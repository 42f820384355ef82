//! The clients of a run, and the check of all that they have been told.

use std::collections::BTreeMap;
use std::ops::Range;

use machine::Principal;
use parking_lot::Mutex;
use rpc::Party;
use sealstone_proto::v1::Reason;
use shards::{Call, Shards};
use simulator::{Lists, Observed, check_strict_history};

use crate::data::{self, ACCOUNTS, Account, MIRRORS};
use crate::member::MemberId;
use crate::plans::{self, Plan, Record};
use crate::world::{Pending, World};

#[derive(Default)]
pub struct Clients {
    /// Each is at the place of its id.
    all: Vec<Client>,
    /// The heartbeats that some have been given.
    heartbeats: Vec<String>,
}

struct Client {
    plan: Plan,
    record: Record,
    /// This never ends while the outcome is unknown.
    time: Range<u64>,
    task: Option<Pending<Result<String, shards::Error>>>,
}

pub fn owners_call(shards: &Shards) -> Call {
    shards.call(Principal::Owner, Party::Owner)
}

impl Clients {
    pub fn busy(&self) -> usize {
        self.all.iter().filter(|client| client.task.is_some()).count()
    }

    /// How many have committed a write to several accounts.
    pub fn transfers(&self) -> usize {
        let is_transfer = |it: &Observed| it.committed == Some(true) && it.writes.len() > 1;
        self.all.iter().filter(|client| is_transfer(&client.record.lock())).count()
    }

    pub fn begin_any(&mut self, world: &mut World) {
        let member = world.rng.usize(..world.members.len());
        let plan = Plan::random(&mut world.rng, self.all.len() as u32);
        // A server answers no call before its member is ready.
        if world.members[member].status(0).is_some_and(|first| first.is_ready) {
            self.begin(world, member, plan);
        }
    }

    /// Has a client come to `member`, with some earlier heartbeat. Returns its id.
    pub fn begin(&mut self, world: &mut World, member: MemberId, plan: Plan) -> usize {
        let id = self.all.len();
        world.trace(format_args!("client {id} on {member}: {plan:?}"));
        let observed = Observed { id: id as u32, committed: Some(false), ..Observed::default() };
        let record = Record::new(Mutex::new(observed));
        let expected = world.rng.choice(&self.heartbeats).filter(|_| world.rng.bool()).cloned();
        let (own_plan, own_record) = (plan.clone(), record.clone());
        let task = world.spawn(member, |shards| async move {
            let call = owners_call(&shards);
            if let Some(token) = expected {
                call.expect(&token).await?;
            }
            own_plan.run(&call, &own_record).await?;
            Ok(call.heartbeat()?.token)
        });
        self.all.push(Client { plan, record, time: world.now..u64::MAX, task: Some(task) });
        id
    }

    /// Takes note of those that have ended.
    pub fn advance(&mut self, world: &World) {
        for (id, client) in self.all.iter_mut().enumerate() {
            let Some(task) = client.task.take_if(|task| task.is_over(world)) else { continue };
            let (output, observed) = (task.output(), client.record.lock());
            world.trace(format_args!(
                "client {id} ends: {:?}, {observed:?}",
                output.as_ref().map(|it| it.as_ref().err())
            ));
            client.time.end = if observed.committed.is_some() { world.now } else { u64::MAX };
            match output {
                Some(Ok(heartbeat)) => self.heartbeats.push(heartbeat),
                Some(Err(error)) => {
                    use Reason::{Forked, HeartbeatTooOld, Restored, RolledBack, Unspecified};
                    crate::audit::text(&format!("{error:?}"));
                    let is_alarm = matches!(
                        error.reason(),
                        RolledBack | Forked | Restored | HeartbeatTooOld | Unspecified
                    );
                    assert!(!is_alarm, "client {id} has had a false alarm: {error:?}");
                }
                None => {}
            }
        }
    }

    /// Runs until the client `id` has ended, and says whether it is known to have committed.
    pub fn wait(&mut self, world: &mut World, id: usize) -> bool {
        if let Some(task) = &self.all[id].task {
            let has_ended = world.run_until(1000, |world| task.is_over(world));
            assert!(has_ended, "client {id} has had no answer{}", world.describe());
        }
        self.advance(world);
        // Whatever begins next is then later in time.
        world.run_to(world.now + 1);
        self.all[id].record.lock().committed == Some(true)
    }

    pub fn run(&mut self, world: &mut World, member: MemberId, plan: Plan) -> bool {
        let id = self.begin(world, member, plan);
        self.wait(world, id)
    }

    pub fn drain(&mut self, world: &mut World) {
        (0..self.all.len()).for_each(|id| _ = self.wait(world, id));
    }

    /// Does what clients do after an accepted loss.
    pub fn forget_heartbeats(&mut self) -> &mut Self {
        self.heartbeats.clear();
        self
    }

    pub fn newest_heartbeats(&self) -> Vec<String> {
        self.heartbeats.iter().rev().take(4).cloned().collect()
    }

    /// Checks the history against what `member` reads now. No write may be under way.
    pub fn check(&self, world: &mut World, member: MemberId) {
        let heartbeats = self.newest_heartbeats();
        let entries = world.call(member, |shards| async move {
            let call = owners_call(&shards);
            for token in heartbeats {
                call.expect(&token).await?;
            }
            call.cover_all().await?;
            plans::entries(&call, &(0..ACCOUNTS), false, None).await
        });
        let stored: BTreeMap<_, _> =
            entries.unwrap().into_iter().map(|it| (it.key, it.value)).collect();
        let account = |number| Account::decode(stored.get(&data::key(number)));
        let last: Lists = (0..ACCOUNTS).map(|number| (number, account(number).list)).collect();
        let history = Vec::from_iter(self.all.iter().map(|client| client.record.lock().clone()));
        let times = (0..).zip(self.all.iter().map(|client| client.time.clone())).collect();
        assert_eq!(
            check_strict_history(&history, &last, &times),
            [],
            "the history is not strictly serializable"
        );
        assert_eq!((0..ACCOUNTS).map(|number| account(number).balance).sum::<i32>(), 0);

        let mirrors = MIRRORS.map(|account| stored.get(&data::mirror(account)));
        assert!(mirrors.iter().all(|it| *it == mirrors[0]), "the mirrors differ");
        for (batch, _) in
            history.iter().zip(&self.all).filter(|(_, client)| matches!(client.plan, Plan::Batch))
        {
            let [one, other] = data::receipts(batch.id).map(|key| stored.contains_key(&key));
            assert!(
                one == other && batch.committed.is_none_or(|it| it == one),
                "batch {} is not as its client was told",
                batch.id
            );
        }
    }
}
