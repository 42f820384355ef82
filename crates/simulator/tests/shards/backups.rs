//! Taking a backup of a cluster, and reading the store that is restored from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use lsm::Options;
use lsm::backup::{Backups, Restore};
use machine::Joining;
use sealstone_proto::v1::Entry;
use shards::{Call, Error};
use simulator::{Disk, Files, Platform};

use crate::member::root_key;

/// All entries of the default keyspace, as the restored store has them.
pub async fn back_up_and_restore(call: &Call) -> Result<Vec<Entry>, Error> {
    let mut backup = call.back_up().await?;
    let catalog = backup.catalog.clone();
    let mut tables = BTreeMap::new();
    for line in catalog.split(|byte| *byte == b'\n').skip(1).take_while(|line| !line.is_empty()) {
        let (file, _) = str::from_utf8(line).unwrap().split_once(' ').unwrap();
        tables.insert(file, backup.read(file.into(), 0).await?);
    }
    let disk = || Arc::new(Disk::new(Platform::Posix, 0, Files::new()));
    let (backups, key) = (Backups::new(disk()), (&root_key()).into());
    // A host may have edited a table, which only this check shows.
    let number = backups
        .add(&catalog, Some(&key), |file, _| Ok::<_, lsm::Error>(tables[file].clone()), |_| {})?
        .number;
    let restore = |part| {
        let options = Options::default().manual_background().memory_budget(16 << 20);
        Arc::new(
            backups.restore(disk(), &key, options, Restore::default().part(part), |_| {}).unwrap(),
        )
    };
    let mut shards = Vec::from_iter(backups.parts(number, &key).unwrap().into_iter().map(restore));
    let whole = shards.remove(0);
    let mut joining = Joining::new(whole.clone()).unwrap();
    shards.iter().for_each(|shard| joining.survey(shard.clone()).unwrap());
    shards.into_iter().for_each(|shard| joining.add(shard).unwrap());
    joining.finish().unwrap();
    Ok(whole.iter().map(Result::unwrap).map(|(key, value)| Entry { key, value }).collect())
}
