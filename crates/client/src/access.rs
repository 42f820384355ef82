//! Granting and revoking rights, which takes the admin right on the store.

use sealstone_proto::v1;

use crate::client::received;
use crate::{Client, ClientAccess, Grant, Position, Result};

impl Client {
    /// Gives a right to the `client` with this PEM certificate or id. `label` is for people.
    pub async fn grant(&self, client: &str, label: &str, grant: Grant) -> Result<Position> {
        let (mut rpc, call) = self.call();
        let client = client.to_owned();
        let label = label.to_owned();
        let request =
            v1::GrantAccessRequest { client, label, grant: Some(grant), expect: call.expect() };
        call.position(received(rpc.grant_access(request).await)?)
    }

    /// Takes all rights from the `client` with this PEM certificate or id.
    pub async fn revoke(&self, client: &str) -> Result<Position> {
        let (mut rpc, call) = self.call();
        let request = v1::RevokeAccessRequest { client: client.to_owned(), expect: call.expect() };
        call.position(received(rpc.revoke_access(request).await)?)
    }

    /// The clients that have rights, apart from the owner.
    pub async fn access(&self) -> Result<Vec<ClientAccess>> {
        let (mut rpc, call) = self.call();
        let request = v1::ListAccessRequest { freshness: self.freshness, expect: call.expect() };
        let reply = received(rpc.list_access(request).await)?;
        call.observe(&reply.heartbeat)?;
        Ok(reply.clients)
    }
}
