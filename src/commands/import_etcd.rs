//! `import --etcd-snapshot`: makes a snapshot of etcd the history of a store's etcd API.

use std::path::Path;

use authcrypto::{SECRET_LEN, random_bytes};
use etcd_snapshot::Snapshot;
use machine::etcd::Import;
use serde_json::json;

use crate::args::StoreArgs;
use crate::failure::{Failure, Result};
use crate::output;
use crate::progress::Progress;
use crate::store::{Access, local, snapshot_file};

pub fn import(store: &StoreArgs, path: &Path) -> Result<()> {
    if store.keyspace.is_some() {
        return Err(Failure::usage(
            "etcd's keys have keyspaces of their own; leave out --keyspace",
        ));
    }
    let location = local::location(store)?;
    let (file, is_sealstones) = snapshot_file::open(path)?;
    if is_sealstones {
        return Err(Failure::usage(format_args!(
            "{} is from a Sealstone server; `restore --from` takes it",
            path.display()
        )));
    }
    let bad =
        |error| Failure::usage(format_args!("{} {error}\nNothing was imported.", path.display()));
    let snapshot = Snapshot::open(file).map_err(bad)?;
    let secret = random_bytes::<SECRET_LEN>().map_err(Failure::other_error)?;
    let auth = snapshot.auth(secret.into()).map_err(bad)?;
    let (users, has_auth) = (auth.users.len(), auth.is_enabled());
    let (mut changes, mut leases, progress) = (0, 0, Progress::of_records("Importing"));
    let import = Import {
        changes: snapshot.changes().map_err(bad)?.map(|change| {
            changes += 1;
            progress.count_one();
            change.map_err(bad)
        }),
        leases: snapshot.leases().map_err(bad)?.inspect(|_| leases += 1).map(|it| it.map_err(bad)),
        compacted: snapshot.compacted().map_err(bad)?,
        auth,
    };
    let db = location.open(Access::Write)?;
    let revision = import.write_to(&db);
    drop(progress);
    let closed = db.close();
    let revision = revision?;
    closed?;
    if has_auth {
        output::note("Authentication is on, as it was in etcd.");
    }
    output::report(
        format_args!(
            "Imported up to revision {revision}. Changes: {changes}, leases: {leases}, users: {users}."
        ),
        json!({ "revision": revision, "changes": changes, "leases": leases, "users": users }),
    )
}
