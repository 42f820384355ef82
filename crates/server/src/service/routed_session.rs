//! The steps of one interactive transaction in a cluster. This member coordinates it, and it runs on
//! the leaders of the shards that it touches.

use rpc::{Charge, Result};
use sealstone_proto::v1::transact_request::{Get, Step};
use sealstone_proto::v1::{TransactRequest, TransactResponse};
use shards::{Ending, Page, Transaction};

use super::cursor::size_of_page;
use super::session::{query_of, reply_to_end};
use super::write;
use crate::call::Call;

/// An open transaction. Dropping it rolls back what was not committed or prepared.
pub(super) struct RoutedSession {
    pub transaction: Transaction,
    pub slots: [Charge; 2],
}

impl RoutedSession {
    /// Adds the request's writes to the transaction, and then takes its step. Hands the session back
    /// unless that has ended it.
    pub async fn answer(
        mut self,
        call: &Call,
        request: TransactRequest,
    ) -> Result<(TransactResponse, Option<Self>)> {
        call.check_expected(&request.expect).await?;
        let transaction = &mut self.transaction;
        if !request.operations.is_empty() {
            transaction.write(request.operations).await?;
        }
        let reply = match request.step {
            None => TransactResponse::default(),
            Some(Step::Get(Get { keyspace, key, for_update })) => {
                let value = transaction.get(keyspace, key, for_update).await?;
                call.share.reserve_reply(value.as_ref().map_or(0, Vec::len))?;
                TransactResponse { value, ..TransactResponse::default() }
            }
            Some(Step::Scan(scan)) => {
                let page = transaction.scan(query_of(scan)).await?;
                self.reply_with(call, page).await?
            }
            Some(Step::NextPage(_)) => {
                let page = transaction.next_page().await?;
                self.reply_with(call, page).await?
            }
            Some(Step::Commit(commit)) => {
                let request_id = write::optional_request_id(call, &commit.request_id)?;
                return Ok((self.end(call, Ending::Commit(request_id)).await?, None));
            }
            Some(Step::Prepare(prepare)) => {
                let ending = Ending::Prepare { scope: call.scope(), name: prepare.name };
                return Ok((self.end(call, ending).await?, None));
            }
        };
        Ok((reply, Some(self)))
    }

    /// Passes over the shards that have no entries.
    async fn reply_with(&mut self, call: &Call, mut page: Page) -> Result<TransactResponse> {
        while page.entries.is_empty() && !page.is_last {
            page = self.transaction.next_page().await?;
        }
        call.share.reserve_reply(size_of_page(&page.entries))?;
        Ok(TransactResponse {
            entries: page.entries,
            last: page.is_last,
            ..TransactResponse::default()
        })
    }

    async fn end(self, call: &Call, ending: Ending) -> Result<TransactResponse> {
        let Self { transaction, slots } = self;
        let end = async move {
            let _slots = slots;
            transaction.end(ending).await
        };
        call.see_through(Box::pin(end)).await.map(reply_to_end)
    }
}
