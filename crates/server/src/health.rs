//! Keeps the standard health service in step with the store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{convert::Infallible, time::Duration};

use sealstone_proto::v1::store_server::SERVICE_NAME;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

/// Background compaction can meet tampering while no call does.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Health {
    db: Arc<lsm::Db>,
    reporter: HealthReporter,
    stopped: AtomicBool,
}

impl Health {
    pub async fn new(db: Arc<lsm::Db>) -> Arc<Self> {
        let health = Self { db, reporter: HealthReporter::new(), stopped: AtomicBool::new(false) };
        health.report(ServingStatus::Serving).await;
        health.refresh().await;
        Arc::new(health)
    }

    pub fn service(&self) -> HealthServer<HealthService> {
        HealthServer::new(HealthService::from_health_reporter(self.reporter.clone()))
    }

    pub async fn monitor(&self) -> Infallible {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            self.refresh().await;
        }
    }

    pub async fn refresh(&self) {
        if !self.stopped.load(Ordering::Relaxed)
            && let Err(error) = self.db.health()
        {
            tracing::error!(%error, "the store is unhealthy");
            self.stop_serving().await;
        }
    }

    /// There is no way back: the store's faults last until it is reopened.
    pub async fn stop_serving(&self) {
        self.report(ServingStatus::NotServing).await;
        self.stopped.store(true, Ordering::Relaxed);
    }

    async fn report(&self, status: ServingStatus) {
        // The empty name stands for the server as a whole.
        for service in ["", SERVICE_NAME] {
            self.reporter.set_service_status(service, status).await;
        }
    }
}
