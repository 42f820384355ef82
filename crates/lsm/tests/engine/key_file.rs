//! Key files.

use std::os::unix::fs::PermissionsExt;

use lsm::{Db, ErrorKind, KeyFile};

use crate::support::{Dir, kind, tiny};

#[test]
fn a_saved_key_is_private_and_never_overwritten() {
    let (dir, key) = (Dir::new(), KeyFile::generate().unwrap());
    let path = dir.path().join("key");
    key.save_new(&path).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(kind(KeyFile::generate().unwrap().save_new(&path)), Some(ErrorKind::AlreadyExists));
    assert_eq!(KeyFile::load(&path).unwrap().to_text(), key.to_text());
}

#[test]
fn only_optional_fields_may_be_unknown_and_no_error_shows_the_secret() {
    let secret = "ab".repeat(32);
    let text = format!("sealstone-key 1\nsecret = {secret}\n");
    let edited = format!("\u{feff}# mine\r\n{}x-note = hello", text.replace('\n', "\r\n"));
    assert_eq!(*KeyFile::parse(&edited).unwrap().to_text(), text);
    for (bad, wanted) in [
        (format!("{text}escrow = somewhere"), ErrorKind::NewerFormat),
        (format!("{text}witness = somewhere"), ErrorKind::InvalidInput),
        (format!("{text}register = {secret}\nliars = 0"), ErrorKind::InvalidInput),
        (format!("{text}register = {secret}\nliars = 1\nwitness = a"), ErrorKind::InvalidInput),
        (text.replace("key 1", "key 2"), ErrorKind::NewerFormat),
        (format!("{text}secret = {secret}"), ErrorKind::InvalidInput),
        (text.replacen("abab", "", 1), ErrorKind::InvalidInput),
        (secret.clone(), ErrorKind::InvalidInput),
    ] {
        let error = KeyFile::parse(&bad).unwrap_err();
        assert_eq!(error.kind(), wanted);
        assert!(!error.to_string().contains("abab"));
    }
}

#[test]
fn a_key_file_that_names_a_store_opens_no_other() {
    let for_store = |id: &str| {
        let (secret, id) = ("07".repeat(32), id.repeat(16));
        KeyFile::parse(&format!("sealstone-key 1\nsecret = {secret}\nstore = {id}")).unwrap()
    };
    let dir = Dir::new();
    assert_eq!(
        Db::create(dir.path(), for_store("11"), tiny()).unwrap().stats().store_id,
        "11".repeat(16)
    );
    assert_eq!(kind(Db::open(dir.path(), for_store("22"), tiny())), Some(ErrorKind::WrongKey));
    assert_eq!(kind(dir.open(tiny())), None);
}
