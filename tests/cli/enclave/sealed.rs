//! A client that reaches a sealed server is told so.

use sealstone_client::{Client, ConnectOptions, Error};

use super::*;

const SEALED: &str = "it is sealed, and has no certificate until its owner runs `sealstone unseal`";

#[test]
fn the_command_line_is_told_with_one_endpoint_and_with_several() {
    let site = Site::new("");
    let _server = site.start("store");
    site.run("app", "get k").fails(6, SEALED);
    let list = format!("https://{},https://{}", free_address(), site.address);
    site.sandbox.run(&format!("get k --identity ca/app --endpoint {list}")).fails(6, SEALED);
}

#[tokio::test]
async fn a_client_that_outlives_a_restart_is_told_until_the_unsealing() {
    let (site, server) = Site::serving();
    let [ca, certificate, key] = ["ca.pem", "client.pem", "client.key"]
        .map(|name| fs::read(site.sandbox.path("ca/owner").join(name)).unwrap());
    let options = ConnectOptions::default().ca(ca).identity(certificate, key);
    let client = Client::connect(&server.url, options).await.unwrap();
    client.put("k", "v").await.unwrap();
    server.kill();

    let _server = site.start("store");
    // The first call may only find that its connection is gone.
    client.get("k").await.unwrap_err();
    match client.get("k").await {
        Err(Error::Connection(cause)) => assert_eq!(cause, SEALED),
        outcome => panic!("{outcome:?}"),
    }
    site.unseal("").ok();
    assert_eq!(client.get("k").await.unwrap().unwrap(), b"v");
}

#[test]
fn grpcurl_is_told_whether_or_not_it_verifies_the_certificate() {
    if !has("grpcurl") {
        return;
    }
    let site = Site::new("");
    let _server = site.start("store");
    let call = |trust: &str| {
        let address = site.address.replace("127.0.0.1", "localhost");
        let mut command = Command::new("grpcurl");
        command.current_dir(site.sandbox.path("ca/app")).args([trust, &address, "list"]);
        Run::of(&mut command, b"")
    };
    call("-cacert=ca.pem").fails(1, "this-server-is-sealed.invalid");
    call("-insecure").fails(1, "Unavailable desc = the server is sealed");
}
