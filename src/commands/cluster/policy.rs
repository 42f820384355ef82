//! `cluster policy`: says which enclaves the members admit by themselves.

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use sealstone_client::cluster::{GetPolicyResponse, Link, Policy, SetPolicyRequest};
use serde_json::json;

use super::members::{Deadline, Members, insider};
use super::sighting::Sighting;
use crate::args::{PolicyArgs, PolicyCommand};
use crate::commands::ca;
use crate::failure::{Failure, Result};
use crate::output::{self, Escaped};

const PATIENCE: Duration = Duration::from_secs(10);
const LAPSED: &str = "The policy has lapsed with a recovery or a restore. The members admit nobody until it is set again.";
const DAY: u64 = 86_400;
/// Intel's collateral is valid for so many days.
const COLLATERAL_DAYS: u64 = 30;

/// One slot, and the build that its process says it runs.
struct Build {
    peer_address: String,
    measurement: Option<String>,
    admits: bool,
}

pub async fn run(members: &Members, command: PolicyCommand) -> Result<()> {
    let deadline = Deadline::after(PATIENCE);
    let seen = members.find_cluster(deadline).await?;
    let link = &insider(&seen)?.link;
    match command {
        PolicyCommand::Set(args) => set(&seen, args, deadline).await,
        PolicyCommand::Show => {
            let shown = deadline.insist(link, async || link.policy().await).await?;
            let builds = builds(link, deadline).await?;
            if output::wants_json() { print_json(&shown, &builds) } else { print(&shown, &builds) }
        }
        PolicyCommand::Clear => {
            let builds = builds(link, deadline).await?;
            replace(&seen, &builds, SetPolicyRequest::default(), deadline).await?;
            output::note("The members admit nobody now.");
            Ok(())
        }
    }
}

/// Says that a recovery has ended the policy, if there was one.
pub async fn note_lapse(member: &Sighting) {
    if member.link.policy().await.is_ok_and(|it| it.lapsed) {
        output::note(LAPSED);
    }
}

/// Gives `request` to each member, and names those that have not taken it. Fails if none has.
async fn replace(
    seen: &[Sighting],
    builds: &[Build],
    request: SetPolicyRequest,
    deadline: Deadline,
) -> Result<()> {
    let link = &insider(seen)?.link;
    let mut missed = Vec::from_iter(builds);
    let GetPolicyResponse { generation, serial, .. } =
        deadline.insist(link, async || link.policy().await).await?;
    let request = SetPolicyRequest { generation, serial, ..request };
    let (mut is_taken, mut failures) = (false, Vec::new());
    for member @ Sighting { link, .. } in seen.iter().filter(|it| it.replica().is_some()) {
        let set = async || link.set_policy(request.clone()).await;
        if let Err(failure) = deadline.renewed().insist(link, set).await {
            failures.push(failure);
            continue;
        }
        is_taken = true;
        let address = member.peer_address()?;
        missed.retain(|it| it.peer_address != address);
    }
    if !is_taken {
        return Err(failures.pop().unwrap_or_else(|| Failure::other("no member was asked")));
    }
    failures.iter().for_each(|failure| output::note(&failure.message));
    for Build { peer_address, .. } in missed {
        output::note(format_args!(
            "{} was not named or has not taken the change. It admits nobody, but keeps any earlier mandate in memory.",
            escaped(peer_address)
        ));
    }
    Ok(())
}

