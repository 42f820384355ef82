//! Granting and revoking rights, which takes the admin right on the store.

use sealstone_proto::v1;

use crate::failover::Effect;
use crate::{Client, ClientAccess, Grant, Position, Result};

impl Client {
    /// Gives a right to the `client` with this PEM certificate or id. A `label` that is not empty
    /// becomes the client's name in [`access`](Self::access), and otherwise its certificate's name does.
    ///
    /// # Errors
    ///
    /// Fails with [`InvalidInput`](crate::Reason::InvalidInput) if `client` or `grant` is
    /// malformed, if `client` is the owner, or if the server has no mutual TLS. Fails with
    /// [`LimitExceeded`](crate::Reason::LimitExceeded) if the client would have over 256 grants, or
    /// all clients' grants would take over 8 MiB. It can also fail as [any write](Self#errors) can.
    pub async fn grant(&self, client: &str, label: &str, grant: Grant) -> Result<Position> {
        let call = self.call();
        let client = client.to_owned();
        let label = label.to_owned();
        let request =
            v1::GrantAccessRequest { client, label, grant: Some(grant), expect: call.expect() };
        let reply = self
            .send(Effect::Once, request, async |mut rpc, it| rpc.grant_access(it).await)
            .await?;
        call.position(reply)
    }

    /// Takes all rights from the `client` with this PEM certificate or id.
    ///
    /// # Errors
    ///
    /// Fails with [`InvalidInput`](crate::Reason::InvalidInput) if `client` is malformed or is the
    /// owner, or if the server has no mutual TLS. It can also fail as [any write](Self#errors) can.
    pub async fn revoke(&self, client: &str) -> Result<Position> {
        let call = self.call();
        let request = v1::RevokeAccessRequest { client: client.to_owned(), expect: call.expect() };
        let reply = self
            .send(Effect::Once, request, async |mut rpc, it| rpc.revoke_access(it).await)
            .await?;
        call.position(reply)
    }

    /// Takes one `grant` from a `client`, if it has just that one, and leaves its others.
    ///
    /// # Errors
    ///
    /// Fails as [`revoke`](Self::revoke) does, and if `grant` is malformed.
    pub async fn revoke_grant(&self, client: &str, grant: Grant) -> Result<Position> {
        let (call, client) = (self.call(), client.to_owned());
        let request = v1::RevokeGrantRequest { client, grant: Some(grant), expect: call.expect() };
        let reply = self
            .send(Effect::Once, request, async |mut rpc, it| rpc.revoke_grant(it).await)
            .await?;
        call.position(reply)
    }

    /// Makes the `client` with this PEM certificate or id the owner. This client must be the owner, and
    /// is left with no rights.
    ///
    /// # Errors
    ///
    /// Fails with [`InvalidInput`](crate::Reason::InvalidInput) if `client` is malformed, has rights, or
    /// has been the owner before. It can also fail as [any write](Self#errors) can.
    pub async fn replace_owner(&self, client: &str) -> Result<Position> {
        let call = self.call();
        let request = v1::ReplaceOwnerRequest { client: client.to_owned(), expect: call.expect() };
        let reply = self
            .send(Effect::Once, request, async |mut rpc, it| rpc.replace_owner(it).await)
            .await?;
        call.position(reply)
    }

    /// The clients that have rights, apart from the owner.
    ///
    /// # Errors
    ///
    /// Fails with [`PermissionDenied`](crate::Reason::PermissionDenied) without the admin right on
    /// the store, or as [any read](Self#errors) can.
    pub async fn access(&self) -> Result<Vec<ClientAccess>> {
        let call = self.call();
        let request = v1::ListAccessRequest { freshness: self.freshness, expect: call.expect() };
        let reply =
            self.send(Effect::Read, request, async |mut rpc, it| rpc.list_access(it).await).await?;
        call.observe(&reply.heartbeat)?;
        Ok(reply.clients)
    }
}
