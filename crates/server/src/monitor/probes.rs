//! The probes of health: `/healthz`, and etcd's `/health`, `/livez` and `/readyz`.
//!
//! A restart mends neither a full disk nor an outage, and takes a member's vote from its cluster. So
//! `/healthz` and `/livez` do not fail for those. `/readyz` fails whenever a write would.

use std::time::Duration;

use etcd::wire::AlarmType;
use machine::Principal;
use rpc::Party;
use serde_json::json;
use tokio::time::timeout;

use self::Check::*;
use super::subject::{Condition, Subject};

/// With the five seconds that a read may take, this stays within the time that a probe gets.
const SHARDS_PATIENCE: Duration = Duration::from_secs(2);

/// The text of a page that tells of success, or of failure.
type Verdict = Result<String, String>;

#[derive(Clone, Copy)]
pub(super) enum Check {
    DataCorruption,
    SerializableRead,
    LinearizableRead,
    NonLearner,
    Writable,
    AllShards,
}

type Checks = &'static [(&'static str, Check)];

pub(super) const LIVE: Checks = &[("serializable_read", SerializableRead)];
pub(super) const READY: Checks = &[
    ("data_corruption", DataCorruption),
    ("serializable_read", SerializableRead),
    ("linearizable_read", LinearizableRead),
    ("non_learner", NonLearner),
    ("writable", Writable),
    ("all_shards", AllShards),
];

pub(super) fn healthz(subject: Option<&Subject>) -> Verdict {
    match subject.ok_or("sealed")?.condition() {
        Condition::Failed => Err(Condition::Failed.text().into()),
        condition => Ok(format!("{}\n", condition.text())),
    }
}

pub(super) async fn health(subject: Option<&Subject>, query: &[&str]) -> Verdict {
    let text = |health, reason| json!({ "health": health, "reason": reason }).to_string();
    let fail = |reason| text("false", reason);
    let mut alarms = subject.map(alarms).unwrap_or_default().into_iter().map(|it| it.as_str_name());
    if let Some(alarm) = alarms.find(|name| !is_excluded(query, name)) {
        return Err(fail(format!("ALARM {alarm}")));
    }
    check(subject, SerializableRead).await.map_err(|cause| fail(format!("RANGE ERROR:{cause}")))?;
    if !query.contains(&"serializable=true") {
        check(subject, LinearizableRead).await.map_err(|_| fail("RAFT NO LEADER".into()))?;
        check(subject, NonLearner).await.map_err(|_| fail("NOT READY".into()))?;
    }
    Ok(text("true", String::new()))
}

/// Runs the `checks`, or `only` one of them. Returns `None` if there is no such one.
pub(super) async fn run(
    subject: Option<&Subject>,
    checks: Checks,
    only: Option<&str>,
    query: &[&str],
) -> Option<Verdict> {
    checks.iter().find(|(name, _)| only.is_none_or(|only| only == *name))?;
    let is_wanted = |name| only.map_or(!is_excluded(query, name), |only| only == name);
    let (mut report, mut has_failed) = (String::new(), false);
    for &(name, kind) in checks.iter().filter(|(name, _)| is_wanted(name)) {
        let outcome = check(subject, kind).await;
        has_failed |= outcome.is_err();
        report += &match outcome {
            Ok(()) => format!("[+]{name} ok\n"),
            Err(cause) => format!("[-]{name} failed: {cause}\n"),
        };
    }
    let is_verbose = query.iter().any(|it| it.split('=').next() == Some("verbose"));
    Some(match (has_failed, is_verbose) {
        (true, _) => Err(report),
        (false, true) => Ok(report + "ok\n"),
        (false, false) => Ok("ok\n".into()),
    })
}

async fn check(subject: Option<&Subject>, check: Check) -> Result<(), &'static str> {
    const NO_LEADER: &str = "etcdserver: no leader";
    let subject = subject.ok_or("the server is sealed")?;
    match check {
        DataCorruption if alarms(subject).contains(&AlarmType::Corrupt) => {
            Err("alarm activated: CORRUPT")
        }
        SerializableRead if subject.condition() == Condition::Failed => Err("the store has failed"),
        // A restart of the next member must wait until this one votes in all its shards too.
        NonLearner if subject.member().is_some_and(|it| !it.shards().is_ready()) => {
            Err("not supported for learner")
        }
        LinearizableRead => {
            let backend = subject.backend().filter(|_| subject.condition() != Condition::NoLeader);
            let backend = backend.ok_or(NO_LEADER)?;
            backend.read_barrier().await.map_err(|_| NO_LEADER)?;
            if backend.db().is_witnessed() {
                backend.confirm().await.map_err(|_| NO_LEADER)?;
            }
            Ok(())
        }
        Writable if alarms(subject).contains(&AlarmType::Nospace) => {
            Err("alarm activated: NOSPACE")
        }
        Writable => match subject.condition() {
            Condition::Serving if subject.backend().is_some_and(|it| it.db().is_read_only()) => {
                Err("read-only")
            }
            Condition::Serving => Ok(()),
            condition => Err(condition.text()),
        },
        AllShards => {
            let Some(member) = subject.member() else { return Ok(()) };
            let call = member.shards().call(Principal::Owner, Party::Server);
            let covered = timeout(SHARDS_PATIENCE, call.probe_all()).await;
            covered.ok().and_then(Result::ok).ok_or("a shard has no quorum that can write")
        }
        _ => Ok(()),
    }
}

fn alarms(subject: &Subject) -> Vec<AlarmType> {
    let alarms = subject.backend().map(|backend| etcd::alarms(&*backend, 0));
    alarms.into_iter().flatten().map(|it| it.alarm()).collect()
}

fn is_excluded(query: &[&str], name: &str) -> bool {
    query.iter().any(|it| it.strip_prefix("exclude=") == Some(name))
}
