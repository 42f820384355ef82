//! Key files.

use std::os::unix::fs::PermissionsExt;

use lsm::{Db, ErrorKind, KeyFile};

use crate::support::{Dir, kind, tiny};

#[test]
fn a_saved_key_is_private_and_never_overwritten() {
    let dir = Dir::new();
    let key = KeyFile::generate().unwrap();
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
        let secret = "07".repeat(32);
        let id = id.repeat(16);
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

fn clean_text() -> String {
    let secret = "ab".repeat(32);
    let store = "cd".repeat(16);
    let register = "ef".repeat(32);
    format!(
        "sealstone-key 1\nsecret = {secret}\nstore = {store}\nregister = {register}\nliars = 0\n\
         witness = https://w.example/#top ca=QQ==\nwitness = file:/owners'\n"
    )
}

#[test]
fn a_key_file_as_people_save_and_type_it_reads_as_a_clean_one() {
    let text = clean_text();
    let each_field = |edit: &dyn Fn(&str, &str) -> String| {
        let line = |line: &str| line.split_once(" = ").map_or(line.into(), |it| edit(it.0, it.1));
        text.lines().map(line).collect::<Vec<_>>().join("\n")
    };
    for variant in [
        text.replace('\n', "\r"),
        text.replace('\n', "\r\r\n"),
        text.replace('\n', " # it's \"mine\" = 1\n"),
        text.replace('\n', "\t#\n\n  "),
        text.replace("ab\n", "ab#root\n").replace("0\n", "0#none\n").replace(" 1\n", " 1#a\n"),
        text.replace("sealstone", "Sealstone").replace("ab", "AB"),
        text.replace("= ab", "= 0xab"),
        text.replace(" = ", "\u{a0}=\t"),
        each_field(&|name, value| format!("{name}={value}")),
        each_field(&|name, value| format!("{} = {value}", name.to_uppercase())),
        each_field(&|name, value| format!("{name} = \"{value}\" # quoted")),
        each_field(&|name, value| format!("{name} = '{value}'")),
        each_field(&|name, value| format!("{name} = \u{201c}{value}\u{201d}")),
    ] {
        assert_eq!(*KeyFile::parse(&variant).expect(&variant).to_text(), text, "{variant}");
    }
}

#[test]
fn a_key_file_that_cannot_be_read_is_refused_for_the_right_reason() {
    let dir = Dir::new();
    let text = clean_text();
    let edited = |from: &str, to: &str| text.replacen(from, to, 1).into_bytes();
    for (bytes, reason) in [
        (edited("= ab", "= \"ab"), "line 2 of the key file has a quote"),
        (edited("https://w.example/#top", "'https://w'"), "line 6 of the key file has a quote"),
        (edited("ab\n", "ab ; mine\n"), "line 2 of the key file has more after its digits"),
        (edited("abab", "abOb"), "line 2 of the key file has something other than a hexadecimal"),
        (edited("abab", "ab ab"), "line 2 of the key file has a space among its digits"),
        (edited("abab", "ab"), "line 2 of the key file has 62 hexadecimal digits, and needs 64"),
        (edited("secret =", "secret:"), "line 2 of the key file is not `name = value`"),
        (edited("witness =", "witness:"), "line 6 of the key file is not `name = value`"),
        (edited("secret", "secert"), "line 2 of the key file has an unknown field"),
        (text.replace('\n', "\r").replace("= 0", "= none").into(), "line 5 of the key file"),
        (text.replace('\n', "\r\n").replace("= 0", "= none").into(), "line 5 of the key file"),
        (text.replace('\n', " ").into(), "the first line"),
        (format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(), "as UTF-8"),
        (text.encode_utf16().flat_map(u16::to_le_bytes).collect(), "in UTF-8"),
        ([text.as_bytes(), b"# caf\xe9"].concat(), "save it as UTF-8"),
        (Vec::new(), "it is empty"),
        (text.repeat(1000).into(), "256 KiB"),
    ] {
        std::fs::write(dir.path().join("key"), bytes).unwrap();
        let message = KeyFile::load(dir.path().join("key")).unwrap_err().to_string();
        assert!(message.contains(reason) && !message.contains("abab"), "{reason}: {message}");
    }
}
