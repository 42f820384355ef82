//! A mock PCCS on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use attestation::simulated::{Dates, Intel};

/// Serves the collateral of these `dates` once, and returns its URL.
pub fn start(intel: &Intel, dates: Dates) -> String {
    let it = intel.collateral(dates);
    let signed = |field, text, signature| {
        format!(r#"{{"{field}":{text},"signature":"{}"}}"#, hex::encode(signature)).into_bytes()
    };
    let identity = signed("enclaveIdentity", it.qe_identity, it.qe_identity_signature);
    let documents = [
        ("/pckcrl?", it.pck_crl_issuer_chain, it.pck_crl),
        ("/tcb?", it.tcb_info_issuer_chain, signed("tcbInfo", it.tcb_info, it.tcb_info_signature)),
        ("/qe/identity", it.qe_identity_issuer_chain, identity),
        ("/rootcacrl", String::new(), it.root_ca_crl),
    ];
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut socket in listener.incoming().map(Result::unwrap).take(documents.len()) {
            let lines = BufReader::new(&socket).lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let (_, chain, body) = documents.iter().find(|it| head[0].contains(it.0)).unwrap();
            let chain = String::from_iter(chain.bytes().map(|byte| format!("%{byte:02X}")));
            let len = body.len();
            let head = format!(
                "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {len}\r\nSGX-Issuer-Chain: {chain}\r\n\r\n"
            );
            socket.write_all(&[head.as_bytes(), body].concat()).unwrap();
        }
    });
    url
}
