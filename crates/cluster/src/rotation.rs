//! Taking a member, with its groups and its connections, through the steps of a key rotation.

use std::sync::Arc;
use std::time::Duration;

use lsm::KeyFile;
use parking_lot::RwLock;
use replication::{Error, FIRST_GROUP, Group, KeyStep, Keys};
use shards::{Handle, Shards};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::net::Keyring;

/// How long a step waits for what is left of a shard to be removed.
const DEPARTURE_TIME: Duration = Duration::from_secs(5);

/// The way to change the keys of a [`Member`](crate::Member).
#[derive(Clone)]
pub struct Rotation {
    /// This is held for the length of a step.
    pub(crate) turn: Arc<Mutex<()>>,
    /// No file of the member needs any but these. A group that comes to it starts with them.
    pub(crate) keys: Arc<RwLock<Keys>>,
    pub(crate) keyring: Keyring,
    pub(crate) shards: Shards,
}

impl Rotation {
    /// The member's keys, as they are now.
    pub fn keys(&self) -> Keys {
        self.keys.read().clone()
    }

    /// Takes `step` of a rotation to `new`. If the future is dropped, the step goes on.
    ///
    /// # Errors
    ///
    /// Fails if the member is not ready, if the key or the step does not fit, or if the disk fails.
    /// The step may then be taken again.
    pub async fn step(&self, step: KeyStep, new: KeyFile) -> Result<(), Error> {
        tokio::spawn(self.clone().take(step, new)).await.map_err(|_| Error::NoReplica)?
    }

    async fn take(self, step: KeyStep, new: KeyFile) -> Result<(), Error> {
        let _turn = self.turn.lock().await;
        let keys = self.keys.read().clone();
        let next = keys.after(step, &new)?;
        self.check_fits(new).await?;
        if step == KeyStep::Forget {
            self.give_to_groups(&keys).await?;
        }
        let cannot_derive = |cause| Error::Declined(format!("cannot make the TLS key: {cause}"));
        self.keyring.set(&next).await.map_err(cannot_derive)?;
        *self.keys.write() = next.clone();
        self.give_to_groups(&next).await?;
        tracing::info!(?step, "this member has taken a step of a key rotation");
        Ok(())
    }

    /// Fails if some store could not be sealed under `key`, or is on a machine that takes no step.
    async fn check_fits(&self, key: KeyFile) -> Result<(), Error> {
        self.shards.is_ready().then_some(()).ok_or(Error::NoReplica)?;
        let members = self
            .shards
            .groups()
            .first()
            .inspect(|it| it.replica.clone())
            .ok_or(Error::NoReplica)?
            .membership;
        let mut slots =
            self.shards.overview().into_iter().flat_map(|it| it.membership).flat_map(|it| it.slots);
        if slots.any(|slot| members.slots.iter().all(|member| member.address != slot.address)) {
            return Err(Error::Declined(
                "a member that has been removed still holds shards; try again once they have moved"
                    .into(),
            ));
        }
        let stores = Vec::from_iter(self.shards.groups().all().iter().filter_map(Handle::local));
        let check = move || {
            stores.iter().try_for_each(|it| it.machine.db().needs_rotation_to(&key).map(drop))
        };
        let checked = spawn_blocking(check).await.map_err(|_| Error::NoReplica)?;
        checked.map_err(|cause| Error::Machine(cause.into()))
    }

    async fn give_to_groups(&self, keys: &Keys) -> Result<(), Error> {
        for group in self.shards.groups().all() {
            let state = group.inspect(Clone::clone);
            if group.id() == FIRST_GROUP || state.replica.is_some() || state.has_store {
                group.set_keys(keys.clone()).await?;
            } else if state.is_expected {
                return Err(Error::Declined(
                    "a shard is being split; try again in a minute".into(),
                ));
            } else {
                self.remove(&group).await?;
            }
        }
        Ok(())
    }

    /// A group without a replica cannot take other keys. If the member has no slot in it, it goes.
    async fn remove(&self, group: &Handle) -> Result<(), Error> {
        self.shards.is_ready().then_some(()).ok_or(Error::NoReplica)?;
        group.tell(|group: &mut Group| {
            let status = group.status();
            if status.replica.is_none() && status.prefix.is_none() && !status.is_expected {
                group.depart();
            }
        });
        let mut states = group.state();
        let gone = async { while states.changed().await.is_ok() {} };
        timeout(DEPARTURE_TIME, gone).await.map_err(|_| Error::NoReplica)
    }
}
