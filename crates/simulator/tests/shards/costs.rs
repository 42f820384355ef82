//! The messages and the syncs of a transaction, in clusters of three sizes.

use std::collections::BTreeMap;

use machine::shard::Place;

use crate::clients::Clients;
use crate::plans::{Plan, Transfer};
use crate::world::World;
use crate::{audit, data};

const MEMBERS: usize = 12;

/// Messages and syncs, on all machines.
type Cost = (u64, u64);

#[test]
fn a_transaction_costs_the_same_at_3_and_16_and_64_shards() {
    audit::run(0, || {
        let mut world = World::new(0, None, MEMBERS);
        for member in &mut world.members {
            // A log that moves on to a new file syncs once more.
            (member.settings.segment_bytes, member.settings.batch_bytes) = (1 << 20, 1 << 20);
            member.settings.cache_bytes = 16 << 20;
        }
        world.init(MEMBERS);
        (1..3).for_each(|account| world.split(data::place(account)));
        let (mut shards, mut clients) = (3u8, Clients::default());
        let costs = [3, 16, 64].map(|count| {
            while shards < count {
                // These keys follow all accounts.
                let split = world.begin_split(0, Place::new("other", &[shards.reverse_bits()]));
                match world.wait(&split).unwrap() {
                    Ok(()) => shards += 1,
                    // Its members are full, until others have taken some of their shards.
                    Err(_) => world.come_to_rest(),
                }
            }
            world.come_to_rest();
            assert_eq!(world.chain().unwrap().len(), usize::from(count) + 1);
            measure(&mut world, &mut clients)
        });
        println!("{costs:#?}");
        assert!(costs.iter().all(|it| *it == costs[0]));
        // A transaction in one shard pays nothing for two-phase commit.
        assert_eq!(costs[0]["transaction in one shard"], costs[0]["swap"]);
        assert_eq!(costs[0]["transaction in two shards"].1, 3 * costs[0]["swap"].1);
    });
}

/// The clocks stand still meanwhile, so nothing else is sent. The coordinator holds neither shard.
fn measure(world: &mut World, clients: &mut Clients) -> BTreeMap<&'static str, Cost> {
    world.run(30);
    let holders = [0, 1].map(|account| world.holders(world.shard_of(account))).concat();
    let coordinator = (0..MEMBERS).find(|member| !holders.contains(member)).unwrap();
    let stop_clocks = |world: &mut World, is_stopped| {
        (0..MEMBERS).for_each(|member| world.process(member).is_clock_stopped = is_stopped);
        world.run(3);
    };
    stop_clocks(world, true);
    let plans = [
        ("get", Plan::Get(vec![0])),
        ("get in two shards", Plan::Get(vec![0, 1])),
        ("swap", Plan::Swap(0)),
        ("transaction in one shard", Plan::Transfer(Transfer::of(&[0], &[0]))),
        ("transaction in two shards", Plan::Transfer(Transfer::of(&[0, 1], &[0, 1]))),
    ];
    let total =
        |world: &World| (world.sent, world.members.iter().map(|it| it.disk.syncs()).sum::<u64>());
    let costs = plans.map(|(name, plan)| {
        // Chance may have a leader repeat a message for a follower that is slow.
        let costs = (0..9).map(|_| {
            let before = total(world);
            assert!(clients.run(world, coordinator, plan.clone()));
            world.run(2);
            let after = total(world);
            (after.0 - before.0, after.1 - before.1)
        });
        let mut costs = Vec::from_iter(costs);
        costs.sort_unstable();
        (name, costs[costs.len() / 2])
    });
    stop_clocks(world, false);
    costs.into()
}
