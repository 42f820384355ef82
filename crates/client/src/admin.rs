//! Calls about the store as a whole.

use sealstone_proto::v1;

use crate::{Client, Error, Position, Progress, Result, Status, Verified};
use crate::{client::received, scan::next_message};

impl Client {
    /// Makes a keyspace, unless it exists, and returns a clone that uses it.
    pub async fn create_keyspace(&self, name: &str) -> Result<Self> {
        let (mut rpc, call) = self.call();
        let request = v1::CreateKeyspaceRequest { name: name.to_owned(), expect: call.expect() };
        call.observe(&received(rpc.create_keyspace(request).await)?.heartbeat)?;
        Ok(self.keyspace(name))
    }

    /// Removes a keyspace and all that it holds.
    pub async fn drop_keyspace(&self, name: &str) -> Result<Position> {
        let (mut rpc, call) = self.call();
        let request = v1::DropKeyspaceRequest { name: name.to_owned(), expect: call.expect() };
        call.position(received(rpc.drop_keyspace(request).await)?)
    }

    /// The names of the keyspaces.
    pub async fn keyspaces(&self) -> Result<Vec<String>> {
        let (mut rpc, call) = self.call();
        let request = v1::ListKeyspacesRequest { freshness: self.freshness, expect: call.expect() };
        let reply = received(rpc.list_keyspaces(request).await)?;
        call.observe(&reply.heartbeat)?;
        Ok(reply.names)
    }

    /// Syncs the store, and returns a token that covers every write acknowledged so far.
    pub async fn heartbeat(&self) -> Result<String> {
        let (mut rpc, call) = self.call();
        let request = v1::GetHeartbeatRequest { freshness: self.freshness, expect: call.expect() };
        let reply = received(rpc.get_heartbeat(request).await)?;
        Ok(call.observe(&reply.heartbeat)?.token.clone())
    }

    /// The server's version, and the store's health and statistics.
    pub async fn status(&self) -> Result<Status> {
        let (mut rpc, call) = self.call();
        let request = v1::GetStatusRequest { expect: call.expect() };
        let reply = received(rpc.get_status(request).await)?;
        call.observe(&reply.heartbeat)?;
        Ok(reply)
    }

    /// Compacts the whole store.
    pub async fn compact(&self, report: impl FnMut(Progress)) -> Result<()> {
        self.rewrite(false, report).await
    }

    /// Changes the root key to the one in the text of this key file. Only the owner may.
    pub async fn rotate_key(&self, key_file: &str) -> Result<Position> {
        let (mut rpc, call) = self.call();
        let request = v1::RotateKeyRequest { key_file: key_file.to_owned(), expect: call.expect() };
        call.position(received(rpc.rotate_key(request).await)?)
    }

    /// Rewrites every table under a new key. It goes on if the client leaves.
    pub async fn rekey(&self, report: impl FnMut(Progress)) -> Result<()> {
        self.rewrite(true, report).await
    }

    async fn rewrite(&self, rekey: bool, mut report: impl FnMut(Progress)) -> Result<()> {
        let (mut rpc, call) = self.call();
        let mut replies =
            received(rpc.compact(v1::CompactRequest { rekey, expect: call.expect() }).await)?;
        loop {
            let reply = next_message(&mut replies).await?;
            match reply.progress {
                Some(progress) => report(progress),
                None => return call.observe(&reply.heartbeat).map(drop),
            }
        }
    }

    /// Has the server read and authenticate every live file.
    pub async fn verify(&self, mut report: impl FnMut(Progress)) -> Result<Verified> {
        let (mut rpc, call) = self.call();
        let mut replies = received(rpc.verify(v1::VerifyRequest { expect: call.expect() }).await)?;
        loop {
            let reply = next_message(&mut replies).await?;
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
