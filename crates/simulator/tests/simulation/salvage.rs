//! A salvage keeps only what is current, and names every key that it leaves out.

use lsm::salvage::{AtRisk, assess};
use simulator::{Files, KEYS};

use crate::machine::Machine;
use crate::seeds;

#[test]
fn a_salvage_never_passes_an_older_version_off_as_current() {
    seeds::until(300, "keys lost and named", |seed| {
        let (mut machine, db) = Machine::with_store(seed);
        machine.work(&db, 150);
        machine.close(&db);
        let files = machine.disk.files();
        (0..10).map(|_| damage_and_salvage(&mut machine, files.clone())).sum()
    });
}

fn damage_and_salvage(machine: &mut Machine, mut files: Files) -> u64 {
    let data: Vec<_> = files.keys().filter(|name| !name.ends_with(".manifest")).cloned().collect();
    let Some(name) = machine.rng.choice(data) else { return 0 };
    let bytes = files.get_mut(&name).unwrap();
    let at = machine.rng.usize(..bytes.len());
    match machine.rng.usize(..6) {
        0 => drop(files.remove(&name)),
        1 => bytes.truncate(at),
        _ => bytes[at] ^= 1,
    }
    let damaged = machine.copy(files);
    let mut target = machine.copy(Files::new());
    let found = assess(damaged.storage(), &damaged.key, damaged.options.clone(), |_| {}).unwrap();
    assert!(found.stale.is_none());
    assert!(matches!(&found.damage[..], [only] if only.to_string().contains(&name)));
    target.heartbeat = None;
    match machine.rng.bool() {
        true => found.salvage(target.create().unwrap()).unwrap(),
        false => found.salvage_into(target.storage(), &target.key, target.options.clone()).unwrap(),
    };

    let saved = target.open(true, false).unwrap();
    let mut lost = 0;
    for (keyspace, entries) in machine.history.current() {
        let Ok(there) = saved.keyspace(keyspace) else {
            assert!(found.at_risk.iter().any(|range| range.keyspace.is_none()));
            continue;
        };
        for key in KEYS.iter() {
            let got = there.get(key).unwrap();
            let current = entries.get(key.as_str());
            if got.as_deref() != current.map(|value| &**value) {
                let covers = |AtRisk { keyspace: name, start, end, .. }: &AtRisk| {
                    name.as_deref() == Some(keyspace)
                        && key.as_bytes() >= start.as_slice()
                        && end.as_deref().is_none_or(|end| key.as_bytes() < end)
                };
                assert!(got.is_none(), "an older version came back");
                assert!(found.at_risk.iter().any(covers), "a key is missing, and was not named");
                lost += 1;
            }
        }
    }
    lost
}

#[test]
fn a_damaged_log_makes_every_key_suspect() {
    let (mut machine, db) = Machine::with_store(0);
    (0..3).for_each(|at| machine.put(&db, at, lsm::Durability::Synced).unwrap());
    let mut files = machine.disk.files();
    let log = files.iter_mut().find(|(name, _)| name.ends_with(".wal")).unwrap().1;
    log[hashchain::HEADER_LEN + 20] ^= 1;
    let damaged = machine.copy(files);
    let found = assess(damaged.storage(), &damaged.key, damaged.options.clone(), |_| {}).unwrap();
    assert!(found.stale.is_some() && found.damage.len() == 1);
}
