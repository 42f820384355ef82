//! A large table is written back while it is built.

use simulator::{Disk, Fault, Platform};

use super::{create, open, options};
use crate::seeds;

#[test]
fn a_table_whose_writeback_failed_is_never_used() {
    let value = vec![1; 5 << 20];
    let options = options(16 << 20, 16 << 20).memory_budget(64 << 20);
    let (disk, db) = create(options.clone());
    db.put("large", &value).unwrap();
    db.close().unwrap();
    let files = disk.files();
    seeds::at_every_step(10, |step| {
        let disk = Disk::new(Platform::Posix, step.into(), files.clone());
        let db = open(&disk, options.clone());
        disk.plan(Fault::WriteError, step.into());
        let rekeyed = db.rekey(|_| {});
        let struck = disk.struck().is_some();
        assert!(struck || rekeyed.is_ok());

        let db = open(&disk.cut_power(), options.clone());
        assert!(db.get("large").unwrap().unwrap() == value);
        struck
    });
}
