//! A directory or a bucket, as it is named on the command line.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, io};

use lsm::storage::{LocalStorage, Storage};
use objects::{Bucket, ObjectStorage};

use crate::args::StoreArgs;
use crate::failure::{Failure, Result};

const DEFAULT_CACHE: usize = 1 << 30;

/// Where, and how large, the cache of a bucket is.
#[derive(Clone)]
pub struct Cache(PathBuf, u64);

impl Cache {
    pub fn from_args(args: &StoreArgs, default_dir: Option<&Path>) -> Self {
        let dir =
            args.cache_dir.as_deref().or(default_dir).map_or_else(env::temp_dir, PathBuf::from);
        Self(dir, args.cache_size.unwrap_or(DEFAULT_CACHE) as u64)
    }

    pub fn before(&self, bucket: &Bucket) -> io::Result<Arc<dyn Storage>> {
        Ok(Arc::new(ObjectStorage::new(bucket, &self.0, self.1)?))
    }
}

/// With `make`, a directory that is not there is made.
pub fn open(place: &Path, args: &StoreArgs, make: bool) -> Result<Arc<dyn Storage>> {
    let unusable = |cause| format!("cannot use {}: {cause}", place.display());
    match place.to_str().filter(|text| text.contains("://")) {
        Some(url) => {
            let storage = Bucket::from_env(url)
                .and_then(|bucket| Cache::from_args(args, None).before(&bucket));
            storage.map_err(|cause| Failure::usage(unusable(cause)))
        }
        None => directory(place, make).map_err(|cause| Failure::other(unusable(cause))),
    }
}

pub fn directory(path: &Path, make: bool) -> io::Result<Arc<dyn Storage>> {
    let storage = LocalStorage::new(path)?;
    if make {
        storage.make_directory()?;
    }
    Ok(Arc::new(storage))
}
