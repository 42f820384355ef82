//! A store in a directory or a bucket, opened by this process.

use std::path::Path;
use std::sync::Arc;

use interchange::Record;
use lsm::storage::Storage;
use lsm::{Batch, Db, Durability, ErrorKind, KeyFile, Keyspace, Options};

use super::report::{Figures, Verified, figures};
use super::{Access, Records, Store, place};
use crate::args::{self, CreationArgs, StoreArgs};
use crate::failure::{Failure, Result};
use crate::progress::Progress;
use crate::{files, output};

const DEFAULT_HOST_MEMORY: usize = 1 << 30;

/// All that it takes to open or create a store.
pub struct Location {
    pub storage: Arc<dyn Storage>,
    pub key: KeyFile,
    pub options: Options,
}

impl Location {
    pub fn from_args(args: &StoreArgs) -> Result<Self> {
        Self::new(args, false)
    }

    /// Makes the directory if it is not there.
    pub fn creating(args: &StoreArgs) -> Result<Self> {
        Self::new(args, true)
    }

    fn new(args: &StoreArgs, make: bool) -> Result<Self> {
        if args.endpoint.is_some() {
            return Err(Failure::usage("this command takes --dir and --key-file, not --endpoint"));
        }
        let (Some(dir), Some(key_file)) = (&args.dir, &args.key_file) else {
            return Err(Failure::usage(
                "name a store with --dir DIR --key-file FILE, or a server with --endpoint URL",
            ));
        };
        let (key, options) = (key(key_file)?, options(args)?);
        Ok(Self { storage: place::open(dir, args, make)?, key, options })
    }

    pub fn with_creation(mut self, creation: &CreationArgs) -> Self {
        if let Some(suite) = creation.suite {
            self.options = self.options.suite(suite);
        }
        if let Some(compression) = creation.compression {
            self.options = self.options.compression(compression);
        }
        self
    }

    pub fn create(&self) -> lsm::Result<Db> {
        Db::create_in(self.storage.clone(), &self.key, self.options.clone())
    }

    pub fn open(&self, access: Access) -> lsm::Result<Db> {
        let options = self.options.clone().read_only(access == Access::Read);
        let db = Db::open_in(self.storage.clone(), &self.key, options)?;
        match db.stats().torn_bytes_dropped {
            0 => {}
            torn => output::note(format_args!(
                "sealstone: left out the last {torn} bytes of the log, a write that a crash cut off"
            )),
        }
        Ok(db)
    }

    pub fn open_or_create(&self) -> lsm::Result<Db> {
        match self.open(Access::Write) {
            Err(error) if error.kind() == ErrorKind::NotAStore => {
                let db = self.create()?;
                output::note(format_args!("Created an empty store in {}", self.storage.label()));
                Ok(db)
            }
            opened => opened,
        }
    }
}

pub fn key(file: &Path) -> Result<KeyFile> {
    KeyFile::load(file).map_err(|error| match error.kind() {
        ErrorKind::Io => Failure::usage(error).with_note("`sealstone keygen FILE` makes a key."),
        _ => error.into(),
    })
}

/// A key that a store is about to move to. The run that wrote it may have been killed before its sync.
pub fn saved_key(file: &Path) -> Result<KeyFile> {
    let key = key(file)?;
    files::settle(file).map(|()| key)
}

pub fn named_key(args: &StoreArgs) -> Result<KeyFile> {
    key(args
        .key_file
        .as_ref()
        .ok_or_else(|| Failure::usage("this command takes --key-file FILE"))?)
}

pub fn options(args: &StoreArgs) -> Result<Options> {
    let mut options = Options::default().connector(witness::connect);
    if let Some(timeout) = args.witness_timeout {
        options = options.witness_timeout(timeout);
    }
    if let Some(heartbeat) = &args.expect {
        options = options.expect(heartbeat.clone());
    }
    if let Some(bytes) = args.memory_budget {
        options = options.memory_budget(bytes);
    }
    match (&args.host_memory, args.host_memory_size) {
        (Some(file), size) => Ok(options.host_memory(file, size.unwrap_or(DEFAULT_HOST_MEMORY))),
        (None, Some(_)) => Err(Failure::usage("--host-memory-size needs --host-memory FILE")),
        (None, None) => Ok(options),
    }
}

pub(super) struct Local {
    db: Db,
    keyspace: Keyspace,
}

impl Local {
    pub(super) fn open(args: &StoreArgs, access: Access) -> Result<Self> {
        if args.tls.is_given() {
            return Err(Failure::usage("the --tls options go with --endpoint or with `serve`"));
        }
        let location = Location::from_args(args)?;
        // With witnesses, the open makes a read fresh and the close makes a write stable.
        let needs_witness = args.durability == Some(args::Durability::Stable)
            || args.freshness == Some(args::Freshness::Fresh);
        if needs_witness && location.key.witnesses().is_none() {
            return Err(Failure::usage(
                "stable and fresh need a witness, and the key file names none",
            ));
        }
        let db = location.open(access)?;
        let keyspace = db.keyspace(args.keyspace.as_deref().unwrap_or(db.name()))?;
        Ok(Self { db, keyspace })
    }
}

impl Store for Local {
    fn get(&self, key: Vec<u8>) -> Result<Option<Vec<u8>>> {
        Ok(self.keyspace.get(key)?)
    }

    fn scan(&self, prefix: Vec<u8>, reverse: bool) -> Result<Records<'_>> {
        let records = self.keyspace.prefix(prefix).map(|entry| {
            let (key, value) = entry?;
            Ok(Record { key, value })
        });
        Ok(if reverse { Box::new(records.rev()) } else { Box::new(records) })
    }

    fn put(&self, records: Vec<Record>, durability: Durability) -> Result<()> {
        let mut batch = Batch::new();
        for Record { key, value } in records {
            batch.put_in(&self.keyspace, key, value);
        }
        self.db.write(batch, durability)?;
        Ok(())
    }

    fn delete(&self, key: Vec<u8>) -> Result<()> {
        self.keyspace.delete(key)?;
        self.db.sync()?;
        Ok(())
    }

    fn create_keyspace(&self, name: &str) -> Result<()> {
        self.db.create_keyspace(name)?;
        Ok(())
    }

    fn drop_keyspace(&self, name: &str) -> Result<()> {
        self.db.drop_keyspace(name)?;
        Ok(())
    }

    fn keyspaces(&self) -> Result<Vec<String>> {
        Ok(self.db.keyspaces()?)
    }

    fn heartbeat(&self) -> Result<String> {
        Ok(self.db.heartbeat()?.to_string())
    }

    fn verify(&self, progress: &mut Progress) -> Result<Verified> {
        let found = self.db.verify_with(|step| progress.bytes(step.done, step.total))?;
        Ok(Verified { files: found.files, bytes: found.bytes, entries: found.entries })
    }

    fn compact(&self, rekey: bool, progress: &mut Progress) -> Result<()> {
        let report = |step: lsm::Progress| progress.bytes(step.done, step.total);
        Ok(if rekey { self.db.rekey(report) } else { self.db.compact_with(report) }?)
    }

    fn stats(&self) -> Result<Figures> {
        Ok(figures!(self.db.stats()))
    }

    fn close(&self) -> Result<()> {
        Ok(self.db.close()?)
    }
}
