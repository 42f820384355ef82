//! The commands for a damaged store: the full report of `verify`, and `salvage`.

use lsm::salvage::{Assessment, AtRisk};
use serde_json::{Value, json};

use crate::args::{SalvageArgs, StoreArgs};
use crate::failure::{Failure, Result, Status};
use crate::output::{self, Escaped, with_bytes};
use crate::progress::Progress;
use crate::store::{Location, local, place};

/// `verify` stops at the first damage. This replaces its failure with a report of all the damage.
pub fn explain(store: &StoreArgs, failure: Failure) -> Failure {
    if failure.status != Status::Tampered || store.endpoint.is_some() {
        return failure;
    }
    let location = local::location(store);
    if location.as_ref().is_ok_and(|it| replication::has_logs(&*it.storage)) {
        return failure.with_note("Start this member, and it is healed from the others.");
    }
    match location.and_then(assess) {
        Ok(found) if !found.damage.is_empty() => Failure::new(Status::Tampered, report(&found))
            .with_note("Restore a backup, or save the rest with `salvage`."),
        _ => failure.with_note("Any key is at risk. Restore a backup."),
    }
}

pub fn salvage(store: &StoreArgs, args: &SalvageArgs) -> Result<()> {
    let location = local::location(store)?;
    let key = match &args.new_key_file {
        Some(file) => local::key(file)?,
        None if location.key.witnesses().is_none() => location.key.clone(),
        None => {
            return Err(Failure::usage(
                "the new store needs witnesses of its own, or none; give --new-key-file",
            ));
        }
    };
    let found = assess(location)?;
    let options = local::options(&StoreArgs { expect: None, ..store.clone() })?;
    let count = found.salvage_into(place::open(&args.to, store, true)?, &key, options)?;
    let mut summary = format!("Salvaged {count} records into {}.", args.to.display());
    if !found.damage.is_empty() || found.stale.is_some() {
        summary = format!("{}\n{summary}", report(&found));
    }
    let printed = output::report(
        summary,
        json!({
            "records": count,
            "damage": Vec::from_iter(found.damage.iter().map(ToString::to_string)),
            "at_risk": Vec::from_iter(found.at_risk.iter().map(to_json)),
            "stale": found.stale.as_ref().map(ToString::to_string),
        }),
    );
    verdict(found).and(printed)
}

/// Only a salvage that has lost nothing is a success.
fn verdict(found: Assessment) -> Result<()> {
    if let Some(why) = found.stale {
        let warning = "The new store is there, but any key in it may be out of date.";
        return Err(Failure::from(why).with_note(warning));
    }
    if !found.at_risk.is_empty() {
        let warning = "the new store is there, but keys may be missing from the ranges listed";
        return Err(Failure::new(Status::Tampered, warning));
    }
    Ok(())
}

fn assess(Location { storage, key, options }: Location) -> Result<Assessment> {
    let progress = Progress::new("Looking for damage");
    Ok(lsm::salvage::assess(storage, key, options, |step| progress.set(step.done, step.total))?)
}

fn report(found: &Assessment) -> String {
    let stale = found.stale.iter().map(|why| {
        format!("ANY key may be stale or missing, as the newest writes are lost: {why}")
    });
    let lines = found
        .damage
        .iter()
        .map(ToString::to_string)
        .chain(found.at_risk.iter().map(describe))
        .chain(stale);
    lines.collect::<Vec<_>>().join("\n")
}

fn describe(AtRisk { file, keyspace, start, end, .. }: &AtRisk) -> String {
    let Some(keyspace) = keyspace else {
        return format!(
            "{file}: names of keyspaces, prepared transactions and request ids may be missing"
        );
    };
    let end = end.as_ref().map_or("its end".into(), |end| format!("\"{}\"", Escaped(end)));
    format!(
        "{file}: keys of {} may be missing from \"{}\" up to {end}",
        Escaped(keyspace.as_bytes()),
        Escaped(start)
    )
}

fn to_json(AtRisk { file, keyspace, start, end, .. }: &AtRisk) -> Value {
    let range = with_bytes(json!({ "file": file, "keyspace": keyspace }), "start", start);
    end.iter().fold(range, |range, end| with_bytes(range, "end", end))
}
