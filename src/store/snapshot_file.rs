//! A file that `etcdctl snapshot save` has written, from etcd or from a Sealstone server.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use etcd_snapshot::{Error, Snapshot, check_sum};
use lsm::backup::{Archive, Backups};

use crate::failure::{Failure, Result, Status};

/// Opens the file, and says whether it is from a Sealstone server.
pub fn open(path: &Path) -> Result<(File, bool)> {
    let unreadable = |cause| Failure::unreadable(path, cause);
    if path == "-" || !path.metadata().map_err(unreadable)?.is_file() {
        return Err(Failure::usage("a snapshot is not read in order, so it must be a plain file"));
    }
    let (file, mut start) = (File::open(path).map_err(unreadable)?, Vec::new());
    (&file).take(64).read_to_end(&mut start).map_err(unreadable)?;
    Ok((file, Archive::begins(&start)))
}

/// The one backup in a Sealstone server's snapshot.
pub fn backups(path: &Path) -> Result<Backups> {
    let name = path.display();
    match open(path)? {
        (file, true) => match check_sum(&file) {
            Ok(_) => Ok(Archive::open(path)?),
            Err(Error::Io(cause)) => Err(Failure::unreadable(path, cause)),
            Err(error) => Err(Failure::new(Status::Tampered, format_args!("{name} {error}"))),
        },
        (file, false) => Err(Failure::usage(match Snapshot::open(file) {
            Err(Error::Foreign) => format!("{name} is no backup, and no directory of backups"),
            _ => format!("{name} is from etcd; `import --etcd-snapshot` takes it"),
        })),
    }
}
