//! What a sealed server does for someone who is not its owner.

use super::*;
use crate::support::Mock;

const SECRET: &str = "WORDS-OF-AN-INTERNAL-SERVICE";

fn unseal_with_bucket(site: &Site, ca: &str, service: &Mock) -> Run {
    let options = format!("--ca {ca} --key-file key {SKIP} --bucket s3://internal/x");
    Run::of(site.unseal_command(&options).envs(service.as_s3()), b"")
}

#[test]
fn a_server_that_names_its_owner_does_nothing_for_anyone_else() {
    let site = Site::new("");
    site.sandbox
        .run("serve --sealed --dir store --listen 127.0.0.1:0 --owner-ca key")
        .fails(2, "PEM");
    let _server = site.start("store --owner-ca ca/enclave-ca.pem");
    // The stranger has all of the owner's certificates, but not the one key.
    site.sandbox.run("ca init other").ok();
    for name in ["enclave-ca.pem", "client-ca.pem", "owner/client.pem", "owner/client.key"] {
        let [from, to] = ["ca", "other"].map(|dir| site.sandbox.path(dir).join(name));
        fs::copy(from, to).unwrap();
    }
    let service = Mock::http("404 Not Found", "");
    unseal_with_bucket(&site, "other", &service).fails(6, "only its owner");
    assert!(service.requests.try_recv().is_err() && !site.sandbox.path("store").exists());

    site.unseal("--create").ok();
    site.run("owner", "put k v").ok();
}

#[test]
fn no_reply_from_a_bucket_is_shown() {
    let site = Site::new("");
    let _server = site.start("store");
    let listing = |key: &str, size: &str| {
        let date = "<LastModified>2026-01-01T00:00:00Z</LastModified>";
        format!("<List><Contents><Key>{key}</Key><Size>{size}</Size>{date}</Contents></List>")
    };
    for (head, body) in [
        ("400 Bad Request".into(), SECRET.into()),
        (format!("403 {SECRET}"), format!("<Error><Code>{SECRET}</Code></Error>")),
        ("404 Not Found".into(), format!("<Code>NoSuchBucket</Code><Message>{SECRET}</Message>")),
        ("200 OK".into(), format!("<{SECRET}></other>")),
        ("200 OK".into(), listing("x/name", SECRET)),
        ("200 OK".into(), listing(&format!("x//{SECRET}"), "1")),
        ("200 OK".into(), listing(&format!("x/{SECRET}"), "1")),
    ] {
        let service = Mock::http(&head, &body);
        let message = unseal_with_bucket(&site, "ca", &service).fails(6, "s3://internal/x");
        assert!(service.requests.try_recv().is_ok() && !message.contains(SECRET), "{message}");
    }
}

#[test]
fn no_reply_from_a_witness_is_shown() {
    let service = Mock::grpc(SECRET);
    let site = Site::new(&format!("--witness {}", service.url));
    let mut server = site.start("store --witness-timeout 1");
    let message = site.unseal("--create").fails(6, "too few witnesses");
    assert!(!message.contains(SECRET), "{message}");
    assert!(server.log().contains(SECRET));
}
