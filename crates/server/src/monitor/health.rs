//! Keeps the standard health service in step with the store.
//!
//! The server as a whole serves until only a restart can help. The store's service serves only
//! while it takes every write.

use std::sync::Arc;
use std::{convert::Infallible, time::Duration};

use sealstone_proto::v1::store_server::SERVICE_NAME;
use tokio::sync::Mutex;
use tonic_health::ServingStatus::{NotServing, Serving};
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use super::subject::{Condition, Subject};

/// The store is polled, because background work can meet tampering or find room while no call does.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The name that stands for the server as a whole.
const SERVER: &str = "";

pub(crate) struct Health {
    subject: Subject,
    reporter: HealthReporter,
    /// The last condition that was reported. It is locked from the look at the store until the
    /// report, so that an older finding never replaces a newer one.
    reported: Mutex<Option<Condition>>,
}

impl Health {
    pub async fn new(subject: Subject) -> Arc<Self> {
        let health = Self { subject, reporter: HealthReporter::new(), reported: Mutex::default() };
        health.refresh().await;
        Arc::new(health)
    }

    pub fn service(&self) -> HealthServer<HealthService> {
        HealthServer::new(HealthService::from_health_reporter(self.reporter.clone()))
    }

    pub async fn monitor(&self) -> Infallible {
        let mut states = self.subject.member().map(|member| member.shards().groups().changes());
        loop {
            let changed = async { states.as_mut()?.changed().await.ok() };
            tokio::select! {
                () = tokio::time::sleep(POLL_INTERVAL) => {}
                Some(()) = changed => {}
            }
            self.refresh().await;
        }
    }

    pub async fn refresh(&self) {
        let mut reported = self.reported.lock().await;
        let condition = self.subject.condition();
        if *reported == Some(Condition::Failed) || *reported == Some(condition) {
            return;
        }
        // The engine logs the faults that pass, and their end.
        if let Some(Err(error)) = self.subject.backend().map(|it| it.db().lasting_health()) {
            tracing::error!(%error, "the store is unhealthy");
        }
        self.report(condition).await;
        *reported = Some(condition);
    }

    /// Reports for good that nothing is served, as the server is shutting down.
    pub async fn stop_serving(&self) {
        let mut reported = self.reported.lock().await;
        self.report(Condition::Failed).await;
        *reported = Some(Condition::Failed);
    }

    async fn report(&self, condition: Condition) {
        let services = [
            (SERVER, condition != Condition::Failed),
            (SERVICE_NAME, condition == Condition::Serving),
        ];
        for (service, serves) in services {
            let status = if serves { Serving } else { NotServing };
            self.reporter.set_service_status(service, status).await;
        }
    }
}
