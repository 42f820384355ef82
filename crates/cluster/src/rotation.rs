//! Taking a member, with its groups and its connections, through the steps of a key rotation.

use std::sync::Arc;

use lsm::KeyFile;
use replication::{Error, KeyStep, Keys};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::handle::Handle;
use crate::net::Keyring;

/// The way to change the keys of a [`Member`](crate::Member).
#[derive(Clone)]
pub struct Rotation {
    /// No file of the member needs any but these. The lock is held for the length of a step.
    pub(crate) keys: Arc<Mutex<Keys>>,
    pub(crate) keyring: Keyring,
    pub(crate) groups: Vec<Handle>,
}

impl Rotation {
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
        let mut keys = self.keys.lock().await;
        let next = keys.after(step, &new)?;
        self.check_fits(new).await?;
        if step == KeyStep::Forget {
            self.give_to_groups(&keys).await?;
        }
        let cannot_derive = |cause| Error::Declined(format!("cannot make the TLS key: {cause}"));
        self.keyring.set(&next).await.map_err(cannot_derive)?;
        *keys = next;
        self.give_to_groups(&keys).await?;
        tracing::info!(?step, "this member has taken a step of a key rotation");
        Ok(())
    }

    /// Fails if some store could not be sealed under `key`.
    async fn check_fits(&self, key: KeyFile) -> Result<(), Error> {
        let stores = self.groups.iter().map(|group| group.local().ok_or(Error::NoReplica));
        let stores = stores.collect::<Result<Vec<_>, _>>()?;
        let check = move || {
            stores.iter().try_for_each(|it| it.machine.db().needs_rotation_to(&key).map(drop))
        };
        let checked = spawn_blocking(check).await.map_err(|_| Error::NoReplica)?;
        checked.map_err(|cause| Error::Machine(cause.into()))
    }

    async fn give_to_groups(&self, keys: &Keys) -> Result<(), Error> {
        for group in &self.groups {
            group.set_keys(keys.clone()).await?;
        }
        Ok(())
    }
}
