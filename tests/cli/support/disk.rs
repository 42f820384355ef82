//! A real, small file system.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use super::{Process, Sandbox, skip};

impl Sandbox {
    /// Mounts a tmpfs at `disk`, or skips the test. It lives in the returned process's namespace,
    /// and so ends with it.
    pub fn mount_disk(&self, size: &str) -> Option<Process> {
        let script =
            r#"mount -t tmpfs -o "size=$1" tmpfs "$0" && cd "$0" && echo mounted && exec cat"#;
        fs::create_dir(self.path("mount")).unwrap();
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]);
        command.arg(self.path("mount")).arg(size);
        let holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map(Process);
        let mounted = holder.ok().and_then(|mut holder| {
            BufReader::new(holder.0.stdout.take()?).lines().next()?.ok()?;
            symlink(format!("/proc/{}/cwd", holder.0.id()), self.path("disk")).unwrap();
            fs::read_dir(self.path("disk")).ok().map(|_| holder)
        });
        if mounted.is_none() {
            skip("this user may not mount a tmpfs with `unshare --map-root-user --mount`");
        }
        mounted
    }
}
