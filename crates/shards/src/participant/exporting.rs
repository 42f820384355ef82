//! A leader's part in a backup.

use replication::Answer;
use sealstone_proto::v1::{Lookup, Right};

use super::serving::Participant;
use super::session::{Session, no_transaction};
use super::sessions::Turn;
use super::shard::Pause;
use crate::error::{Error, Result};
use crate::request::{Chunk, Reply, Request, Step};

impl Participant {
    pub(super) async fn back_up(
        &self,
        turn: Turn<'_>,
        mut session: Box<Session>,
        request: &Request,
        step: Option<Step>,
    ) -> Result<Reply> {
        let (local, number) = (session.local.clone(), turn.number);
        let require_right = || {
            Ok::<_, Error>(
                local.machine.view(session.principal)?.rights().require_on_store(Right::Backup)?,
            )
        };
        let mut reply = Reply { session: number, ..Reply::default() };
        let bytes = match (step, session.export.clone()) {
            (None, None) => {
                require_right()?;
                session.pause = Some(Pause(local.group.clone(), number));
                local.group.ask(move |group| group.pause(number)).await.0?;
                Vec::new()
            }
            (Some(Step::Export(())), None) => {
                local.barrier().await?;
                require_right()?;
                let Answer::Exported(export) =
                    local.group.ask(move |group| group.export(number)).await.0?
                else {
                    return Err(Error::Elsewhere);
                };
                // This follows the export, so that it also meets a split that has come just before.
                local.check_range(request.range_version)?;
                (reply.names, session.pause, session.tenure) = (export.files(), None, None);
                session.export.insert(export).catalog().to_vec()
            }
            (Some(Step::ReadTable(Chunk { file, offset })), Some(export)) => {
                require_right()?;
                self.cx.run(request.caller.party(), move || export.read(&file, offset)).await??
            }
            _ => return Err(no_transaction()),
        };
        reply.values.push(Lookup { value: Some(bytes) });
        turn.put_back(session);
        local.cover(&self.cx, reply).await
    }
}
