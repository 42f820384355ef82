//! A limit on a run's memory, which covers its page cache.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A control group of its own for one engine's run. It is removed when this is dropped.
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// Makes a group below `parent`, whose processes may use `mib` MiB between them.
    pub fn create(parent: &Path, mib: u32) -> Result<Self> {
        let path = parent.join(format!("sealstone-compare-{}", std::process::id()));
        fs::create_dir(&path).with_context(|| format!("cannot create {}", path.display()))?;
        let group = Self(path);
        // The two versions of control groups have different names for the limit.
        let names = ["memory.max", "memory.limit_in_bytes"].map(|name| group.0.join(name));
        let limit = names.iter().find(|file| file.exists());
        let limit = limit.with_context(|| format!("{} controls no memory", parent.display()))?;
        fs::write(limit, (u64::from(mib) << 20).to_string()).context("cannot limit memory")?;
        Ok(group)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// Moves this process into the group at `path`.
pub fn join(path: &Path) -> Result<()> {
    fs::write(path.join("cgroup.procs"), std::process::id().to_string())
        .with_context(|| format!("cannot join {}", path.display()))
}
