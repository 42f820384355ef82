//! Every heartbeat that `unseal` is given holds, and its file never moves backwards.

use super::*;

/// A store that has been stopped, with an older copy `old` and a longer `fork` of that.
struct History {
    site: Site,
    older: String,
    /// The heartbeat in the file `seen`.
    newer: String,
    forked: String,
}

impl History {
    fn new() -> Self {
        let (site, server) = Site::serving();
        site.run("owner", "put k old").ok();
        let older = site.run("owner", "heartbeat").ok();
        server.stop("TERM");
        site.sandbox.copy("store", "old");
        site.sandbox.copy("store", "fork");
        site.sandbox.local().run("put k new").ok();
        let newer = site.sandbox.local().run("heartbeat").ok();
        site.sandbox.write("seen", &newer);
        let fork = site.sandbox.store("--dir fork --key-file key");
        for _ in 0..3 {
            fork.run("put k forked").ok();
        }
        let forked = fork.run("heartbeat").ok();
        Self { site, older, newer, forked }
    }

    fn seen(&self) -> String {
        fs::read_to_string(self.site.sandbox.path("seen")).unwrap()
    }

    fn unseal(&self, options: &str) -> Run {
        self.site.unseal(&format!("--heartbeat-file seen {options}"))
    }
}

#[test]
fn expect_does_not_hide_the_file() {
    let history = History::new();
    let site = &history.site;
    for (dir, given) in [("old", &history.older), ("fork", &history.forked)] {
        let _server = site.start(dir);
        history.unseal(&format!("--expect {given}")).fails(4, "");
        assert!(site.http("/healthz").ends_with("sealed\n"));
        site.unseal("").ok();
        history.unseal(&format!("--expect {given}")).fails(4, "");
        assert_eq!(history.seen(), history.newer);
    }
    let _server = site.start("store");
    history.unseal(&format!("--expect {}", history.older)).ok();
    // The unsealing's own entry in the audit trail may have followed.
    let sequence = |token: &str| token.trim().parse::<lsm::Heartbeat>().unwrap().sequence();
    assert!(sequence(&history.seen()) >= sequence(&history.newer));
    site.run("owner", &format!("get k --expect {}", history.seen())).ok();
}

#[test]
fn the_file_does_not_hide_expect() {
    let history = History::new();
    history.site.sandbox.write("seen", &history.forked);
    let _server = history.site.start("fork");
    let both = format!("--expect {}", history.newer);
    history.unseal(&both).fails(4, "forked");
    history.unseal("").ok();
    history.unseal(&both).fails(4, "forked");
}

#[test]
fn an_accepted_loss_gives_up_no_newer_heartbeat_than_it_names() {
    let history = History::new();
    let site = &history.site;
    let accept = format!("--accept-loss {}", history.newer);
    site.sandbox.copy("old", "replayed");
    let server = site.start("old");
    history.unseal(&accept).ok();
    site.run("owner", "put k later").ok();
    history.unseal("").ok();
    let latest = history.seen();
    server.kill();

    // The same command again, as a service manager would run it, meets the copy from before.
    let _server = site.start("replayed");
    history.unseal(&accept).fails(4, "rolled back");
    site.unseal("").ok();
    // That unsealing is a commit of the copy's own.
    history.unseal(&accept).fails(4, "forked");
    assert_eq!(history.seen(), latest);
}

#[test]
fn a_watcher_honours_what_another_process_has_put_in_the_file() {
    let history = History::new();
    let site = &history.site;
    site.sandbox.write("seen", &history.older);
    let options = format!("--ca ca --key-file key {SKIP} --watch --heartbeat-file seen");
    let mut watcher =
        Process(site.unseal_command(&options).stderr(Stdio::piped()).spawn().unwrap());
    let mut notes = BufReader::new(watcher.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    notes.find(|note| note.contains("no answer")).unwrap();

    site.sandbox.write("seen.next", &history.newer);
    fs::rename(site.sandbox.path("seen.next"), site.sandbox.path("seen")).unwrap();
    let _server = site.start("old");
    let verdict = notes.find(|note| !note.contains("no answer")).unwrap();
    assert!(verdict.contains("rolled back"), "{verdict}");
    assert_eq!(history.seen(), history.newer);
}
