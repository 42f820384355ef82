//! The usual `process_*` metrics. One that the system does not tell is left out.
//!
//! They are read from `/proc`. For the time or a page's size, `rustix` needs the auxiliary vector, and
//! under Gramine it panics for lack of that.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use prometheus_client::metrics::{counter::ConstCounter, gauge::ConstGauge};
use prometheus_client::registry::Registry;
use rustix::process::{Resource, getrlimit};

/// Linux tells CPU time in these units, on every architecture that Sealstone runs on.
const TICKS_A_SECOND: f64 = 100.0;

pub(super) struct Process {
    started_at: SystemTime,
}

impl Process {
    pub fn new() -> Self {
        Self { started_at: SystemTime::now() }
    }

    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("process");
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let memory = |field| {
            let kib =
                status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"))?;
            kib.trim().parse::<u64>().ok()?.checked_mul(1 << 10)
        };
        let open = fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as u64);
        let start = self.started_at.duration_since(UNIX_EPOCH).ok().map(|it| it.as_secs());
        let gauges = [
            ("virtual_memory_bytes", "The size of the address space", memory("VmSize:")),
            ("resident_memory_bytes", "The memory that is resident", memory("VmRSS:")),
            ("open_fds", "Open descriptors", open),
            ("max_fds", "The limit on descriptors", getrlimit(Resource::Nofile).current),
            ("start_time_seconds", "When the server started, since 1970", start),
        ];
        for (name, help, value) in gauges {
            value.into_iter().for_each(|it| registry.register(name, help, ConstGauge::new(it)));
        }
        // Gramine always says 0.
        if let Some(seconds) = cpu_seconds().filter(|&seconds| seconds > 0.0) {
            registry.register("cpu_seconds", "CPU time", ConstCounter::new(seconds));
        }
    }
}

/// The times in the program and in the kernel are the fields 14 and 15. The name, which is field 2, may
/// hold spaces.
fn cpu_seconds() -> Option<f64> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(times.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()? / TICKS_A_SECOND)
}
