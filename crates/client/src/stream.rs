//! A stream of replies, which stays on the endpoint that began it.

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Streaming};

use crate::endpoints::{Route, Rpc};
use crate::failover::{Effect, Reply};
use crate::{Client, Error, Result};

pub(crate) struct Replies<T> {
    /// The first message, if it was read in opening the stream.
    first: Option<T>,
    rest: Streaming<T>,
    route: Option<Route>,
}

impl Client {
    /// Opens a stream. Until its first message has come, it can still move to another endpoint.
    pub(crate) async fn open<R: Clone, T, F: Future<Output = Reply<Streaming<T>>>>(
        &self,
        effect: Effect,
        request: R,
        rpc: impl Fn(Rpc, R) -> F,
    ) -> Result<Replies<T>> {
        let reads_ahead = self.fails_over();
        let open = move |client, request| {
            let opening = rpc(client, request);
            async move {
                let mut rest = opening.await?.into_inner();
                let first = if reads_ahead { rest.message().await? } else { None };
                Ok(Response::new((first, rest)))
            }
        };
        let ((first, rest), route) = self.send_routed(effect, request, open).await?;
        Ok(Replies { first, rest, route })
    }

    /// Opens a stream in both directions, with a `request` that changes nothing.
    pub(crate) async fn converse<R: Clone, T, F: Future<Output = Reply<Streaming<T>>>>(
        &self,
        request: R,
        rpc: impl Fn(Rpc, ReceiverStream<R>) -> F,
    ) -> Result<(mpsc::Sender<R>, Replies<T>)> {
        let open = move |client, request| {
            let (requests, outgoing) = mpsc::channel(1);
            let _ = requests.try_send(request);
            let opening = rpc(client, ReceiverStream::new(outgoing));
            async move {
                let mut rest = opening.await?.into_inner();
                Ok(Response::new((requests, rest.message().await?, rest)))
            }
        };
        let ((requests, first, rest), route) =
            self.send_routed(Effect::Read, request, open).await?;
        Ok((requests, Replies { first, rest, route }))
    }
}

impl<T> Replies<T> {
    /// Reads a message that must be there. Every stream marks its final message, so an end before
    /// that is a failure.
    pub async fn next(&mut self) -> Result<T> {
        if let Some(first) = self.first.take() {
            return Ok(first);
        }
        let error = match self.rest.message().await {
            Ok(Some(message)) => return Ok(message),
            Ok(None) => Error::incomplete(),
            Err(status) => Error::from_status(status),
        };
        let Some(route) = &self.route else { return Err(error) };
        route.report(&error);
        Err(route.peer.name_in(error))
    }

    /// Reads the trailers, which ends the stream without a reset.
    pub async fn finish(&mut self) {
        let _ = self.rest.message().await;
    }
}
