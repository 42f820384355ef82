use std::pin::pin;

use futures_util::FutureExt;

use super::Party::{Client, Owner};
use super::*;

fn take_all(pool: &Pool, party: Party) -> Vec<Charge> {
    std::iter::from_fn(|| pool.take(party, 1).ok()).collect()
}

#[test]
fn greedy_parties_leave_room_for_others_and_the_owner() {
    let pool = Pool::new(Quota::new("things", 4000, 1000).with_owner(50));
    let greedy: Vec<_> = (0..10).map(|id| take_all(&pool, Client(id))).collect();
    assert_eq!([greedy[0].len(), greedy[1].len(), greedy[2].len()], [4000, 112, 99]);
    assert!(take_all(&pool, Client(10)).len() > 30);

    let crowd: Vec<_> = (11..1000).map(|id| take_all(&pool, Client(id))).collect();
    assert_eq!(pool.used(), 5000);
    assert_eq!(take_all(&pool, Owner).len(), 50);
    drop((greedy, crowd));
    assert_eq!(pool.used(), 0);
}

#[test]
fn a_party_that_holds_little_can_move_a_large_message_beside_a_greedy_one() {
    let pool = Pool::new(Quota::new("bytes", 4000, 1000));
    let _greedy = pool.take(Client(0), 4000).unwrap();
    assert!(pool.take(Client(1), 500).is_err());
    assert!(pool.charge(Client(1)).resize_in_transit(501).is_err());
    pool.charge(Client(1)).resize_in_transit(500).unwrap();
}

#[test]
fn parties_that_wait_take_turns_and_one_that_leaves_takes_nothing() {
    let pool = Pool::new(Quota::new("threads", 1, 0));
    let mut running = pool.take(Client(0), 1).unwrap();
    assert!(pin!(pool.wait_for_one(Client(9))).now_or_never().is_none());
    let mut waiting = Vec::new();
    for id in [1, 1, 1, 2, 3] {
        let mut turn = Box::pin(pool.wait_for_one(Client(id)));
        assert!(turn.as_mut().now_or_never().is_none());
        waiting.push((id, turn));
    }
    for expected in [1, 2, 3, 1, 1] {
        drop(running);
        let served = waiting
            .iter_mut()
            .enumerate()
            .find_map(|(at, (_, turn))| turn.now_or_never().map(|charge| (at, charge)));
        let (at, charge) = served.unwrap();
        assert_eq!(waiting.remove(at).0, expected);
        running = charge;
    }
    drop(running);
    assert!(pool.used() == 0 && pool.0.state.lock().waiting.is_empty());
}

#[test]
fn the_pool_is_never_overdrawn_and_all_comes_back() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let quota = Quota::new("things", random.usize(1..500), random.usize(..100)).with_owner(7);
        let pool = Pool::new(quota);
        let parties = [Owner, Client(1), Client(2), Client(3)];
        let mut charges: Vec<_> = (0..12).map(|i| pool.charge(parties[i % 4])).collect();
        for _ in 0..500 {
            let charge = &mut charges[random.usize(..12)];
            let amount = if random.bool() { random.usize(..200) } else { random.usize(..5) };
            let before = charge.amount();
            let resized = charge.resize_with(amount, if random.bool() { amount } else { 0 });
            assert_eq!(charge.amount(), if resized.is_ok() { amount } else { before });
            assert_eq!(
                pool.used(),
                charges.iter().map(Charge::amount).sum::<usize>(),
                "seed {seed}"
            );
            assert!(pool.used() <= quota.most(), "seed {seed}");
        }
        drop(charges);
        assert!(pool.used() == 0 && pool.0.state.lock().ledger.held.is_empty(), "seed {seed}");
    }
}
