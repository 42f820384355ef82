//! `unseal --restore`: sends a sealed server a backup, from which it makes its store.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use lsm::backup::Outgoing;
use lsm::{ErrorKind, KeyFile};
use owner::{Authority, Provision, Restoring, Trust, Unsealed};
use sealstone_client::Reason;
use serde_json::json;
use tokio::task::spawn_blocking;

use crate::args::{StoreArgs, UnsealArgs};
use crate::commands::join::Joined;
use crate::commands::restore::Chosen;
use crate::commands::source;
use crate::failure::{Failure, Result};
use crate::output;
use crate::progress::Progress;

/// A backup that is ready to be sent. Its bucket may have a runtime, so it is made and dropped outside any.
pub struct Shipment {
    chosen: Chosen,
    joined: Option<Joined>,
    archive: Arc<Outgoing>,
    how: Restoring,
    /// The key that the store is to have.
    key: KeyFile,
}

impl Shipment {
    pub fn new(from: &Path, key: KeyFile, args: &UnsealArgs, store: &StoreArgs) -> Result<Self> {
        if args.manner.as_new && args.heartbeat_file.is_some() {
            return Err(Failure::usage(
                "a new store satisfies no heartbeat of the old one; leave out --heartbeat-file, and \
                 give it a new file afterwards",
            ));
        }
        let chosen = Chosen::new(from, args.number, &args.manner, store)?;
        // A backup that cannot be opened is refused before the server has any part of it.
        let parts = chosen.parts(&key).map_err(|it| chosen.advise(it.kind(), it.into(), &key))?;
        let joined = chosen.join_shards(&parts, &args.manner, store)?;
        let (archive, backup_key) = match &joined {
            Some(it) => (it.backups.outgoing(it.backups.newest()?.number)?, Some(&it.key)),
            None => (chosen.backups.outgoing(chosen.number)?, chosen.key.as_ref()),
        };
        let mut how = Restoring::default();
        how.backup_key_file = backup_key.map(|it| it.to_text().to_string());
        how.replace = args.manner.replace;
        how.as_new = args.manner.as_new;
        Ok(Self { chosen, joined, archive: archive.into(), how, key })
    }

    /// Attests the server, and has it restore the backup.
    pub async fn send(
        &self,
        endpoint: &str,
        trust: &Trust,
        authority: &Authority,
        mut provision: Provision,
    ) -> Result<Unsealed> {
        provision.request.also_expect.extend(self.joined.iter().map(|it| it.heartbeat.to_string()));
        let progress = Progress::new("Restoring");
        let read = async |offset, most| {
            progress.set(offset, self.archive.size());
            let archive = self.archive.clone();
            let read = spawn_blocking(move || archive.read(offset, most)).await;
            Ok::<_, Failure>(read.map_err(Failure::other_error)??)
        };
        let sent = owner::restore(endpoint, trust, authority, (provision, self.how.clone()), read);
        sent.await.map_err(|failure| self.advise(failure))
    }

    /// Tells the user of the store that has been restored.
    pub fn report(&self, unsealed: &Unsealed) -> Result<()> {
        let (number, heartbeat) = (self.chosen.number, &unsealed.heartbeat);
        output::note(format_args!("Restored backup {number}."));
        if unsealed.is_member {
            output::note(
                "Give this heartbeat to `cluster init --expect`, or a rollback would pass.",
            );
        }
        output::report(heartbeat, json!({ "number": number, "heartbeat": heartbeat }))
    }

    fn advise(&self, failure: Failure) -> Failure {
        if let Some(owner::Error::NotSealed) = failure.source().and_then(|it| it.downcast_ref()) {
            return failure.with_note(
                "Nothing was restored. Stop any watcher, and have the server restarted.",
            );
        }
        let kind = match failure.client_error().map(sealstone_client::Error::reason) {
            Some(None) => {
                return failure.with_note(
                    "If the server is still sealed, run this again. If not, `audit list --action \
                     restore` shows whether it has restored.",
                );
            }
            Some(Some(Reason::AlreadyExists)) => ErrorKind::AlreadyExists,
            Some(Some(Reason::RolledBack)) if self.key.witnesses().is_none() => {
                return failure.with_note(
                    "If that is the heartbeat in --heartbeat-file, --accept-loss can give it up.",
                );
            }
            Some(Some(Reason::RolledBack)) => ErrorKind::RolledBack,
            _ => return source::with_choices(failure, &self.chosen.backups),
        };
        self.chosen.advise(kind, failure, &self.key)
    }
}
