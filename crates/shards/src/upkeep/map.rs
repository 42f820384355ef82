//! The first group's map: the owner's settings, and the list of shards.

use machine::shard::{self, Map};
use replication::FIRST_GROUP;

use crate::error::{Error, Result};
use crate::router::{Call, Retry};

/// Has `edit` change the newest map. It may be called again, on a newer one.
pub(crate) async fn change_map(call: &Call, edit: impl Fn(&mut Map)) -> Result<()> {
    let infallible = |map: &mut Map| {
        edit(map);
        Ok(())
    };
    try_change_map(call, infallible).await
}

/// Does the same with an `edit` that may refuse. Its output is that for the map which has been committed.
pub(crate) async fn try_change_map<T>(
    call: &Call,
    edit: impl Fn(&mut Map) -> Result<T>,
) -> Result<T> {
    let cx = call.cx();
    let mut retry = Retry::new(cx);
    loop {
        let attempt = async {
            let old = cx.handles.first().read().await?.machine.shard()?.map.clone();
            let mut new = Map::clone(&old);
            let output = edit(&mut new)?;
            if new != *old {
                new.version += 1;
                call.propose(&*cx.directory.route(FIRST_GROUP)?, shard::Action::SetMap(new).into())
                    .await?;
            }
            Ok(output)
        };
        let changed: Result<T> = attempt.await;
        if let Some(changed) = retry.settle(changed.map_err(Error::of_read)).await {
            return changed;
        }
    }
}
