//! Heartbeats expose older copies and forks.

use lsm::{ErrorKind, Heartbeat};

use crate::support::{Dir, kind, tiny};

fn write(dir: &Dir, count: usize) -> Heartbeat {
    let db = dir.open(tiny()).unwrap();
    (0..count).for_each(|_| _ = db.put("k", "v").unwrap());
    db.heartbeat().unwrap().to_string().parse().unwrap()
}

fn verdict(dir: &Dir, heartbeat: &Heartbeat) -> Option<ErrorKind> {
    kind(dir.open(tiny().expect(heartbeat.clone())))
}

fn new_store() -> Dir {
    let dir = Dir::new();
    dir.create(tiny());
    dir
}

#[test]
fn a_store_satisfies_every_heartbeat_of_its_past() {
    let dir = new_store();
    let heartbeats = [0, 2, 0, 1].map(|count| write(&dir, count));
    assert_eq!(heartbeats[1], heartbeats[2]);
    heartbeats.iter().for_each(|heartbeat| assert_eq!(verdict(&dir, heartbeat), None));
}

#[test]
fn an_older_copy_is_refused_unchanged_and_stays_refused_as_it_grows() {
    let dir = new_store();
    write(&dir, 2);
    let old = dir.copy();
    let heartbeat = write(&dir, 2);
    let before = old.files();
    assert_eq!(verdict(&old, &heartbeat), Some(ErrorKind::RolledBack));
    assert_eq!(old.files(), before);
    for _ in 0..3 {
        write(&old, 2);
        assert_eq!(verdict(&old, &heartbeat), Some(ErrorKind::Forked));
    }
}

#[test]
fn a_copy_from_within_an_epoch_is_refused() {
    let dir = Dir::new();
    let db = dir.create(tiny());
    db.put("a", "1").unwrap();
    let old = dir.copy();
    db.put("b", "2").unwrap();
    assert_eq!(db.synced_heartbeat().unwrap().sequence(), 0);
    let heartbeat = db.heartbeat().unwrap();
    assert_eq!(verdict(&old, &heartbeat), Some(ErrorKind::RolledBack));
    write(&old, 5);
    assert_eq!(verdict(&old, &heartbeat), Some(ErrorKind::Forked));
}

#[test]
fn foreign_forged_and_newer_heartbeats_are_told_apart() {
    let dir = new_store();
    assert_eq!(verdict(&dir, &write(&new_store(), 0)), Some(ErrorKind::Forked));
    let text = write(&dir, 7).to_string();
    let forged = text.replace("-7-", "-6-").parse().unwrap();
    assert_eq!(verdict(&dir, &forged), Some(ErrorKind::InvalidInput));
    assert_eq!(kind(text[..text.len() - 1].parse::<Heartbeat>()), Some(ErrorKind::InvalidInput));
    for newer in ["hb2-0", "hb1-1"] {
        assert_eq!(
            kind(text.replace("hb1-0", newer).parse::<Heartbeat>()),
            Some(ErrorKind::NewerFormat)
        );
    }
}

#[test]
fn a_fork_that_fails_any_of_several_heartbeats_is_refused_unchanged() {
    let dir = new_store();
    let fork = dir.copy();
    let of_the_store = write(&dir, 1);
    let of_the_fork = write(&fork, 2);
    let before = fork.files();
    let options = tiny().expect(of_the_store).also_expect(of_the_fork);
    assert_eq!(kind(fork.open(options)), Some(ErrorKind::Forked));
    assert_eq!(fork.files(), before);
}
