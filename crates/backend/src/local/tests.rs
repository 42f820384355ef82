//! The local backend's order of commands, and what it makes of a store when it starts.

use std::sync::{Arc, mpsc};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use lsm::{Db, Durability, Options, RootKey};
use machine::command::{Action, Command};
use machine::{Applied, Context, Machine, Outcome, Principal, etcd};
use rpc::Party;
use sealstone_proto::etcd::{DeleteRangeRequest, PutRequest};

use super::Local;
use crate::{Backend, EtcdOptions, Proposal, Result};

const KEY: [u8; 32] = [7; 32];

fn create(dir: &tempfile::TempDir) -> Arc<Db> {
    let options = Options::default().memory_budget(8 << 20);
    Arc::new(Db::create(dir, &RootKey::from_bytes(KEY), options).unwrap())
}

fn serve(db: &Arc<Db>) -> Local {
    let given = etcd::Settings { is_served: Some(true), ..Default::default() };
    Local::open(db.clone(), &EtcdOptions { given, ..Default::default() }).unwrap()
}

fn command(action: etcd::Action) -> Command {
    Command::new(Principal::Owner, Action::Etcd(action.into()))
}

fn put(key: u8) -> Command {
    command(etcd::Action::Put(PutRequest { key: vec![key], ..Default::default() }))
}

fn revision(applied: &Applied) -> i64 {
    let Outcome::Etcd(outcome) = &applied.outcome else { panic!("not one of etcd's outcomes") };
    outcome.state.revision
}

/// Returns once the proposal is in the writer's queue.
fn enqueue(local: &Local, proposal: Proposal) -> BoxFuture<'_, Result<Applied>> {
    let mut applied = local.propose(proposal);
    assert!(applied.as_mut().now_or_never().is_none());
    applied
}

/// Holds the writer's thread up when that drops it, until it is released.
struct Blocker {
    reached: mpsc::Sender<()>,
    released: mpsc::Receiver<()>,
}

impl Drop for Blocker {
    fn drop(&mut self) {
        self.reached.send(()).unwrap();
        self.released.recv().unwrap();
    }
}

#[tokio::test]
async fn clients_take_turns_and_an_abandoned_command_is_not_applied() {
    let dir = tempfile::tempdir().unwrap();
    let local = serve(&create(&dir));
    let (reached, is_reached) = mpsc::channel();
    let (release, released) = mpsc::channel();
    let held = Box::new(Blocker { reached, released });
    local.propose(Proposal { held, ..Proposal::new(put(0), Party::Client(1)) }).await.unwrap();
    is_reached.recv().unwrap();

    let put_as = |id| enqueue(&local, Proposal::new(put(1), Party::Client(id)));
    drop(put_as(2));
    let greedy: Vec<_> = (0..50).map(|_| put_as(1)).collect();
    let modest = put_as(3);
    release.send(()).unwrap();
    assert_eq!(revision(&modest.await.unwrap()), 3);
    assert_eq!(revision(&try_join_all(greedy).await.unwrap()[49]), 53);
}

#[test]
fn what_a_crash_has_left_of_a_large_command_is_undone_at_the_next_start() {
    let dir = tempfile::tempdir().unwrap();
    let db = create(&dir);
    let machine = Machine::new(db.clone());
    let apply = |command| machine.apply(command, Context::standalone(Durability::Buffered));
    apply(command(etcd::Action::Start(0))).unwrap();
    (0..=255).for_each(|key| drop(apply(put(key)).unwrap()));
    let log = db.keyspace(".etcd.log").unwrap();
    // This runs out of room for its reply after it has committed some pieces.
    let all = DeleteRangeRequest { key: vec![0], range_end: vec![0], prev_kv: true };
    let delete = etcd::Command { reply_room: 20_000, ..etcd::Action::DeleteRange(all).into() };
    assert!(apply(Command::new(Principal::Owner, Action::Etcd(delete))).is_err());
    assert!(log.iter().count() > 256);

    let local = serve(&db);
    assert_eq!(log.iter().count(), 256);
    assert_eq!(local.feed().unwrap().current().state.revision, 257);
}

#[tokio::test]
async fn a_store_that_is_open_for_reading_is_served_and_refuses_commands() {
    let dir = tempfile::tempdir().unwrap();
    let db = create(&dir);
    serve(&db).propose(Proposal::new(put(0), Party::Owner)).await.unwrap();
    db.close().unwrap();

    let db = Db::open(&dir, &RootKey::from_bytes(KEY), Options::default().read_only(true));
    let local = serve(&Arc::new(db.unwrap()));
    assert_eq!(local.feed().unwrap().current().state.revision, 2);
    let refusal = local.propose(Proposal::new(put(1), Party::Owner)).await.err().unwrap();
    let crate::Error::Machine(refusal) = refusal else { panic!("{refusal}") };
    assert_eq!(refusal.kind(), Some(lsm::ErrorKind::ReadOnly));
}

#[test]
fn a_restore_jumps_past_imported_revisions_however_high_they_are() {
    const IMPORTED: i64 = 1 << 55;
    let dirs = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let db = create(&dirs[0]);
    let (changes, leases) = (std::iter::empty(), std::iter::empty());
    let import = etcd::Import { changes, leases, compacted: IMPORTED, auth: Default::default() };
    assert_eq!(import.write_to(&db).map_err(|it: machine::Error| it).unwrap(), IMPORTED);
    let revision = |db| serve(db).feed().unwrap().current().state.revision;
    assert_eq!(revision(&db), IMPORTED);

    let [place, target] =
        [1, 2].map(|it| Arc::new(lsm::storage::LocalStorage::new(&dirs[it]).unwrap()));
    let backups = lsm::backup::Backups::new(place);
    db.back_up(&backups, |_| {}).unwrap();
    let key = RootKey::from_bytes(KEY);
    let restored = backups.restore(target, &key, Options::default(), Default::default(), |_| {});
    assert!(revision(&Arc::new(restored.unwrap())) > IMPORTED + (1 << 30));
}

#[test]
fn an_import_that_was_cut_short_is_not_served_and_can_be_run_again() {
    let dir = tempfile::tempdir().unwrap();
    let db = create(&dir);
    let import = |is_cut: bool| {
        let changes = (2..2000).map(move |revision| {
            assert!(!(is_cut && revision == 1999), "the process dies");
            let record = sealstone_proto::etcd::KeyValue {
                key: format!("{is_cut}{revision}").into(),
                create_revision: revision,
                version: 1,
                // No such lease is imported.
                lease: 5,
                ..Default::default()
            };
            Ok((etcd::Place::start_of(revision), record))
        });
        let leases = [Ok::<_, machine::Error>((9, 60))].into_iter();
        etcd::Import { changes, leases, compacted: -1, auth: Default::default() }.write_to(&db)
    };
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| import(true))).is_err());
    let given = etcd::Settings { is_served: Some(true), ..Default::default() };
    let refusal =
        Local::open(db.clone(), &EtcdOptions { given, ..Default::default() }).err().unwrap();
    assert!(refusal.to_string().contains("did not finish"), "{refusal}");
    assert_eq!(import(false).unwrap(), 1999);
    let local = serve(&db);
    let feed = local.feed().unwrap();
    assert_eq!(feed.current().reader().versions(&etcd::Span::all(), 1999).count(), 1998);
    assert_eq!(feed.leases().ids(), [9]);
}
