//! `audit`: reading the audit trail, choosing what it records, and trimming it.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, UNIX_EPOCH};

use sealstone_client::{
    Actor, AuditEntry, AuditEvent, AuditFilter, AuditKeys, AuditLevel, AuditResult, AuditRule,
    Reason,
};
use serde_json::{Value, json};

use super::access::note_missing_keyspace;
use crate::args::{self, AuditCommand, AuditListArgs, StoreArgs};
use crate::failure::{Failure, Result};
use crate::output::{self, Escaped, with_bytes};
use crate::store::{self, Access, Trail};

/// How often `--follow` asks for new entries.
const POLL: Duration = Duration::from_millis(500);
/// The last second of the year 9999, after which a time cannot be written.
const LATEST: Duration = Duration::from_secs(253_402_300_799);

pub fn run(store: &StoreArgs, command: AuditCommand) -> Result<()> {
    let rule = |level: AuditLevel, prefix: Option<OsString>| {
        let (keyspace, prefix) = (store.keyspace.clone(), prefix.unwrap_or_default().into_vec());
        machine::check_scope(keyspace.as_deref(), &prefix).map_err(machine::Error::from)?;
        Ok::<_, Failure>(AuditRule { level: level.into(), keyspace, prefix })
    };
    match command {
        AuditCommand::List(args) if args.follow && store.endpoint.is_none() => {
            Err(Failure::usage("--follow takes a server, with --endpoint URL"))
        }
        AuditCommand::List(args) => store::with_trail(store, Access::Read, |trail| {
            output::unless_reader_left(list(trail, store, args))
        }),
        AuditCommand::Enable { reads, prefix } => {
            let rule =
                rule(if reads { AuditLevel::ReadsAndWrites } else { AuditLevel::Writes }, prefix)?;
            store::with_trail(store, Access::Write, |trail| {
                trail.set_rule(rule)?;
                note_missing_keyspace(store, || trail.keyspaces());
                Ok(())
            })
        }
        AuditCommand::Disable { prefix } => {
            let rule = rule(AuditLevel::Off, prefix)?;
            store::with_trail(store, Access::Write, |trail| disable(trail, rule))
        }
        AuditCommand::Status => store::with_trail(store, Access::Read, |trail| {
            trail.rules()?.iter().try_for_each(print_rule)
        }),
        AuditCommand::Trim { .. } if store.keyspace.is_some() => {
            Err(Failure::usage("trim deletes the entries of all keyspaces; leave out --keyspace"))
        }
        AuditCommand::Trim { before, before_id } => {
            store::with_trail(store, Access::Write, |trail| {
                trail.trim(before.or(before_id).unwrap_or(0))
            })
        }
    }
}

fn disable(trail: &dyn Trail, off: AuditRule) -> Result<()> {
    let rules = trail.rules()?;
    trail.set_rule(off.clone())?;
    let is_named = |it: &AuditRule| it.keyspace == off.keyspace && it.prefix == off.prefix;
    let overlaps = |it: &AuditRule| {
        (it.keyspace.is_none() || off.keyspace.is_none() || it.keyspace == off.keyspace)
            && (it.prefix.starts_with(&off.prefix) || off.prefix.starts_with(&it.prefix))
    };
    if !rules.iter().any(is_named) {
        output::note("Nothing was enabled with this keyspace and prefix; see `audit status`.");
    }
    if rules.iter().any(|it| overlaps(it) && !is_named(it)) {
        output::note("Another rule still covers some of these keys; see `audit status`.");
    }
    Ok(())
}

fn print_rule(rule: &AuditRule) -> Result<()> {
    let AuditRule { keyspace, prefix, .. } = rule;
    let reads = rule.level() != AuditLevel::Writes;
    let level = if reads { "reads and writes" } else { "writes" };
    let name = Escaped(keyspace.as_deref().unwrap_or("*").as_bytes());
    output::report(
        format_args!("{level}\t{name}\t{}", Escaped(prefix)),
        with_bytes(json!({ "reads": reads, "keyspace": keyspace }), "prefix", prefix),
    )
}

