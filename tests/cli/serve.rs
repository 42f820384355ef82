//! Starting, securing and stopping a server.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::support::{LOCAL, Sandbox, Server};

#[test]
fn either_signal_closes_the_store() {
    let sandbox = Sandbox::with_store("");
    for signal in ["TERM", "INT"] {
        let server = sandbox.serve(&format!("{LOCAL} --host-memory memory --host-memory-size 16M"));
        sandbox.remote(&server).run(&format!("put signal {signal}")).ok();
        server.stop(signal);
        assert!(!sandbox.files("store").keys().any(|name| name.ends_with(".wal")));
        assert_eq!(sandbox.local().run("get signal").ok().trim(), signal);
    }
}

#[test]
fn a_store_is_created_only_on_request() {
    let sandbox = Sandbox::new();
    sandbox.run("keygen key").ok();
    let serve = "serve --listen 127.0.0.1:0 --insecure-no-tls";
    sandbox.local().run(serve).fails(6, "store");

    let create = format!("{LOCAL} --create --suite tweezer");
    let server = sandbox.serve(&create);
    sandbox.remote(&server).run("put k v").ok();
    let heartbeat = sandbox.remote(&server).run("heartbeat").ok();
    server.kill();
    let server = sandbox.serve(&format!("{create} --expect {heartbeat}"));
    assert_eq!(sandbox.remote(&server).run("get k").ok(), "v\n");
    assert!(sandbox.remote(&server).run("stats").ok().contains("tweezer"));

    let lost = format!("{serve} --dir lost --key-file key --create --expect {heartbeat}");
    sandbox.run(&lost).fails(6, "lost");
    assert!(!sandbox.path("lost").exists());
}

/// Writes `NAME-ca.pem`, and `NAME.pem` and `NAME.key` for a certificate that it signed.
pub fn certify(sandbox: &Sandbox, name: &str) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let subject = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    sandbox.write(&format!("{name}-ca.pem"), authority.pem());
    sandbox.write(&format!("{name}.pem"), subject.signed_by(&key, &authority).unwrap().pem());
    sandbox.write(&format!("{name}.key"), key.serialize_pem());
}

#[test]
fn tls_checks_both_sides() {
    let sandbox = Sandbox::with_store("");
    for name in ["server", "client", "stranger"] {
        certify(&sandbox, name);
    }
    let serve = "serve --listen 127.0.0.1:0 --tls-cert server.pem";
    sandbox.local().run(serve).fails(2, "--tls-key");
    sandbox.local().run(&format!("{serve} --tls-key client.key")).fails(2, "pair");
    sandbox
        .local()
        .run(&format!("{serve} --tls-key server.key --insecure-no-tls"))
        .fails(2, "either");

    let mutual =
        format!("{serve} --tls-key server.key --client-ca client-ca.pem --owner-cert client.pem");
    let server = Server::start(sandbox.local().command(&mutual));
    let store = sandbox.remote(&server);
    let identity = |name| format!("--tls-cert {name}.pem --tls-key {name}.key");
    let client = identity("client");
    let stranger = identity("stranger");

    store.run(&format!("put k v --tls-ca server-ca.pem {client}")).ok();
    store.run("put k w").fails(2, "--tls-ca");
    store.run("put k w --tls-ca server-ca.pem").fails(6, "");
    store.run(&format!("put k w --tls-ca server-ca.pem {stranger}")).fails(6, "");
    store.run(&format!("put k w --tls-ca stranger-ca.pem {client}")).fails(6, "certificate");
    assert_eq!(store.run(&format!("get k --tls-ca server-ca.pem {client}")).ok(), "v\n");
}
