//! Setting the flag that makes a store a member's.

use std::sync::Arc;

use lsm::witness::Witnesses;
use lsm::{Db, ErrorKind};
use simulator::{Fault, Network, Process, Scheduler};

use super::{Old, Source, entries, key, open, options};
use crate::seeds;

#[test]
fn a_store_that_fails_to_become_a_member_loses_nothing() {
    let source = Source::new(0);
    for fault in [Fault::Crash, Fault::WriteError, Fault::Full] {
        seeds::at_every_step(5, |step| {
            let disk = source.disk(source.early_files.clone(), step.into());
            let db = open(&disk).unwrap();
            db.put("data/last", "").and_then(|_| db.sync()).unwrap();
            let before = entries(&db);
            disk.plan(fault, step.into());
            let is_done = db.become_member().is_ok();
            let has_struck = disk.struck().is_some();
            disk.mend();
            let is_done = is_done || db.become_member().is_ok();
            assert!(is_done || fault != Fault::Full, "step {step}");
            let db = open(&disk.cut_power()).unwrap();
            assert!(entries(&db) == before && (db.is_member() || !is_done), "{fault:?} {step}");
            has_struck
        });
    }
}

#[test]
fn witnesses_and_membership_exclude_each_other() {
    let source = Source::new(0);
    let witnessed = key().with_witnesses(Witnesses::new(vec!["a".parse().unwrap()], 0).unwrap());
    let enroll = |old| {
        let disk = source.disk(source.old_files(old), 0);
        let process = Process::new(&disk, &Scheduler::new(0), u32::MAX);
        let options = options().member().connector(Network::new(0).connector(&process));
        Db::open_in(Arc::new(process), &witnessed, options.enroll(None))
    };
    assert_eq!(enroll(Old::Fork).unwrap_err().kind(), ErrorKind::InvalidInput);
    let db = enroll(Old::Unflagged).unwrap();
    assert_eq!(db.become_member().unwrap_err().kind(), ErrorKind::InvalidInput);
    assert!(!db.is_member());
}
