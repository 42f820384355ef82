//! Relaying a transaction to the cluster's leader, where it runs as if its client had come there.

use futures_util::stream;
use prost::Message;
use rpc::{Replies, Requests, Result};
use sealstone_proto::MAX_MESSAGE_SIZE;
use sealstone_proto::v1::store_client::StoreClient;
use sealstone_proto::v1::transact_request::{Begin, Step};
use sealstone_proto::v1::{Reason, TransactRequest, TransactResponse};
use tokio::sync::mpsc;
use tonic::transport::Channel;
use tonic::{Status, Streaming};

use crate::call::Call;

/// A transaction that has begun on the leader. Dropping it rolls that back.
pub(super) struct Upstream {
    requests: mpsc::Sender<TransactRequest>,
    replies: Streaming<TransactResponse>,
    /// The leader's reply to the beginning.
    begun: TransactResponse,
}

impl Upstream {
    /// Begins the transaction and takes no step, so this may be tried at one leader after another.
    pub async fn begin(leader: Channel, begin: Begin, expect: Vec<String>) -> Result<Self> {
        let (requests, mut queue) = mpsc::channel(1);
        let first = TransactRequest { begin: Some(begin), expect, ..TransactRequest::default() };
        let _ = requests.try_send(first);
        let mut leader = StoreClient::new(leader).max_decoding_message_size(MAX_MESSAGE_SIZE);
        let replies = leader.transact(stream::poll_fn(move |cx| queue.poll_recv(cx))).await?;
        let mut replies = replies.into_inner();
        // A member that has lost the lead in the meantime says so, and the next one is asked.
        let begun = replies.message().await.map_err(|failure| match Reason::of(&failure) {
            Some(Reason::Conflict) => Reason::NoQuorum.status(failure.message()),
            _ => failure,
        })?;
        Ok(Self { requests, replies, begun: begun.ok_or_else(|| lost(false))? })
    }

    /// Passes on the rest of the client's `first` request and all that follow, and their replies.
    pub async fn relay(
        mut self,
        call: &Call,
        first: TransactRequest,
        mut requests: Requests<TransactRequest>,
        mut replies: Replies,
    ) -> Result<()> {
        let mut next = Some(first).filter(|it| it.step.is_some() || !it.operations.is_empty());
        if next.is_none() {
            replies.send(std::mem::take(&mut self.begun)).await?;
            next = self.next_request(&mut requests).await?;
        }
        // `tonic` keeps the room of the largest message each way until the stream ends.
        let mut buffers = call.share.charge();
        let (mut sent, mut received) = (0, 0);
        while let Some(request) = next {
            let is_last = matches!(request.step, Some(Step::Commit(_) | Step::Prepare(_)));
            sent = request.encoded_len().max(sent);
            buffers.resize(sent + received)?;
            // If the leader has ended the transaction, its replies say why.
            let _ = self.requests.send(request).await;
            let reply = self.next_reply(is_last).await?;
            if is_last {
                return replies.send(reply).await;
            }
            received = reply.encoded_len().max(received);
            buffers.resize(sent + received)?;
            call.share.reserve_reply(reply.encoded_len())?;
            replies.send(reply).await?;
            next = self.next_request(&mut requests).await?;
        }
        // The end of this call tells the client that its locks are gone.
        drop(self.requests);
        let _ = self.replies.message().await;
        Ok(())
    }

    /// Waits for the client, unless the leader ends the transaction first, as it does an idle one.
    async fn next_request(
        &mut self,
        requests: &mut Requests<TransactRequest>,
    ) -> Result<Option<TransactRequest>> {
        tokio::select! {
            request = requests.next() => request,
            ended = self.next_reply(false) => ended.and(Err(lost(false))),
        }
    }

    async fn next_reply(&mut self, is_last: bool) -> Result<TransactResponse> {
        match self.replies.message().await {
            Ok(Some(reply)) => Ok(reply),
            Err(failure) if Reason::of(&failure).is_some() => Err(failure),
            _ => Err(lost(is_last)),
        }
    }
}

/// The status for a broken connection to the leader, which may have `had_the_commit`.
fn lost(had_the_commit: bool) -> Status {
    match had_the_commit {
        true => Reason::OutcomeUnknown
            .status("the cluster's leader has not answered; the transaction may have committed"),
        false => Reason::Conflict
            .status("the connection to the cluster's leader has failed; run the transaction again"),
    }
}
