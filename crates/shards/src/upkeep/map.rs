//! The first group's map: the owner's settings, and the list of shards.

use machine::shard::{self, Map};
use replication::FIRST_GROUP;

use crate::error::{Error, Result};
use crate::router::{Call, Retry};

/// Has `edit` change the newest map. It may be called again, on a newer one.
pub(crate) async fn change_map(call: &Call, edit: impl Fn(&mut Map)) -> Result<()> {
    let cx = call.cx();
    let mut retry = Retry::new(cx);
    loop {
        let attempt = async {
            let old = cx.handles.first().read().await?.machine.shard()?.map.clone();
            let mut new = Map::clone(&old);
            edit(&mut new);
            if new != *old {
                new.version += 1;
                call.propose(&*cx.directory.route(FIRST_GROUP)?, shard::Action::SetMap(new).into())
                    .await?;
            }
            Ok(())
        };
        let changed: Result<()> = attempt.await;
        if let Some(changed) = retry.settle(changed.map_err(Error::of_read)).await {
            return changed;
        }
    }
}
