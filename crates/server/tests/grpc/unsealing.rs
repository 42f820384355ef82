//! The moment at which a sealed server turns into a serving one.

use std::{future, pin::pin, time::Duration};

use lsm::{Db, KeyFile, Options};
use owner::{Authority, Error, Provision, Session, Trust};
use server::{Opening, Server};
use tokio::{sync::mpsc, time::timeout};

fn bind() -> (Server, String) {
    let server = Server::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("https://{}", server.local_addr());
    (server, url)
}

/// If success were reported that early, a client that connects at once could get a sealed server's
/// certificate.
#[tokio::test]
async fn success_is_not_reported_while_connections_are_still_accepted_as_sealed() {
    let (server, url) = bind();
    let dir = tempfile::tempdir().unwrap();
    let (opened, mut has_opened) = mpsc::unbounded_channel();
    let (go_on, may_go_on) = std::sync::mpsc::channel();
    let may_go_on = parking_lot::Mutex::new(may_go_on);
    let path = dir.path().join("store");
    let open = move |opening: Opening| {
        let db = Db::create(&path, &opening.key, opening.options);
        opened.send(()).unwrap();
        may_go_on.lock().recv().unwrap();
        Ok(db)
    };
    let mut sealed = pin!(server.wait_for_owner(Options::default(), open, future::pending()));
    let mut owner = tokio::spawn(async move {
        let mut provision = Provision::default();
        provision.request.key_file = KeyFile::generate().unwrap().to_text().to_string();
        let authority = Authority::generate().unwrap();
        owner::unseal(&url, &Trust::InsecureAnyone, &authority, provision).await
    });
    tokio::select! {
        _ = &mut sealed => panic!("the store is not open yet"),
        _ = has_opened.recv() => go_on.send(()).unwrap(),
    }

    // The accepting task now stands still, as on a busy machine, while the call runs on.
    assert!(timeout(Duration::from_secs(1), &mut owner).await.is_err());
    assert!(sealed.await.unwrap().is_some());
    owner.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_server_that_is_sealed_or_gone_is_not_blamed_on_a_stranger() {
    let (server, url) = bind();
    let authority = Authority::generate().unwrap();
    let connect = async || match Session::connect(&url, &authority).await {
        Err(Error::Server(error)) => error.to_string(),
        outcome => panic!("{:?}", outcome.err()),
    };
    let open = |_| panic!("no one unseals it");
    tokio::select! {
        _ = server.wait_for_owner(Options::default(), open, future::pending()) => panic!("it ended"),
        message = connect() => assert!(message.contains("it is sealed"), "{message}"),
    }
    assert!(connect().await.starts_with("no answer"));
}
