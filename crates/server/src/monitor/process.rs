//! The usual `process_*` metrics. One that the system does not tell is left out.

use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use prometheus_client::metrics::{counter::ConstCounter, gauge::ConstGauge};
use prometheus_client::registry::Registry;
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, DynamicClockId, clock_gettime_dynamic};

pub(super) struct Process {
    started_at: SystemTime,
}

impl Process {
    pub fn new() -> Self {
        Self { started_at: SystemTime::now() }
    }

    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("process");
        let statm = fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let memory = |field| {
            let pages: u64 = statm.split(' ').nth(field)?.parse().ok()?;
            pages.checked_mul(rustix::param::page_size() as u64).filter(|&bytes| bytes > 0)
        };
        let open = fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as u64);
        let start = self.started_at.duration_since(UNIX_EPOCH).ok().map(|it| it.as_secs());
        let gauges = [
            ("virtual_memory_bytes", "The size of the address space", memory(0)),
            ("resident_memory_bytes", "The memory that is resident", memory(1)),
            ("open_fds", "Open descriptors", open),
            ("max_fds", "The limit on descriptors", getrlimit(Resource::Nofile).current),
            ("start_time_seconds", "When the server started, since 1970", start),
        ];
        for (name, help, value) in gauges {
            value.into_iter().for_each(|it| registry.register(name, help, ConstGauge::new(it)));
        }
        let cpu = clock_gettime_dynamic(DynamicClockId::Known(ClockId::ProcessCPUTime));
        if let Some(time) = cpu.ok().and_then(|time| Duration::try_from(time).ok()) {
            registry.register("cpu_seconds", "CPU time", ConstCounter::new(time.as_secs_f64()));
        }
    }
}
