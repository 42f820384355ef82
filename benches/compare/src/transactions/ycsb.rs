//! YCSB as Treaty runs it: ten operations a transaction, on 10,000 keys chosen uniformly.

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::{Control, Store};

const KEYS: u128 = 10_000;
const OPERATIONS: usize = 10;

/// Each value repeats its key's last byte, so that a read can be checked.
fn value(key: u128) -> [u8; 1000] {
    [key as u8; 1000]
}

pub(super) fn load(store: &dyn Store) -> Result<()> {
    store.load(&Vec::from_iter((0..KEYS).map(|key| (key.to_be_bytes().into(), value(key).into()))))
}

pub(super) fn run_one(
    store: &dyn Store,
    control: Control,
    read_percent: u8,
    rng: &mut Rng,
) -> Result<()> {
    let operations = [(); OPERATIONS].map(|()| (rng.u128(..KEYS), rng.u8(..100) < read_percent));
    store.transact(control, &mut |tx| {
        for (key, reads) in operations {
            if reads {
                let found = tx.get(&key.to_be_bytes(), false)?;
                ensure!(
                    found.is_some_and(|found| found == value(key)),
                    "a read gave a wrong answer"
                );
            } else {
                tx.put(&key.to_be_bytes(), &value(key))?;
            }
        }
        Ok(())
    })
}
