//! The owner's commands about witnesses and lost data.

use std::path::Path;

use lsm::witness::{Address, Reading, Witnesses};
use lsm::{Db, Heartbeat, KeyFile};
use serde_json::{Value, json};

use crate::args::{StoreArgs, WitnessArgs};
use crate::failure::{Failure, Result, Status};
use crate::store::{Access, Location, local};
use crate::{files, output};

pub fn status(store: &StoreArgs) -> Result<()> {
    let key = local::named_key(store)?;
    let set = key.witnesses().ok_or_else(|| Failure::usage("the key file names no witnesses"))?;
    let survey = lsm::witness::survey(set, &local::options(store)?)?;
    let mut lines = vec![
        format!("register   {}", set.register()),
        format!("quorum     {} of {}", set.quorum(), set.addresses().len()),
    ];
    let readings = || set.addresses().iter().map(Address::url).zip(&survey.readings);
    lines.extend(readings().map(|(url, it)| format!("witness    {url}: {}", describe(it))));
    let heartbeat = survey.heartbeat.as_ref().map(ToString::to_string);
    lines.extend(heartbeat.iter().map(|heartbeat| format!("heartbeat  {heartbeat}")));
    let json = json!({
        "register": set.register(),
        "quorum": set.quorum(),
        "has_quorum": survey.has_quorum,
        "retired": survey.retired,
        "witnesses": Vec::from_iter(readings().map(|(url, it)| to_json(url, it))),
        "heartbeat": heartbeat,
    });
    output::report(lines.join("\n"), json)?;
    if survey.retired {
        Err(Failure::new(
            Status::WrongKey,
            "the store has moved on to another key or to other witnesses",
        ))
    } else if survey.has_quorum {
        Ok(())
    } else {
        Err(Failure::other("too few witnesses hold the register for a quorum"))
    }
}

fn describe(reading: &Reading) -> String {
    match reading {
        Reading::Register { term, sequence: Some(sequence), .. } => {
            format!("term {term}, sequence {sequence}")
        }
        Reading::Register { term, .. } => format!("term {term}, no heartbeat"),
        Reading::Failed(trouble) => trouble.clone(),
        _ => "no register".into(),
    }
}

fn to_json(url: &str, reading: &Reading) -> Value {
    let (term, sequence, failure) = match reading {
        Reading::Register { term, sequence, .. } => (Some(term), *sequence, None),
        Reading::Failed(trouble) => (None, None, Some(trouble)),
        _ => (None, None, None),
    };
    json!({ "url": url, "term": term, "sequence": sequence, "failure": failure })
}

/// The new key file is written first, and the same command takes it up again after any failure.
pub fn set(store: &StoreArgs, file: &Path, abandon_old: bool, args: &WitnessArgs) -> Result<()> {
    let old = local::named_key(store)?;
    let witnesses = args.witnesses()?;
    let witnesses = witnesses.ok_or_else(|| Failure::usage("name at least one --witness URL"))?;
    let key = if files::has_contents(file) {
        resume(file, &old, &witnesses)?
    } else {
        let key = old.clone().with_witnesses(witnesses);
        key.save_new(file)?;
        key
    };
    if store.dir.is_none() && store.endpoint.is_none() && !abandon_old {
        output::note(
            "Wrote the key file. With no --dir, the store moves when `unseal --old-key-file` is given both.",
        );
        return Ok(());
    }
    let advice = "For a sealed server, give both key files to `unseal --abandon-old`.";
    let Location { storage, options, .. } = local::location(store)
        .map_err(|it| if abandon_old && store.dir.is_none() { it.with_note(advice) } else { it })?;
    let options =
        if abandon_old { options.abandon_witnesses() } else { options.enroll(old.witnesses()) };
    let enrolled = Location { storage, key, options }.open(Access::Write).and_then(|db| db.close());
    enrolled.map_err(unfinished)?;
    output::note(format_args!(
        "The store now opens with {}. Destroy the old key file: it may still open older copies.",
        file.display()
    ));
    Ok(())
}

/// `witness set --none`. Like [`set`], it writes the key file first, and may be run again.
pub fn leave(store: &StoreArgs, file: &Path) -> Result<()> {
    let Location { storage, key: old, options } = local::location(store)?;
    if old.witnesses().is_none() {
        return Err(Failure::usage("the key file names no witnesses"));
    }
    let key = old.clone().without_witnesses();
    if !files::has_contents(file) {
        key.save_new(file)?;
    } else if local::saved_key(file)?.to_text() != key.to_text() {
        return Err(taken(file));
    }
    let heartbeat = Db::leave_witnesses(storage, &old, options).map_err(unfinished)?;
    output::note(format_args!(
        "The register is retired, and the store now opens with {}. Until it is a cluster, only a \
         heartbeat shows a rollback, so give this one to `cluster init --expect`.",
        file.display()
    ));
    output::report(&heartbeat, json!({ "heartbeat": heartbeat.to_string() }))
}

fn unfinished(error: lsm::Error) -> Failure {
    Failure::from(error)
        .with_note("Keep both key files, and run the same command again once that is mended.")
}

fn taken(file: &Path) -> Failure {
    Failure::usage(format_args!("{} exists, and a key is never overwritten", file.display()))
}

/// Loads the new key file of an earlier run of the same command, and refuses any other file.
fn resume(file: &Path, old: &KeyFile, wanted: &Witnesses) -> Result<KeyFile> {
    let key = local::saved_key(file)?;
    let shape = |set: &Witnesses| {
        (set.addresses().iter().map(|it| it.url().to_owned()).collect::<Vec<_>>(), set.liars())
    };
    let is_from_this_command = key.witnesses().is_some_and(|set| {
        shape(set) == shape(wanted)
            && old.witnesses().is_none_or(|old| old.register() != set.register())
            && old.clone().with_witnesses(set.clone()).to_text() == key.to_text()
    });
    if !is_from_this_command {
        return Err(taken(file));
    }
    Ok(key)
}

pub fn accept_loss(store: &StoreArgs, heartbeat: Heartbeat) -> Result<()> {
    let mut location = local::location(store)?;
    let lost = heartbeat.sequence();
    location.options = location.options.accept_loss(heartbeat);
    let db = location.open(Access::Write)?;
    let resumed = db.stats().sequence;
    db.close()?;
    output::note(format_args!(
        "Gave up the history that reached sequence {lost}. The store goes on from {resumed}."
    ));
    output::report_only_json(json!({ "lost_sequence": lost, "sequence": resumed }))
}
