//! Rights, under mutual TLS.

mod every_method;
pub mod exact;
mod in_flight;

use owner::{Authority, Identity};
use sealstone_client::{
    Batch, Client, ConnectOptions, Grant, Reason, Right, Scan, TransactionOptions,
};
use server::Transport;
use tonic::transport::{self, Certificate, Channel, ClientTlsConfig, Endpoint};

use crate::etcd_api::Etcd;
use crate::fixture::{Fixture, fill, reconnect, refusal};

pub struct Site {
    pub fixture: Fixture,
    pub authority: Authority,
    pub server_certificate: String,
}

impl Site {
    pub fn new() -> Self {
        let authority = Authority::generate().unwrap();
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let certificate = own.cert.pem();
        let key = own.signing_key.serialize_pem();
        let parts =
            [&certificate, &key, &authority.client_ca.certificate, &authority.owner.certificate];
        let [a, b, c, d] = parts.map(String::as_bytes);
        let fixture =
            Fixture::with(lsm::Options::default(), Transport::mutual_tls(a, b, c, d).unwrap());
        Self { fixture, authority, server_certificate: certificate }
    }

    fn url(&self) -> String {
        format!("https://{}", self.fixture.address)
    }

    pub async fn connect(&self, who: &Identity) -> Client {
        let options = ConnectOptions::default()
            .ca(&self.server_certificate)
            .identity(&who.certificate, &who.key);
        Client::connect(&self.url(), options).await.unwrap()
    }

    pub async fn channel(&self, who: Option<&Identity>) -> Option<Channel> {
        let mut tls =
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&self.server_certificate));
        if let Some(who) = who {
            tls = tls.identity(transport::Identity::from_pem(&who.certificate, &who.key));
        }
        Endpoint::from_shared(self.url()).unwrap().tls_config(tls).unwrap().connect().await.ok()
    }

    pub async fn owner(&self) -> Client {
        self.connect(&self.authority.owner).await
    }

    pub async fn client_with(
        &self,
        right: Right,
        keyspace: Option<&str>,
        prefix: &str,
    ) -> Identity {
        self.client_named("client", right, keyspace, prefix).await
    }

    pub async fn client_named(
        &self,
        name: &str,
        right: Right,
        keyspace: Option<&str>,
        prefix: &str,
    ) -> Identity {
        let who = self.authority.issue_client(name).unwrap();
        let grant = Grant {
            right: right.into(),
            keyspace: keyspace.map(String::from),
            prefix: prefix.into(),
        };
        self.owner().await.grant(&who.certificate, "", grant).await.unwrap();
        who
    }
}

#[tokio::test]
async fn revocation_reaches_open_scans_and_transactions_and_survives_a_restart() {
    let mut site = Site::new();
    let owner = site.owner().await;
    let who = site.client_with(Right::Write, None, "").await;
    let client = site.connect(&who).await;
    let kept = site.client_with(Right::Read, None, "").await;
    fill(&owner, 2000, 10_000).await;
    let scan = client.scan(Scan::all()).await.unwrap();
    let tx = client.begin(TransactionOptions::default()).await.unwrap();
    tx.put("k", "buffered").await.unwrap();

    owner.revoke(&who.certificate).await.unwrap();
    let calls =
        [refusal(client.get("k").await), refusal(scan.collect().await), refusal(tx.commit().await)];
    assert_eq!(calls, [Reason::PermissionDenied; 3]);
    assert_eq!(owner.get("k").await.unwrap(), None);

    site.fixture.stop().await;
    site.fixture.start("live");
    assert_eq!(refusal(site.connect(&who).await.get("k").await), Reason::PermissionDenied);
    site.connect(&kept).await.get("k").await.unwrap();
}

#[tokio::test]
async fn bringing_back_revoked_rights_is_a_rollback() {
    let mut site = Site::new();
    let who = site.client_with(Right::Read, None, "").await;
    site.fixture.stop().await;
    site.fixture.copy("live", "old");
    site.fixture.start("live");
    let owner = site.owner().await;
    owner.revoke(&who.certificate).await.unwrap();
    site.fixture.stop().await;
    site.fixture.start("old");
    reconnect(&owner).await;
    assert_eq!(refusal(owner.access().await), Reason::RolledBack);
}

#[tokio::test]
async fn a_client_sees_and_settles_only_what_is_its_own() {
    let site = Site::new();
    let owner = site.owner().await;
    owner.create_keyspace("hidden").await.unwrap();
    let a = site.connect(&site.client_with(Right::Write, Some("default"), "a").await).await;
    let b = site.connect(&site.client_with(Right::Write, Some("default"), "b").await).await;
    assert_eq!(a.keyspaces().await.unwrap(), ["default"]);
    for name in ["hidden", "absent"] {
        assert_eq!(refusal(a.keyspace(name).get("a").await), Reason::PermissionDenied);
    }

    assert!(!b.resolve_request("id").await.unwrap());
    assert!(
        !a.write_once(std::mem::take(Batch::new().put("a", "")), "id").await.unwrap().is_repeat
    );
    a.begin(TransactionOptions::default()).await.unwrap().prepare("p").await.unwrap();
    let full_name = owner.prepared().await.unwrap().remove(0);
    assert_eq!(
        (a.prepared().await.unwrap(), b.prepared().await.unwrap()),
        (vec!["p".into()], vec![])
    );
    for name in ["p", &full_name] {
        assert_eq!(refusal(b.rollback_prepared(name).await), Reason::NotPrepared);
    }
    owner.rollback_prepared(&full_name).await.unwrap();
}

#[tokio::test]
async fn the_rights_themselves_are_out_of_reach() {
    let site = Site::new();
    let owner = site.owner().await;
    site.client_with(Right::Read, None, "").await;
    assert_eq!(owner.keyspaces().await.unwrap(), ["default"]);
    let refused = [
        refusal(owner.keyspace(".access").put("k", "v").await),
        refusal(owner.drop_keyspace(".access").await),
        refusal(owner.revoke(&site.authority.owner.certificate).await),
        refusal(owner.revoke("nonsense").await),
        refusal(owner.grant(&"0".repeat(32), "", Grant::default()).await),
    ];
    assert_eq!(refused, [Reason::InvalidInput; 5]);
}

#[tokio::test]
async fn watches_and_leases_respect_rights() {
    let mut site = Site::new();
    site.fixture.restart_with_etcd(Default::default()).await;
    let who = site.client_with(Right::Write, Some(".etcd"), "k").await;
    let mut owner = Etcd(site.channel(Some(&site.authority.owner)).await.unwrap());
    let mut client = Etcd(site.channel(Some(&who)).await.unwrap());
    assert!(
        client.watch("other", |_| {}).await.created.cancel_reason.contains("permission denied")
    );

    owner.grant(7, 600).await;
    owner.put_with_lease("other", "", 7).await;
    let revoked = client.leases().lease_revoke(etcd::wire::LeaseRevokeRequest { id: 7 }).await;
    assert_eq!(revoked.unwrap_err().message(), "etcdserver: permission denied");

    let mut watch = client.watch("k", |_| {}).await;
    client.put("k", "seen").await;
    assert_eq!(watch.next().await.events.len(), 1);
    site.owner().await.revoke(&who.certificate).await.unwrap();
    owner.put("k", "unseen").await;
    let last = watch.next().await;
    assert!(last.canceled && last.events.is_empty());
}