fn list(trail: &dyn Trail, store: &StoreArgs, args: AuditListArgs) -> Result<()> {
    let AuditListArgs { follow, client, action, prefix, result, since, until } = args;
    let result = result.map(|result| match result {
        args::AuditResult::Done => AuditResult::Done,
        args::AuditResult::Begun => AuditResult::Begun,
        args::AuditResult::Failed => AuditResult::Failed,
        args::AuditResult::Refused => AuditResult::Refused,
    });
    let mut next_page = trail.pages(AuditFilter {
        client,
        action,
        keyspace: store.keyspace.clone(),
        prefix: prefix.map(OsString::into_vec),
        result: result.map(Into::into),
        since_micros: since,
        until_micros: until,
    });
    let mut is_waiting = false;
    loop {
        match next_page() {
            Ok(entries) if entries.is_empty() && !follow => return Ok(()),
            Ok(entries) => {
                is_waiting = false;
                if !entries.is_empty() {
                    print(entries).map_err(Failure::output)?;
                    continue;
                }
            }
            // A follower outlasts a restart of the server, and goes on where it was.
            Err(failure) if follow && will_pass(&failure) => {
                if !std::mem::replace(&mut is_waiting, true) {
                    output::note(format_args!("Waiting for the server: {failure}"));
                }
            }
            Err(failure) => return Err(failure),
        }
        std::thread::sleep(POLL);
    }
}

fn will_pass(failure: &Failure) -> bool {
    matches!(failure.reason(), Some(Reason::Closed | Reason::NoQuorum | Reason::Busy))
        || matches!(failure.client_error(), Some(sealstone_client::Error::Connection(_)))
}

fn print(entries: Vec<AuditEntry>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for AuditEntry { id, shard, time_micros, actor, event } in entries {
        let (actor, event) = (actor.unwrap_or_default(), event.unwrap_or_default());
        let time = UNIX_EPOCH + Duration::from_micros(time_micros).min(LATEST);
        let time = (time_micros > 0).then(|| humantime::format_rfc3339_micros(time).to_string());
        match output::wants_json() {
            true => output::writeln_json(&mut out, &as_json((id, shard), time, &actor, &event))?,
            false => writeln!(out, "{}", as_text(time, &actor, &event))?,
        }
    }
    out.flush()
}

fn as_text(time: Option<String>, actor: &Actor, event: &AuditEvent) -> String {
    // Two certificates may have one name, so the start of the id goes with it.
    let name = if actor.name.is_empty() && actor.owner { "owner" } else { &actor.name };
    let id = actor.client.get(..8).map(|id| format!("({id})"));
    let user = (!actor.user.is_empty()).then(|| format!(" as {}", actor.user));
    let who = [name, &id.unwrap_or_default(), &user.unwrap_or_default()].concat();
    let keys = match &event.keys {
        Some(AuditKeys::Key(key)) => key.clone(),
        Some(AuditKeys::Prefix(prefix)) => [prefix, &b"*"[..]].concat(),
        Some(AuditKeys::Range(range)) => [&range.start, &b".."[..], range.end()].concat(),
        None => Vec::new(),
    };
    let times = (event.count > 0).then(|| format!(" x{}", event.count));
    let result = result_of(event) + &times.unwrap_or_default();
    let fields = [
        time.as_deref().unwrap_or_default().as_bytes(),
        who.as_bytes(),
        event.action.as_bytes(),
        event.keyspace().as_bytes(),
        &keys,
        result.as_bytes(),
        event.detail.as_bytes(),
    ];
    fields.map(|it| if it.is_empty() { "-".into() } else { Escaped(it).to_string() }).join("\t")
}

/// Ids are text, as they are too large for some readers of JSON.
fn as_json(
    (id, shard): (u64, u64),
    time: Option<String>,
    actor: &Actor,
    event: &AuditEvent,
) -> Value {
    let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let entry = json!({
        "id": id.to_string(),
        "shard": shard,
        "time": time,
        "client": given(&actor.client),
        "name": given(&actor.name),
        "owner": actor.owner,
        "user": given(&actor.user),
        "action": event.action,
        "keyspace": event.keyspace,
        "result": result_of(event),
        "detail": given(&event.detail),
        "count": event.count.max(1),
    });
    match &event.keys {
        Some(AuditKeys::Key(key)) => with_bytes(entry, "key", key),
        Some(AuditKeys::Prefix(prefix)) => with_bytes(entry, "prefix", prefix),
        Some(AuditKeys::Range(range)) => {
            let entry =
                with_bytes(entry, if range.exclude_start { "after" } else { "from" }, &range.start);
            let name = if range.include_end { "through" } else { "to" };
            range.end.iter().fold(entry, |entry, end| with_bytes(entry, name, end))
        }
        None => entry,
    }
}

fn result_of(event: &AuditEvent) -> String {
    format!("{:?}", event.result()).to_lowercase()
}
