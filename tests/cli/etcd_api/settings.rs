//! The options of etcd's API, which a store remembers.

use etcd::wire::{
    PutRequest, StatusRequest, kv_client::KvClient, maintenance_client::MaintenanceClient,
};
use tonic::Code;

use super::channel;
use crate::cluster::Cluster;
use crate::support::{LOCAL, Sandbox, Server, eventually, free_address};

/// The quota that the server reports, and whether it takes a put of 2 KiB.
fn limits(url: &str) -> Result<(i64, bool), Code> {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let status = MaintenanceClient::new(channel(url)).status(StatusRequest {}).await;
        let put = PutRequest { key: "k".into(), value: vec![0; 2048], ..Default::default() };
        let takes_put = KvClient::new(channel(url)).put(put).await.is_ok();
        Ok((status.map_err(|it| it.code())?.into_inner().db_size_quota, takes_put))
    })
}

#[test]
fn options_stay_until_they_are_given_again() {
    let sandbox = Sandbox::with_store("");
    let serve = format!("serve {LOCAL} --listen {} --insecure-no-tls", free_address());
    let steps = [
        ("", Err(Code::Unimplemented)),
        ("--etcd-api --etcd-quota-bytes 1GiB --etcd-max-request-bytes 1KiB", Ok((1 << 30, false))),
        ("", Ok((1 << 30, false))),
        ("--etcd-api --etcd-quota-bytes 0 --etcd-keep-revisions all", Ok((0, false))),
        ("--no-etcd-api", Err(Code::Unimplemented)),
        ("", Err(Code::Unimplemented)),
    ];
    for (options, expected) in steps {
        let server = Server::start(sandbox.command(format!("{serve} {options}").trim()));
        assert_eq!(limits(&server.url), expected, "{options}");
        server.kill();
    }
    sandbox
        .run(&format!("{serve} --etcd-api --etcd-max-request-bytes 11MiB"))
        .fails(2, "1KiB to 10MiB");
    sandbox.run(&format!("{serve} --etcd-api --etcd-max-txn-ops 0")).fails(2, "1..=10000");
}

#[test]
fn one_members_options_become_the_clusters() {
    let mut cluster = Cluster::planned();
    cluster.members.iter_mut().for_each(|it| it.options = it.options.replace(" --etcd-api", ""));
    cluster.start_all();
    cluster.run("cluster init").ok();
    assert_eq!(limits(&cluster.members[1].url), Err(Code::Unimplemented));
    cluster.stop(0);
    cluster.members[0].options += " --etcd-api --etcd-quota-bytes 1GiB";
    cluster.start(0);
    for member in &cluster.members {
        eventually("it has the options", || limits(&member.url) == Ok((1 << 30, true)));
    }
    cluster.stop(1);
    cluster.members[1].options += " --no-etcd-api";
    cluster.start(1);
    for member in &cluster.members {
        eventually("it has stopped serving", || limits(&member.url) == Err(Code::Unimplemented));
    }
}
