//! Pieces, catalogs and stores that are not the snapshot's.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use lsm::storage::{AppendFile, ReadFile, Storage};
use lsm::{ErrorKind, Import, RootKey};
use simulator::{Disk, Files};

use super::{Old, Source, import_into, key, open, options, run, send_all, tables};

#[test]
fn a_table_with_an_edited_piece_starts_again_in_a_new_file() {
    let source = Source::new(0);
    let export = source.db.export().unwrap();
    let disk = source.disk(Files::new(), 0);
    let mut import = import_into(&disk);
    import.offer(export.catalog()).unwrap();
    let (file, _) = import.wanted().unwrap();
    let table = export.read(&file, 0).unwrap();

    let edited = (0..table.len()).step_by(7).map(|at| {
        let mut bytes = table.clone();
        bytes[at] ^= 1;
        (bytes, ErrorKind::Tampered)
    });
    let misshapen = [table[..10].to_vec(), [&table[..], &[0]].concat()];
    let mut names = Vec::new();
    for (bytes, kind) in edited.chain(misshapen.map(|it| (it, ErrorKind::InvalidInput))) {
        import.write(&file, 0, &bytes[..10]).unwrap();
        assert!(tables(&disk).iter().all(|name| !names.contains(name)));
        names.extend(tables(&disk));
        // A repeated piece, an early one and one of another file change nothing.
        for (file, offset) in [(&*file, 0), (&*file, 11), ("another", 10)] {
            import.write(file, offset, &bytes).unwrap();
        }
        assert_eq!(import.write(&file, 10, &bytes[10..]).unwrap_err().kind(), kind);
        assert_eq!(import.wanted(), Some((file.clone(), 0)));
        assert!(tables(&disk).is_empty());
    }
    assert_eq!(import.switch(options()).unwrap_err().kind(), ErrorKind::InvalidInput);
    send_all(&mut import, &export);
    source.assert_copied_to(&import.switch(options()).unwrap());
}

#[test]
fn only_an_authentic_catalog_of_a_member_is_taken() {
    let source = Source::new(0);
    let catalog = source.db.export().unwrap().catalog().to_vec();
    let disk = source.disk(Files::new(), 0);
    let refusal = |catalog: &[u8]| import_into(&disk).offer(catalog).unwrap_err().kind();
    assert_eq!(refusal(&catalog[1..]), ErrorKind::Tampered);
    let unflagged = open(&source.disk(source.early_files.clone(), 0)).unwrap();
    assert_eq!(refusal(unflagged.export().unwrap().catalog()), ErrorKind::InvalidInput);
    source.db.rotate_key(&RootKey::from_bytes([1; 32])).unwrap();
    assert_eq!(refusal(source.db.export().unwrap().catalog()), ErrorKind::WrongKey);
    assert_eq!(disk.changes(), 0);
}

#[test]
fn no_other_store_passes_for_the_new_one_at_the_switch() {
    let source = Source::new(0);
    let export = source.db.export().unwrap();
    let twin = source.disk(Files::new(), 0);
    run(&mut import_into(&twin), &export, &mut None).unwrap().close().unwrap();
    // Each of these satisfies every heartbeat that the snapshot does.
    for files in [source.early_files.clone(), source.old_files(Old::Fork), twin.files()] {
        let disk = source.disk(Files::new(), 0);
        let host = Swapping { disk: disk.clone(), files, locks: 0.into() };
        let mut import = Import::new(Arc::new(host), &key());
        let refused = run(&mut import, &export, &mut None).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Forked, "{refused}");
        source.assert_copied_to(&run(&mut import, &export, &mut None).unwrap());
    }
}

/// A host that puts `files` in place when the directory is locked for the second time, which is
/// after the switch has written its MANIFEST.
struct Swapping {
    disk: Disk,
    files: Files,
    locks: AtomicU32,
}

impl Storage for Swapping {
    fn lock(&self, shared: bool) -> io::Result<Box<dyn Send + Sync>> {
        if self.locks.fetch_add(1, Relaxed) == 1 {
            self.disk.replace(self.files.clone());
        }
        self.disk.lock(shared)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.disk.list()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn AppendFile>> {
        self.disk.create(name)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadFile>> {
        self.disk.open(name)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.disk.remove(name)
    }

    fn sync_names(&self) -> io::Result<()> {
        self.disk.sync_names()
    }
}
