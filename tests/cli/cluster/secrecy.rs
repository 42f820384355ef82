//! Neither the peers' traffic nor a member's files or log show a key or a value.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::fixture::Cluster;

const KEY: &str = "telltale-key";
const VALUE: &str = "telltale-value";
const WRITES: usize = 5;
const REPEATS: usize = 2000;

type Capture = Arc<Mutex<Vec<u8>>>;

/// Passes connections on to `target`, records both directions, and returns its own address.
fn recording_proxy(target: String, capture: Capture) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&target) else { continue };
            for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                let capture = capture.clone();
                thread::spawn(move || (pass(&from, &to, &capture), to.shutdown(Shutdown::Both)));
            }
        }
    });
    address
}

fn pass(mut from: &TcpStream, mut to: &TcpStream, capture: &Capture) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = [0; 16384];
    while let len @ 1.. = from.read(&mut buffer)? {
        capture.lock().unwrap().extend(&buffer[..len]);
        to.write_all(&buffer[..len])?;
    }
    Ok(())
}

fn shows_data(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    text.contains(KEY) || text.contains(VALUE)
}

#[test]
fn no_host_sees_a_key_or_a_value() {
    let mut cluster = Cluster::planned();
    let capture = Capture::default();
    for member in &mut cluster.members {
        let proxy = recording_proxy(member.peer.clone(), capture.clone());
        member.options += &format!(" --peer-address {proxy}");
    }
    cluster.start_all();
    cluster.run("cluster init").ok();
    let value = VALUE.repeat(REPEATS);
    for number in 0..WRITES {
        cluster.run_on([number % 3], &format!("put {KEY}-{number} {value}")).ok();
    }
    // This sends the data once more, as a snapshot.
    cluster.kill(2);
    cluster.wipe(2);
    cluster.start(2);
    cluster.run("cluster wait").ok();
    cluster.run(&format!("put {KEY} {VALUE}")).ok();
    assert!(shows_data(&cluster.run_on([2], "scan").bytes()));

    for index in 0..3 {
        assert!(!shows_data(cluster.log(index).as_bytes()));
    }
    cluster.kill_all();
    let capture = capture.lock().unwrap();
    assert!(capture.len() > 3 * WRITES * value.len(), "the data has not passed the proxies");
    assert!(!shows_data(&capture));
    for member in &cluster.members {
        let files = cluster.sandbox.files(&member.dir);
        assert!(files.values().map(Vec::len).sum::<usize>() > WRITES * value.len());
        assert!(!files.values().any(|bytes| shows_data(bytes)));
    }
}
