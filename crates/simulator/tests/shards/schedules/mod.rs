//! Scripts, each for one rule. A script must pass with all rules, and fail without its own.

mod commits;
mod reads;
mod recovery;
mod sessions;
mod splits;

use std::panic::{AssertUnwindSafe, catch_unwind};

use machine::shard::ShardId;
use replication::Rule;

use crate::clients::Clients;
use crate::member::MemberId;
use crate::plans::{Plan, Transfer};
use crate::world::World;
use crate::{audit, seeds};

/// An account in each of two shards.
const X: u8 = 2;
const Y: u8 = 7;

/// Runs `script` from a few seeds. Without `rule`, it must fail with these `words`.
fn check(rule: Rule, words: &str, script: fn(u64, Option<Rule>)) {
    seeds::each_as_is(3, move |seed| script(seed, None));
    let failure = catch_unwind(AssertUnwindSafe(|| audit::run(0, || script(0, Some(rule)))));
    let message = failure.expect_err("the script passes without its rule");
    let message = message.downcast_ref::<String>().map_or("", String::as_str);
    assert!(message.contains(words), "the script fails for another reason: {message}");
}

/// Three members and two shards, with `X` and `Y` written once.
struct Stage {
    world: World,
    clients: Clients,
    /// The shard of `X` and its leader, and the same for `Y`. A transfer's home is the latter.
    x: (ShardId, MemberId),
    y: (ShardId, MemberId),
    /// The member that leads neither.
    third: MemberId,
}

impl Stage {
    fn new(seed: u64, broken: Option<Rule>) -> Self {
        let (mut world, mut clients) = (World::sharded(seed, broken, 3, &[5]), Clients::default());
        assert!(clients.run(&mut world, 0, transfer()));
        world.come_to_rest();
        let (x, y) = (world.shard_of(X), world.shard_of(Y));
        Self { world, clients, x, y, third: 3 - x.1 - y.1 }
    }

    fn begin(&mut self, member: MemberId, plan: Plan) -> usize {
        self.clients.begin(&mut self.world, member, plan)
    }

    fn run(&mut self, member: MemberId, plan: Plan) -> bool {
        self.clients.run(&mut self.world, member, plan)
    }

    /// Holds back the calls of this `kind`, and the polls that would cancel them, until one is held.
    fn hold_call(&mut self, from: MemberId, to: MemberId, kind: &'static str) {
        self.world
            .network
            .hold(move |a, b, it| (a, b) == (from, to) && [kind, "Poll"].contains(&it));
        assert!(
            self.world.run_until(20, |world| world
                .network
                .held
                .iter()
                .any(|it| it.message.kind() == kind))
        );
    }

    /// Lets all go on, and checks what the clients were told.
    fn finish(mut self) {
        self.world.release();
        self.clients.drain(&mut self.world);
        self.world.come_to_rest();
        self.clients.check(&mut self.world, self.third);
        self.world.check_stores();
    }
}

fn transfer() -> Plan {
    Plan::Transfer(Transfer::of(&[X, Y], &[X, Y]))
}
