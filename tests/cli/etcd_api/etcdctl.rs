//! The `etcdctl` commands that people type work against Sealstone.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::{Site, oracle};
use crate::support::{Etcd, Process, Run, eventually, has};

pub const ETCDCTL: &str = "etcdctl-3.7";

fn command(url: &str, arguments: &str) -> Command {
    let mut command = Command::new(ETCDCTL);
    command.args(["--endpoints", url, "--command-timeout", "60s"]).args(arguments.split(' '));
    command
}

pub fn etcdctl(url: &str, arguments: &str) -> Run {
    Run::of(&mut command(url, arguments), b"")
}

/// A command that keeps running, and the lines that it prints.
fn follow(url: &str, arguments: &str) -> (Process, impl Iterator<Item = String> + use<>) {
    let mut child =
        command(url, arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    (Process(child), lines)
}

/// Commands that end by themselves, in order. `LEASE` stands for the lease that was granted last,
/// `MEMBER` for the server's id, and what follows `<` is the input.
const SCRIPT: &str = "put k1 a, put k2 b --prev-kv, put k2 c --prev-kv -w json, get --prefix k, \
    get k2 --rev 3 -w fields, get k --from-key --keys-only --order DESCEND, get k1 --rev 99, \
    txn <value(\"k1\") = \"a\"\n\nput k1 c\nget k1\n\n\n, del k2 --prev-kv, compaction 4 --physical, \
    compaction 4, get k2 --rev 3, endpoint hashkv, endpoint hashkv --rev 5 -w json, endpoint health, \
    endpoint health --cluster, defrag, defrag --cluster, move-leader MEMBER, move-leader 1, \
    alarm list, alarm disarm, lease grant 600, put k3 d --lease LEASE, lease timetolive LEASE --keys, \
    lease keep-alive --once LEASE, lease list, lease revoke LEASE, lease revoke LEASE, \
    lock mutex echo mine, check datascale --load s, version, options, help get, completion bash, \
    auth status, get k1 --user ada:a, auth enable, user add root:r, user add ada:a, user add ada:a, \
    user add bot --no-password, user list, role add app, role list, \
    role grant-permission app readwrite k --prefix, role grant-permission app read x z, role get app, \
    user grant-role ada app, user get ada --detail, auth enable, auth status --user root:r, get k1, \
    get k1 --user ada:a, get k1 --user ada:b, get k1 --user bot:b, put y 1 --user ada:a, \
    user list --user ada:a, defrag --user ada:a, endpoint health --user ada:a, \
    user passwd ada --interactive=false --user root:r <b\n, get k1 --user ada:b, \
    role revoke-permission app k --prefix --user root:r, get k1 --user ada:b, \
    user revoke-role ada app --user root:r, role delete app --user root:r, \
    user delete root --user root:r, user delete ada --user root:r, auth disable --user root:r, get k1";

/// Commands that run until they are stopped, and how many lines of each are compared.
const FOLLOWED: [(&str, usize); 4] = [
    ("watch --prefix k --rev 5 --prev-kv", 12),
    ("lock held", 1),
    ("elect office ada", 2),
    ("elect --listen office", 2),
];

/// What each command prints and how it exits, without what differs between two etcds too.
fn transcript(url: &str) -> Vec<String> {
    let member = etcdctl(url, "member list").ok().split(',').next().unwrap().to_owned();
    let mut lease = String::new();
    let mut lines = Vec::new();
    for step in SCRIPT.split(", ") {
        let (arguments, input) = step.split_once(" <").unwrap_or((step, ""));
        let arguments = arguments.replace("LEASE", &lease).replace("MEMBER", &member);
        let run = Run::of(&mut command(url, &arguments), input.as_bytes());
        let (output, errors) = (String::from_utf8_lossy(&run.0.stdout), run.stderr());
        if step.starts_with("lease grant") {
            lease = output.split(' ').nth(1).unwrap().into();
        }
        // This prints a progress bar, and the memory that it has measured.
        let output = if step.starts_with("check") {
            &output[output.rfind("PASS: ").unwrap_or(0)..][..5]
        } else {
            &output
        };
        let errors = errors
            .lines()
            .filter(|line| !line.starts_with("{\"level\"") && !step.starts_with("check"));
        lines.push(format!("{step}: {} {output} {:?}", run.0.status, Vec::from_iter(errors)));
    }
    let mut running = Vec::new();
    for (arguments, count) in FOLLOWED {
        let (process, output) = follow(url, arguments);
        lines.push(format!("{arguments}: {:?}", Vec::from_iter(output.take(count))));
        running.push(process);
    }
    lines.iter().map(|line| mask(&line.replace(url, "URL"))).collect()
}

/// Masks ids, Raft's term and times.
fn mask(text: &str) -> String {
    let mut masked = String::new();
    for word in text.split_inclusive(|it: char| !it.is_alphanumeric() && it != '.') {
        let bare = word.trim_end_matches(|it: char| !it.is_alphanumeric());
        let is_id = bare.len() > 11 && bare.chars().all(|it| it.is_ascii_hexdigit());
        let is_time = bare.starts_with(|it: char| it.is_ascii_digit()) && bare.ends_with('s');
        let is_term = masked.ends_with("raft_term\":") || masked.ends_with("RaftTerm\" : ");
        masked += if is_id || is_time || is_term { "?" } else { word };
    }
    masked
}

/// All commands that `etcdctl` offers below `parent`, by its own completion.
fn all_commands(parent: &str) -> Vec<String> {
    let mut complete = Command::new(ETCDCTL);
    let offered =
        Run::of(complete.arg("__complete").args(parent.split_whitespace()).arg(""), b"").ok();
    let names = offered.lines().filter_map(|line| Some(line.split_once('\t')?.0));
    let below = Vec::from_iter(
        names
            .filter(|_| parent != "help")
            .flat_map(|name| all_commands(format!("{parent} {name}").trim())),
    );
    if below.is_empty() { vec![parent.into()] } else { below }
}

#[test]
fn each_command_gives_etcds_output_or_is_a_documented_exception() {
    if !has(ETCDCTL) || !has("etcd-3.7") {
        return;
    }
    let docs = include_str!("../../../docs/etcd.md");
    let table = docs.split("| `etcdctl` |").nth(1).unwrap().split("\n\n").next().unwrap();
    let first_cells = table.lines().filter_map(|row| row.strip_prefix("| ")?.split(" | ").next());
    let exceptions =
        BTreeSet::from_iter(first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    // The mirror has a test of its own.
    let compared =
        Vec::from_iter(SCRIPT.split(", ").chain(FOLLOWED.map(|it| it.0)).chain(["make-mirror"]));
    let commands = all_commands("");
    assert!(commands.len() > 50, "{commands:?}");
    for name in &commands {
        let is_compared =
            compared.iter().any(|it| format!("{it} ").starts_with(&format!("{name} ")));
        assert!(is_compared != exceptions.contains(&**name), "{name}");
    }

    let (etcd, site) = (oracle(), Site::new());
    let server = site.start();
    let (expected, found) = std::thread::scope(|scope| {
        let expected = scope.spawn(|| transcript(&etcd.url));
        let found = transcript(&server.url);
        (expected.join().unwrap(), found)
    });
    for (theirs, ours) in expected.iter().zip(&found) {
        assert!(theirs == ours, "etcd: {theirs}\nours: {ours}");
    }
    assert!(etcdctl(&server.url, "endpoint status --cluster").ok().contains("3.7.0"));
    for refused in ["member remove 1", "member promote 1", "downgrade cancel"] {
        etcdctl(&server.url, refused)
            .fails(1, "Unimplemented desc = members are changed with `sealstone cluster`");
    }
    assert!(etcdctl(&server.url, "endpoint health -w json").ok().contains(r#""health":true"#));
}

#[test]
fn a_lock_passes_on_once_its_holder_has_died() {
    if !has(ETCDCTL) {
        return;
    }
    let site = Site::new();
    let server = site.start();
    let (holder, mut held) = follow(&server.url, "lock --ttl 2 mutex");
    assert!(held.next().unwrap().starts_with("mutex/"));
    drop(holder);
    assert_eq!(etcdctl(&server.url, "lock mutex echo mine").ok(), "mine\n");
}

#[test]
fn a_mirror_moves_data_in_and_out() {
    if !has(ETCDCTL) || !has("etcd") {
        return;
    }
    let (old, new, site) = (Etcd::start("http", &[]), Etcd::start("http", &[]), Site::new());
    let server = site.start();
    etcdctl(&old.url, "put before 1").ok();
    let mut mirrors = Vec::new();
    for (from, to) in [(&old.url, &server.url), (&server.url, &new.url)] {
        mirrors.push(follow(from, &format!("make-mirror {to}")));
        eventually("the key has arrived", || etcdctl(to, "get before").ok() == "before\n1\n");
    }
    etcdctl(&old.url, "put during 2").ok();
    eventually("the change has arrived", || etcdctl(&new.url, "get during").ok() == "during\n2\n");
}