async fn set(seen: &[Sighting], args: PolicyArgs, deadline: Deadline) -> Result<()> {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let min_collateral_date =
        args.min_collateral_date.unwrap_or((now / DAY).saturating_sub(COLLATERAL_DAYS) * DAY);
    if min_collateral_date > now {
        return Err(Failure::usage(
            "--min-collateral-date is in the future, so nobody could be admitted",
        ));
    }
    let policy = Policy {
        measurements: args.mrenclave.iter().map(ToString::to_string).collect(),
        tcb_statuses: args.accept_tcb,
        min_tcb_evaluation: args.min_tcb_evaluation.unwrap_or(0),
        min_collateral_date,
    };
    let builds = builds(&insider(seen)?.link, deadline).await?;
    let named = seen.iter().map(|it| it.link.host());
    let peers = builds.iter().filter_map(|it| Some(it.peer_address.rsplit_once(':')?.0.to_owned()));
    let hosts =
        named.chain(peers).chain(args.hosts).map(|it| it.trim_matches(['[', ']']).to_owned());
    let hosts = Vec::from_iter(BTreeSet::from_iter(hosts));
    let identity = ca::load(&args.ca)?.issue_cluster(hosts.clone())?;
    let request = SetPolicyRequest {
        policy: Some(policy.clone()),
        certificate: identity.certificate,
        tls_key: identity.key.to_string(),
        ..SetPolicyRequest::default()
    };
    replace(seen, &builds, request, deadline).await?;

    output::note(format_args!(
        "The policy is set, for collateral from {} on. Admitted members serve as {}.",
        day(min_collateral_date),
        escaped(&hosts.join(", "))
    ));
    if args.min_tcb_evaluation.is_none() {
        output::note(
            "No --min-tcb-evaluation: collateral of any TCB evaluation would be accepted.",
        );
    }
    for Build { peer_address, measurement, .. } in builds {
        if measurement.is_some_and(|it| !policy.measurements.contains(&it)) {
            output::note(format_args!(
                "{} runs a build that is not in the policy. It keeps the keys until it is restarted, and is not admitted then.",
                escaped(&peer_address)
            ));
        }
    }
    Ok(())
}

async fn builds(link: &Link, deadline: Deadline) -> Result<Vec<Build>> {
    let entries = deadline.insist(link, async || link.members().await).await?.entries;
    let slots = entries.into_iter().filter(|entry| entry.slot.is_some());
    Ok(slots
        .map(|it| Build {
            peer_address: it.peer_address,
            admits: it.member.as_ref().is_some_and(|it| it.admits),
            measurement: it.member.and_then(|it| it.measurement),
        })
        .collect())
}

fn print(shown: &GetPolicyResponse, builds: &[Build]) -> Result<()> {
    let Some(policy) = &shown.policy else {
        return output::line("There is no policy, so the members admit nobody.");
    };
    if shown.lapsed {
        output::line(LAPSED)?;
    }
    for measurement in &policy.measurements {
        output::line(format_args!("Build: {}", escaped(measurement)))?;
    }
    let statuses = [&["UpToDate".to_owned()][..], &policy.tcb_statuses].concat();
    output::line(format_args!("TCB statuses: {}", escaped(&statuses.join(", "))))?;
    output::line(format_args!("Least TCB evaluation: {}", policy.min_tcb_evaluation))?;
    output::line(format_args!("Least collateral date: {}", day(policy.min_collateral_date)))?;
    builds.iter().try_for_each(|Build { peer_address, measurement, admits }| {
        output::line(format_args!(
            "{} runs {}; admissions: {}; admits others: {}",
            escaped(peer_address),
            escaped(measurement.as_deref().unwrap_or("an unknown build")),
            admissions(shown, peer_address),
            if *admits { "yes" } else { "no" }
        ))
    })
}

fn print_json(shown: &GetPolicyResponse, builds: &[Build]) -> Result<()> {
    let policy = shown.policy.as_ref().map(|it| {
        json!({
            "measurements": it.measurements,
            "tcb_statuses": it.tcb_statuses,
            "min_tcb_evaluation": it.min_tcb_evaluation,
            "min_collateral_date": day(it.min_collateral_date),
            "lapsed": shown.lapsed,
        })
    });
    let member = |it: &Build| {
        json!({
            "peer_address": it.peer_address,
            "measurement": it.measurement,
            "admissions": admissions(shown, &it.peer_address),
            "admits": it.admits,
        })
    };
    output::line(format_args!(
        "{:#}",
        json!({ "policy": policy, "members": Vec::from_iter(builds.iter().map(member)) })
    ))
}

fn admissions(shown: &GetPolicyResponse, peer_address: &str) -> u64 {
    shown.admitted.iter().find(|it| it.peer_address == peer_address).map_or(0, |it| it.count)
}

fn day(unix_time: u64) -> String {
    attestation::date(unix_time).to_string().chars().take_while(|it| *it != 'T').collect()
}

fn escaped(text: &str) -> Escaped<'_> {
    Escaped(text.as_bytes())
}
