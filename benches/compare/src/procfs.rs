//! Peak resident memory of a phase, and other counters of this process.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, panic, thread};

use anyhow::{Context, Result};

const SAMPLE_PERIOD: Duration = Duration::from_millis(2);

/// Peak resident memory in MiB: the process's own, and host memory if there is any.
pub struct Peak {
    pub own: f64,
    pub host: Option<f64>,
}

/// Runs `phase` and returns the kernel's exact high-water mark for it.
pub fn exact_peak<T>(phase: impl FnOnce() -> Result<T>) -> Result<(T, Peak)> {
    fs::write("/proc/self/clear_refs", "5").context("cannot reset the peak of resident memory")?;
    let result = phase()?;
    let status = fs::read_to_string("/proc/self/status")?;
    Ok((result, Peak { own: field(&status, "VmHWM:")? / 1024.0, host: None }))
}

/// Runs `phase` and samples its memory, as the kernel's mark cannot leave host memory out.
pub fn peak_beside_host<T>(phase: impl FnOnce() -> Result<T>) -> Result<(T, Peak)> {
    let (running, finished) = mpsc::channel::<()>();
    let sampler = thread::spawn(move || -> Result<Peak> {
        let mut own = 0.0_f64;
        let mut host = 0.0_f64;
        loop {
            let last = finished.recv_timeout(SAMPLE_PERIOD) != Err(RecvTimeoutError::Timeout);
            let status = fs::read_to_string("/proc/self/status")?;
            let shared = field(&status, "RssShmem:")?;
            own = own.max(field(&status, "VmRSS:")? - shared);
            host = host.max(shared);
            if last {
                return Ok(Peak { own: own / 1024.0, host: Some(host / 1024.0) });
            }
        }
    });
    let result = phase();
    drop(running);
    Ok((result?, sampler.join().unwrap_or_else(|p| panic::resume_unwind(p))?))
}

/// The bytes that this process has passed to write calls: logs, flushes and compactions.
pub fn bytes_written() -> Result<f64> {
    field(&fs::read_to_string("/proc/self/io")?, "wchar:")
}

fn field(text: &str, name: &str) -> Result<f64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    Ok(value.with_context(|| format!("/proc has no field {name}"))?.parse()?)
}
