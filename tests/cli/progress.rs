//! Long commands draw a bar on a terminal, and nowhere else.

use crate::support::{BINARY, LOCAL, Run, Sandbox, has, program};

/// What a terminal is sent while the command runs there.
fn on_a_terminal(sandbox: &Sandbox, arguments: &str) -> String {
    let command = format!("'{BINARY}' {LOCAL} {arguments}");
    let mut script = program("script");
    script.current_dir(sandbox.path("")).env("TERM", "xterm").args(["-qec", &command, "/dev/null"]);
    Run::of(&mut script, b"").ok()
}

#[test]
fn a_bar_shows_the_rate_and_the_time_left() {
    if !has("script") {
        return;
    }
    let sandbox = Sandbox::with_store("");
    sandbox.write("records", "{\"key\": \"k\", \"value\": \"v\"}\n");
    for (arguments, words) in [
        ("import records", ["Importing [", "/s, ", " left", "Imported 1 record."]),
        ("verify", ["Verifying [", "/s, ", " left", "Intact."]),
        ("backup --to copies", ["Copying [", "/s, ", " left", "Backup 1"]),
        ("export >exported", ["Exporting: ", "1 records", " in ", "/s"]),
    ] {
        let screen = on_a_terminal(&sandbox, arguments);
        assert!(words.iter().all(|it| screen.contains(it)), "{screen:?}");
    }
    assert_eq!(on_a_terminal(&sandbox, "scan"), "k\tv\r\n");
    assert_eq!(sandbox.local().run("verify").stderr(), "");
}
