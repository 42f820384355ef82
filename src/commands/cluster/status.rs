//! `cluster status`: prints a report, for people or as JSON.

use std::fmt::Display;

use serde_json::{Value, json};

use super::members::{Members, complaint};
use super::report::{Bound, CLUSTERS_DATA, Report, Row, ShardReport};
use super::sighting::at;
use crate::failure::Result;
use crate::{output, size};

const HEADINGS: [&str; 8] =
    ["SLOT", "PEER", "ENDPOINT", "ROLE", "READY", "POSITION", "LAG", "NOTES"];

pub async fn status(members: &Members) -> Result<()> {
    members.check_expected().await?;
    let report = gather(members).await?;
    if output::wants_json() {
        return output::line(format_args!("{:#}", to_json(&report)));
    }
    output::line(match report.cluster.as_ref().zip(report.generation) {
        Some((cluster, generation)) => format!("Cluster {cluster}, generation {generation}"),
        None => "None of these members is running in a cluster.".into(),
    })?;
    if !report.shards.is_empty() {
        output::line(format_args!("Members: {}", verdict(&report.first)))?;
        table(&report.first.members).into_iter().try_for_each(output::line)?;
    }
    for shard in report.with_keys() {
        output::line(format_args!("Shard {}: {}", shard.id, verdict(shard)))?;
        if report.cluster.is_some() {
            output::line(format_args!(
                "{}; {}",
                range(shard),
                or_dash(&shard.bytes().map(size::display))
            ))?;
        }
        table(&shard.members).into_iter().try_for_each(output::line)?;
    }
    Ok(())
}

fn range(shard: &ShardReport) -> String {
    let place = |bound: &Bound| match bound {
        Bound::Key { keyspace, key, .. } => format!("\"{key}\" in {keyspace}"),
        Bound::Hidden => "one that this client may not read".into(),
    };
    match (shard.start.as_ref().map(place), shard.end.as_ref().map(place)) {
        (None, None) => "All keys".into(),
        (None, Some(end)) => format!("Keys before {end}"),
        (Some(start), None) => format!("Keys from {start}"),
        (Some(start), Some(end)) => format!("Keys from {start}, before {end}"),
    }
}

async fn gather(members: &Members) -> Result<Report> {
    let seen = members.look().await?;
    if seen.iter().all(|it| it.answer.is_err()) {
        return Err(complaint(&seen, &[], "no member has answered"));
    }
    let Some(asked) = seen.iter().find(|it| it.replica().is_some()) else {
        return Ok(Report::of_loners(&seen));
    };
    let list = asked.link.members().await.map_err(|error| at(&asked.link, error))?;
    Ok(Report::of_cluster(&list).unwrap_or_else(|| Report::of_loners(&seen)))
}

fn verdict(shard: &ShardReport) -> String {
    let ready = shard.members.iter().filter(|it| it.ready).count();
    let counts = format!("{ready} of {} members ready", shard.members.len());
    let has_data = shard.id != 0 || shard.members.iter().any(|it| it.holds == Some(CLUSTERS_DATA));
    if shard.has_quorum() {
        format!("serving, {counts}")
    } else if shard.has_majority() {
        format!("no quorum, {counts}. A majority is running, and has yet to elect a leader.")
    } else if has_data {
        format!("no quorum, {counts}. If a majority has stopped, run `cluster recover`.")
    } else {
        format!("no quorum, {counts}. `cluster init` makes a cluster.")
    }
}

fn table(members: &[Row]) -> Vec<String> {
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(members.iter().map(cells));
    let mut widths = [0; HEADINGS.len()];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |row: &[String; HEADINGS.len()]| {
        let pad = |(cell, width): (&String, usize)| {
            format!("{cell}{}", " ".repeat(width + 2 - cell.chars().count()))
        };
        row.iter().zip(widths).map(pad).collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

fn cells(row: &Row) -> [String; HEADINGS.len()] {
    let holds = row.holds.filter(|_| row.position.is_none()).map(|it| format!("holds {it}"));
    let notes = [row.failure.clone(), holds, row.obstacle.clone(), row.finding.clone()];
    [
        or_dash(&row.slot),
        or_dash(&row.peer_address),
        or_dash(&row.client_url),
        row.role.into(),
        if row.ready { "yes" } else { "no" }.into(),
        or_dash(&row.position),
        or_dash(&row.lag),
        notes.into_iter().flatten().collect::<Vec<_>>().join("; "),
    ]
}

fn or_dash(value: &Option<impl Display>) -> String {
    value.as_ref().map_or("-".into(), ToString::to_string)
}

fn to_json(report: &Report) -> Value {
    let member = |row: &Row| {
        json!({
            "slot": row.slot,
            "peer_address": row.peer_address,
            "client_url": row.client_url,
            "version": row.version,
            "role": row.role,
            "votes": row.votes,
            "ready": row.ready,
            "position": row.position,
            "lag": row.lag,
            "bytes": row.bytes,
            "finding": row.finding,
            "findings": row.findings,
            "obstacle": row.obstacle,
            "failure": row.failure,
        })
    };
    let bound = |bound: &Bound| match bound {
        Bound::Key { keyspace, key, hex } => {
            json!({ "keyspace": keyspace, "key": key, "hex": hex })
        }
        Bound::Hidden => json!({ "keyspace": null, "key": null, "hex": null }),
    };
    let shard = |shard: &ShardReport| {
        json!({
            "id": shard.id,
            "term": shard.term,
            "start": shard.start.as_ref().map(bound),
            "end": shard.end.as_ref().map(bound),
            "bytes": shard.bytes(),
            "leader": shard.leader().map(|it| &it.peer_address),
            "has_quorum": shard.has_quorum(),
            "members": Vec::from_iter(shard.members.iter().map(member)),
        })
    };
    json!({
        "cluster": report.cluster,
        "generation": report.generation,
        "copies": report.copies,
        "split_bytes": report.split_bytes,
        "first_group": shard(&report.first),
        "shards": Vec::from_iter(report.with_keys().iter().map(shard)),
    })
}
