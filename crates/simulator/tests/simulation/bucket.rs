//! A bucket in memory, whose objects the host can change.

use std::sync::Arc;

use fastrand::Rng;
use futures_util::{FutureExt, TryStreamExt};
use lsm::storage::Storage;
use object_store::{ObjectStore, ObjectStoreExt, memory::InMemory};
use objects::ObjectStorage;
use simulator::Files;

pub struct Bucket {
    store: Arc<InMemory>,
    cache_bytes: u64,
}

fn now<T>(request: impl Future<Output = object_store::Result<T>>) -> T {
    request.now_or_never().unwrap().unwrap()
}

impl Bucket {
    pub fn new(files: &Files, rng: &mut Rng) -> Self {
        let bucket = Self { store: Arc::default(), cache_bytes: [0, 256 << 10][rng.usize(..2)] };
        bucket.replace(files, rng);
        bucket
    }

    /// The bucket as a new process sees it, with an empty cache.
    pub fn storage(&self) -> Arc<dyn Storage> {
        Arc::new(ObjectStorage::on_store(self.store.clone(), self.cache_bytes).unwrap())
    }

    pub fn files(&self) -> Files {
        let mut files = Files::new();
        for (path, bytes) in self.objects() {
            files.entry(path.split_once('/').unwrap().0.into()).or_default().extend(bytes);
        }
        files
    }

    /// Replaces all files. Each is cut into segments at the same offsets as before, or else at
    /// random.
    pub fn replace(&self, files: &Files, rng: &mut Rng) {
        let before = self.objects();
        let mut objects = Files::new();
        for (name, bytes) in files {
            let mut start = 0;
            while start < bytes.len() {
                let path = format!("{name}/{start:012}");
                let len = before.get(&path).map_or_else(|| rng.usize(1..3000), Vec::len);
                objects.insert(path, bytes[start..bytes.len().min(start + len)].into());
                start += len;
            }
        }
        self.set(objects);
    }

    /// Makes an edit that is possible only with objects, such as a gap between segments, and
    /// describes it.
    pub fn edit_an_object(&self, rng: &mut Rng) -> String {
        let mut objects = self.objects();
        let [path, other] = [(); 2].map(|()| rng.choice(objects.keys()).unwrap().clone());
        let mut bytes = objects[&path].clone();
        let others = objects[&other].clone();
        let what = match rng.usize(..5) {
            0 => {
                bytes.clear();
                "delete"
            }
            1 => {
                bytes.truncate(rng.usize(..bytes.len()));
                "leave a gap after"
            }
            2 => {
                bytes.extend(others);
                "overlap the next with"
            }
            3 => {
                objects.insert(other, std::mem::replace(&mut bytes, others));
                "swap"
            }
            _ => {
                let offset = [rng.u64(..5000), u64::MAX][rng.usize(..2)];
                objects.insert(format!("{}/{offset:012}", path.split_once('/').unwrap().0), others);
                "add an object beside"
            }
        };
        objects.insert(path.clone(), bytes);
        objects.retain(|_, bytes| !bytes.is_empty());
        self.set(objects);
        format!("{what} {path}")
    }

    pub fn objects(&self) -> Files {
        let listed: Vec<_> = now(self.store.list(None).try_collect());
        let read = |path| now(now(self.store.get(path)).bytes()).to_vec();
        listed.iter().map(|it| (it.location.to_string(), read(&it.location))).collect()
    }

    pub fn set(&self, objects: Files) {
        self.objects().into_keys().for_each(|path| now(self.store.delete(&path.into())));
        for (path, bytes) in objects {
            now(self.store.put(&path.into(), bytes.into()));
        }
    }
}
