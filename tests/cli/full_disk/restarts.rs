//! Servers that start on a full disk.

use std::fs;

use sealstone_client::{KeyRange, Reason};

use super::{FULL, Site, check, connect, fill};
use crate::support::{Server, free_address};

#[tokio::test]
async fn a_server_that_is_killed_when_full_starts_with_no_more_disk() {
    let Some(site) = Site::new() else { return };
    site.leave_free(24 << 20);
    let mut server = site.serve("");
    let count = fill(&connect(&server).await, 0).await;
    for _ in 0..3 {
        server.kill();
        server = site.serve("");
        let client = connect(&server).await;
        check(&client, count).await;
        client.delete("absent").await.unwrap();
    }
    let client = connect(&server).await;
    client.delete_range(KeyRange::prefix("")).await.unwrap();
    site.has_room_again().await;
    client.put("k", "v").await.unwrap();
    server.stop("TERM");
}

#[tokio::test]
async fn what_a_killed_merge_has_left_does_not_keep_the_server_from_starting() {
    let Some(site) = Site::new() else { return };
    site.leave_free(24 << 20);
    let server = site.serve("");
    let count = fill(&connect(&server).await, 0).await;
    server.kill();
    // A table that no MANIFEST names has taken all that is free, and the reserve too.
    for name in site.sandbox.files("disk/store").keys().filter(|name| name.starts_with("reserve")) {
        fs::remove_file(site.sandbox.path("disk/store").join(name)).unwrap();
    }
    site.leave_free(0);
    let [ballast, table] = ["ballast", "store/000001-999999.sst"].map(|it| format!("disk/{it}"));
    fs::rename(site.sandbox.path(ballast), site.sandbox.path(&table)).unwrap();

    let server = site.serve("");
    assert!(!site.sandbox.path(table).exists());
    let client = connect(&server).await;
    check(&client, count).await;
    client.put("k", "v").await.unwrap();
}

#[tokio::test]
async fn a_disk_that_filled_while_the_store_was_closed_is_served_with_or_without_etcd() {
    let Some(site) = Site::new() else { return };
    site.store().run("put k v").ok();
    // The first start with etcd's API has keyspaces to make.
    for options in ["", "--etcd-api", "--etcd-api --create"] {
        site.leave_free(0);
        let server = site.serve(options);
        let client = connect(&server).await;
        assert_eq!(client.get("k").await.unwrap().unwrap(), b"v");
        assert_eq!(client.put("k", "w").await.unwrap_err().reason(), Some(Reason::OutOfSpace));
        site.free_the_disk();
        site.has_room_again().await;
        server.stop("TERM");
    }
}

#[test]
fn a_full_server_is_unsealed_and_changes_rights_and_its_key() {
    let Some(site) = Site::new() else { return };
    let sandbox = &site.sandbox;
    let address = free_address();
    for command in ["ca init ca", "ca client ca app", "keygen new-key"] {
        sandbox.run(command).ok();
    }
    site.store().run("put k v").ok();
    site.leave_free(0);
    let start = |key: &str| {
        let serve =
            format!("serve --sealed --dir disk/store --memory-budget 8M --listen {address}");
        let server = Server::start(sandbox.command(&serve));
        let options = format!("--ca ca --key-file {key} --etcd-api --insecure-skip-attestation");
        sandbox.run(&format!("unseal --endpoint https://{address} {options}")).ok();
        server
    };
    let [owner, app] = ["owner", "app"]
        .map(|who| sandbox.store(&format!("--endpoint https://{address} --identity ca/{who}")));

    let server = start("key");
    owner.run("access grant ca/app write").ok();
    app.run("put k w").fails(6, FULL);
    app.run("delete other").ok();
    owner.run("access grant ca/app read").ok();
    owner.run("rotate-key --key-file key --new-key-file new-key").ok();
    server.kill();

    let server = start("new-key");
    app.run("delete k").fails(6, "no write right");
    assert_eq!(app.run("get k").ok(), "v\n");
    owner.run("access revoke ca/app").ok();
    server.kill();

    let server = start("new-key");
    app.run("get k").fails(6, "no read right");
    server.stop("TERM");
}
