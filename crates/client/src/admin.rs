//! Calls about the store as a whole.

use sealstone_proto::v1;

use crate::failover::Effect;
use crate::{Client, Error, Position, Progress, Result, Status, Verified};

impl Client {
    /// Makes a keyspace, unless it exists, and returns a clone that uses it.
    ///
    /// # Errors
    ///
    /// Fails with [`InvalidInput`](crate::Reason::InvalidInput) if the name is empty, starts with a
    /// dot or has a control character, with [`LimitExceeded`](crate::Reason::LimitExceeded) if it
    /// is over 255 bytes, and with [`PermissionDenied`](crate::Reason::PermissionDenied) without
    /// the admin right on the keyspace. It can also fail as [any write](Self#errors) can.
    pub async fn create_keyspace(&self, name: &str) -> Result<Self> {
        let call = self.call();
        let request = v1::CreateKeyspaceRequest { name: name.to_owned(), expect: call.expect() };
        let reply = self
            .send(Effect::Repeatable, request, async |mut rpc, it| rpc.create_keyspace(it).await)
            .await?;
        call.observe(&reply.heartbeat)?;
        Ok(self.keyspace(name))
    }

    /// Removes a keyspace and all that it holds.
    ///
    /// # Errors
    ///
    /// Fails with [`NoSuchKeyspace`](crate::Reason::NoSuchKeyspace) if there is none of this name,
    /// with [`InvalidInput`](crate::Reason::InvalidInput) for `default`, and with
    /// [`PermissionDenied`](crate::Reason::PermissionDenied) without the admin right on the
    /// keyspace. It can also fail as [any write](Self#errors) can.
    pub async fn drop_keyspace(&self, name: &str) -> Result<Position> {
        let call = self.call();
        let request = v1::DropKeyspaceRequest { name: name.to_owned(), expect: call.expect() };
        let reply = self
            .send(Effect::Once, request, async |mut rpc, it| rpc.drop_keyspace(it).await)
            .await?;
        call.position(reply)
    }

    /// The names of the keyspaces in which this client has a right.
    ///
    /// # Errors
    ///
    /// Fails as [any read](Self#errors) can.
    pub async fn keyspaces(&self) -> Result<Vec<String>> {
        let call = self.call();
        let request = v1::ListKeyspacesRequest { freshness: self.freshness, expect: call.expect() };
        let reply = self
            .send(Effect::Read, request, async |mut rpc, it| rpc.list_keyspaces(it).await)
            .await?;
        call.observe(&reply.heartbeat)?;
        Ok(reply.names)
    }

    /// Syncs the store, and returns a token that covers every write acknowledged so far.
    ///
    /// # Errors
    ///
    /// Fails if the store cannot sync its log, or as [any read](Self#errors) can.
    pub async fn heartbeat(&self) -> Result<String> {
        let call = self.call();
        let request = v1::GetHeartbeatRequest { freshness: self.freshness, expect: call.expect() };
        let reply = self
            .send(Effect::Read, request, async |mut rpc, it| rpc.get_heartbeat(it).await)
            .await?;
        Ok(call.observe(&reply.heartbeat)?.token.clone())
    }

    /// The server's version, and the store's health and statistics.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Self#errors) can. A full disk or halted writes are no error here: the
    /// status reports them as its `fault`.
    pub async fn status(&self) -> Result<Status> {
        let call = self.call();
        let request = v1::GetStatusRequest { expect: call.expect() };
        let reply =
            self.send(Effect::Read, request, async |mut rpc, it| rpc.get_status(it).await).await?;
        call.observe(&reply.heartbeat)?;
        Ok(reply)
    }

    /// Compacts the whole store, and calls `report` with the progress. The server goes on if the
    /// client leaves.
    ///
    /// # Errors
    ///
    /// Fails with [`PermissionDenied`](crate::Reason::PermissionDenied) without the admin right on
    /// the store, and with [`Tampered`](crate::Reason::Tampered) if a table is damaged. It can also
    /// fail as [any write](Self#errors) can.
    pub async fn compact(&self, report: impl FnMut(Progress)) -> Result<()> {
        self.rewrite(false, report).await
    }

    /// Changes the root key. `key_file` is the text of the new key file. Only the owner may do
    /// this.
    ///
    /// # Errors
    ///
    /// Fails with [`PermissionDenied`](crate::Reason::PermissionDenied) unless the client is the
    /// owner, under mutual TLS. Fails with [`InvalidInput`](crate::Reason::InvalidInput) if the key
    /// file is malformed or names other witnesses or another store, and with
    /// [`AlreadyExists`](crate::Reason::AlreadyExists) if the store has this key already. It can
    /// also fail as [any write](Self#errors) can. If the outcome is unknown, either key may be the
    /// store's, so keep both.
    pub async fn rotate_key(&self, key_file: &str) -> Result<Position> {
        let call = self.call();
        let request = v1::RotateKeyRequest { key_file: key_file.to_owned(), expect: call.expect() };
        let reply =
            self.send(Effect::Once, request, async |mut rpc, it| rpc.rotate_key(it).await).await?;
        call.position(reply)
    }

    /// Rewrites every table under a new key, so that an earlier root key reveals none of them. The
    /// server goes on if the client leaves.
    ///
    /// # Errors
    ///
    /// Fails as [`compact`](Self::compact) does.
    pub async fn rekey(&self, report: impl FnMut(Progress)) -> Result<()> {
        self.rewrite(true, report).await
    }

    async fn rewrite(&self, rekey: bool, mut report: impl FnMut(Progress)) -> Result<()> {
        let call = self.call();
        let request = v1::CompactRequest { rekey, expect: call.expect() };
        let mut replies =
            self.open(Effect::Once, request, async |mut rpc, it| rpc.compact(it).await).await?;
        loop {
            let reply = replies.next().await?;
            match reply.progress {
                Some(progress) => report(progress),
                None => return call.observe(&reply.heartbeat).map(drop),
            }
        }
    }

    /// Has the server read and authenticate every live file, and calls `report` with the progress.
    ///
    /// # Errors
    ///
    /// Fails with [`Tampered`](crate::Reason::Tampered) at the first damage, and with
    /// [`PermissionDenied`](crate::Reason::PermissionDenied) without the admin right on the store.
    /// It can also fail as [any call](Self#errors) can.
    pub async fn verify(&self, mut report: impl FnMut(Progress)) -> Result<Verified> {
        let call = self.call();
        let request = v1::VerifyRequest { expect: call.expect() };
        let mut replies =
            self.open(Effect::Read, request, async |mut rpc, it| rpc.verify(it).await).await?;
        loop {
            let reply = replies.next().await?;
            match reply.progress {
                Some(progress) => report(progress),
                None => {
                    call.observe(&reply.heartbeat)?;
                    return reply.verified.ok_or_else(Error::incomplete);
                }
            }
        }
    }
}
