//! Reading the audit trail, of which each group has its own part.

use std::collections::HashMap;

use machine::audit;
use machine::shard::ShardId;
use sealstone_proto::v1::{AuditFilter, ListAuditResponse};

use super::call::Call;
use crate::error::Result;
use crate::request::{Ask, AuditQuery};

impl Call {
    /// The next entries of all groups that fit `filter`.
    ///
    /// # Errors
    ///
    /// The refusal of a group, as to one without the right to audit.
    pub async fn read_audit(
        &self,
        filter: AuditFilter,
        cursor: HashMap<ShardId, u64>,
    ) -> Result<ListAuditResponse> {
        let query = AuditQuery { filter, cursor: cursor.clone() };
        let replies = self.ask_all(Ask::ReadAudit(query)).await?;
        let pages = replies.into_iter().map(|it| (it.number, *it.audit.unwrap_or_default()));
        Ok(audit::merge(pages.collect(), cursor))
    }
}
