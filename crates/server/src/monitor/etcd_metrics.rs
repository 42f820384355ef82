//! The metrics that etcd's standard dashboard and alerts read, under its names.

use std::sync::Arc;
use std::time::Instant;

use backend::{Group, Meters};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use rpc::Account;
use tonic::{Code, Status};

use super::subject::Subject;

/// Prometheus's default buckets, in seconds.
const BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

type Label = (&'static str, &'static str);

pub(crate) struct EtcdMetrics {
    pub meters: Arc<Meters>,
    started: Family<[Label; 3], Counter>,
    handled: Family<[Label; 4], Counter>,
    seconds: Family<[Label; 3], Histogram>,
}

/// A call under way. If it is dropped before its end, its client has cancelled it.
pub(crate) struct CountedCall<'a> {
    metrics: &'a EtcdMetrics,
    labels: [Label; 3],
    start: Instant,
    code: Code,
}

impl EtcdMetrics {
    pub(super) fn new() -> Self {
        Self {
            meters: Arc::default(),
            started: Family::default(),
            handled: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
        }
    }

    /// `path` is one of the server's own names, and never what a client sent.
    pub fn begin_call(&self, path: &'static str) -> CountedCall<'_> {
        let (service, method) = path.trim_start_matches('/').split_once('/').unwrap_or_default();
        let kind = match method {
            "Watch" | "LeaseKeepAlive" => "bidi_stream",
            "RangeStream" | "Snapshot" | "Observe" => "server_stream",
            _ => "unary",
        };
        let labels = [("grpc_method", method), ("grpc_service", service), ("grpc_type", kind)];
        self.started.get_or_create(&labels).inc();
        CountedCall { metrics: self, labels, start: Instant::now(), code: Code::Cancelled }
    }

    /// A server that does not speak etcd's API has none of these. A member without a store has those
    /// that say so.
    pub(super) fn register(&self, registry: &mut Registry, subject: &Subject, account: &Account) {
        let backend = subject.backend();
        let feed = backend.as_ref().and_then(|backend| backend.feed());
        if backend.is_some() && feed.is_none() {
            return;
        }
        let grpc = registry.sub_registry_with_prefix("grpc_server");
        grpc.register("started", "Calls that have begun", self.started.clone());
        grpc.register("handled", "Calls that have ended", self.handled.clone());
        grpc.register("handling_seconds", "The time of a call", self.seconds.clone());

        let registry = registry.sub_registry_with_prefix("etcd");
        self.register_meters(registry);
        let (received, sent) = account.traffic();
        for (way, bytes) in [("received", received), ("sent", sent)] {
            let name = format!("network_client_grpc_{way}_bytes");
            registry.register(name, "Of clients' messages", ConstCounter::new(bytes));
        }
        let version = Family::<[Label; 1], Gauge>::default();
        version.get_or_create(&[("server_version", etcd::VERSION)]).set(1);
        registry.register("server_version", "The version of etcd that is spoken", version);

        let has_leader = feed.is_some_and(|feed| feed.check_leader().is_ok());
        let leads =
            has_leader && subject.member().is_none_or(|it| it.group().inspect(|it| it.leads()));
        let indexes = backend.as_ref().map(|backend| {
            let own = || {
                let sequence = backend.db().stats().sequence;
                (sequence, sequence)
            };
            backend.group().map_or_else(own, Group::indexes)
        });
        let size = backend.as_ref().map(|backend| backend.size());
        let state = feed.map(|feed| feed.current().state);
        let revision = state.map(|it| it.revision.cast_unsigned());
        let compacted = state.map(|it| it.compacted.max(0).cast_unsigned());
        let quota = feed.and_then(|feed| feed.settings().quota());
        let gauges = [
            ("server_has_leader", "1 while there is a leader", Some(has_leader.into())),
            ("server_is_leader", "1 while this member leads", Some(leads.into())),
            (
                "server_proposals_committed_total",
                "The last that is committed",
                indexes.map(|it| it.0),
            ),
            ("server_proposals_applied_total", "The last that is applied", indexes.map(|it| it.1)),
            ("server_quota_backend_bytes", "The quota, if there is one", quota),
            ("mvcc_db_total_size_in_bytes", "The size of the store", size),
            ("mvcc_db_total_size_in_use_in_bytes", "The size of the store", size),
            ("debugging_mvcc_current_revision", "The newest revision", revision),
            ("debugging_mvcc_compact_revision", "The compacted revision", compacted),
        ];
        for (name, help, value) in gauges {
            value
                .into_iter()
                .for_each(|it| registry.register(name, help, ConstGauge::<u64>::new(it)));
        }
    }

    fn register_meters(&self, registry: &mut Registry) {
        let meters = &*self.meters;
        let histograms = [
            ("disk_wal_fsync_duration_seconds", "Syncs of a log", &meters.log_syncs),
            ("disk_backend_commit_duration_seconds", "Applying commands", &meters.applies),
        ];
        histograms
            .into_iter()
            .for_each(|(name, help, it)| registry.register(name, help, it.clone()));
        let counters = [
            ("server_leader_changes_seen", "New leaders", &meters.leader_changes),
            ("server_proposals_failed", "Writes that got no answer", &meters.failed_proposals),
        ];
        counters.into_iter().for_each(|(name, help, it)| registry.register(name, help, it.clone()));
        let gauges = [
            ("server_proposals_pending", "Writes under way", &meters.pending_proposals),
            ("debugging_mvcc_watch_stream_total", "Streams of watches", &meters.watch_streams),
            ("debugging_mvcc_watcher_total", "Watches", &meters.watches),
        ];
        gauges.into_iter().for_each(|(name, help, it)| registry.register(name, help, it.clone()));
    }
}

impl CountedCall<'_> {
    pub fn end(mut self, outcome: &Result<(), Status>) {
        self.code = outcome.as_ref().map_or_else(Status::code, |()| Code::Ok);
    }
}

impl Drop for CountedCall<'_> {
    fn drop(&mut self) {
        let [method, service, kind] = self.labels;
        let code = ("grpc_code", CODES.get(self.code as usize).copied().unwrap_or("Unknown"));
        self.metrics.handled.get_or_create(&[code, method, service, kind]).inc();
        self.metrics
            .seconds
            .get_or_create(&self.labels)
            .observe(self.start.elapsed().as_secs_f64());
    }
}

/// Go's names for gRPC's codes, in the order of their numbers.
const CODES: [&str; 17] = [
    "OK",
    "Canceled",
    "Unknown",
    "InvalidArgument",
    "DeadlineExceeded",
    "NotFound",
    "AlreadyExists",
    "PermissionDenied",
    "ResourceExhausted",
    "FailedPrecondition",
    "Aborted",
    "OutOfRange",
    "Unimplemented",
    "Internal",
    "Unavailable",
    "DataLoss",
    "Unauthenticated",
];
