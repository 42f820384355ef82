//! Settings for S3 as files and people mangle them. Each works, or is refused by its name.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use lsm::storage::Storage;
use objects::{Bucket, ObjectStorage};

use crate::support::{Mock, Run, Sandbox};

const EMPTY: &str = "<ListBucketResult></ListBucketResult>";

fn get_with(sandbox: &Sandbox, service: &Mock, name: &str, value: &[u8]) -> Run {
    let mut command = sandbox.command("get k --dir s3://bucket/store --key-file key");
    command.env_clear().envs(service.as_s3()).env(name, OsStr::from_bytes(value));
    Run::of(&mut command, b"")
}

#[test]
fn white_space_around_a_value_is_dropped() {
    let sandbox = Sandbox::with_store("");
    let service = Mock::http("200 OK", EMPTY);
    for (name, value, sent) in [
        ("AWS_ACCESS_KEY_ID", "tester\n", "Credential=tester/"),
        ("AWS_ACCESS_KEY_ID", "\u{feff}tester\r\n", "Credential=tester/"),
        ("AWS_SESSION_TOKEN", " token\r\n", "x-amz-security-token: token\n"),
        ("AWS_SESSION_TOKEN", "\n", ";x-amz-date,"),
        ("AWS_REGION", "eu-west-1\r", "/eu-west-1/s3/"),
        ("AWS_DEFAULT_REGION", "eu-west-1 ", "/eu-west-1/s3/"),
        ("AWS_ENDPOINT_URL", &format!("{}/\n", service.url), "GET /bucket?"),
        ("AWS_ENDPOINT_URL_S3", &service.url.to_uppercase(), "GET /bucket?"),
    ] {
        get_with(&sandbox, &service, name, value.as_bytes()).fails(6, "holds no store");
        let head = service.requests.try_iter().last().unwrap() + "\n";
        assert!(head.contains(sent), "{name}: {head}");
    }
}

#[test]
fn a_malformed_value_is_named_and_never_shown() {
    let sandbox = Sandbox::with_store("");
    let service = Mock::http("200 OK", EMPTY);
    let address = service.url.strip_prefix("http://").unwrap();
    let cases: [(&str, &[u8]); 15] = [
        ("AWS_ACCESS_KEY_ID", b"hunter2\nmore"),
        ("AWS_ACCESS_KEY_ID", b"\n"),
        ("AWS_SECRET_ACCESS_KEY", b"hunter2\nmore"),
        ("AWS_SECRET_ACCESS_KEY", b"hunter2\xff"),
        ("AWS_SESSION_TOKEN", b"hunter2\rmore"),
        ("AWS_REGION", b"\"hunter2\""),
        ("AWS_DEFAULT_REGION", b"hunter2 # comment"),
        ("AWS_ENDPOINT_URL", address.as_bytes()),
        ("AWS_ENDPOINT_URL_S3", b"localhost:1"),
        ("AWS_ENDPOINT_URL_S3", b"http://"),
        ("AWS_ENDPOINT_URL_S3", b"http://127.0.0.1:99999"),
        ("AWS_ENDPOINT_URL_S3", b"http://user:hunter2@127.0.0.1:1"),
        ("AWS_ENDPOINT_URL_S3", b"http://127.0.0.1:1/\xff"),
        ("AWS_CA_BUNDLE", b"missing.pem"),
        ("AWS_CA_BUNDLE", b"key"),
    ];
    for (name, value) in cases {
        let message = get_with(&sandbox, &service, name, value).fails(2, name);
        assert!(!message.contains("hunter2"), "{message}");
    }
    assert!(service.requests.try_recv().is_err());
}

/// This is how the settings in an unsealing reach the library.
#[test]
fn settings_that_come_from_no_variable_are_checked_too() {
    let service = Mock::http("200 OK", EMPTY);
    let open = |edit: fn(&mut Bucket)| {
        let mut bucket = Bucket::new("s3://bucket/store\n", "tester\n", "scratch\n");
        bucket.endpoint = Some(format!("{}\r\n", service.url));
        edit(&mut bucket);
        ObjectStorage::new(&bucket, std::env::temp_dir(), 0)?.list()
    };
    let refused = |edit, name: &str| {
        let message = open(edit).unwrap_err().to_string();
        assert!(message.contains(name), "{message}");
    };
    assert!(open(|_| {}).unwrap().is_empty());
    refused(|it| it.access_key_id = "a\0b".into(), "AWS_ACCESS_KEY_ID");
    refused(|it| it.session_token = Some(String::from("a\nb").into()), "AWS_SESSION_TOKEN");
    refused(|it| it.region = Some("a\nb".into()), "AWS_REGION");
    refused(|it| it.endpoint = Some("127.0.0.1:1".into()), "AWS_ENDPOINT_URL");
    refused(|it| it.ca = Some("text".into()), "AWS_CA_BUNDLE");
    refused(|it| it.url = "s3://my bucket/store".into(), "s3://BUCKET");
}
