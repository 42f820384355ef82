//! The calls of one connection. Each runs as a task of its own.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use h2::{RecvStream, server::SendResponse};
use http::Request;
use parking_lot::Mutex;

use super::throttle::Throttle;
use crate::call::Outlet;
use crate::{Account, Charge, Exchange, Result};

/// The memory that the HTTP/2 library keeps for a stream. Its table of streams never shrinks, so a
/// connection is charged for the most that it has had at once.
const STREAM_COST: usize = 512;
/// This many streams count as a part of the connection, and are not charged.
const FREE_STREAMS: usize = 512;

pub(super) struct Calls<A> {
    account: Account,
    throttle: Arc<Throttle>,
    answer: A,
    /// The futures that move each call's data out of the HTTP/2 library. They run on the
    /// connection's own task, so they never fall behind it.
    receiving: FuturesUnordered<BoxFuture<'static, ()>>,
    /// Each running call holds a clone, so the reference count tells how many there are.
    running: Arc<()>,
    stream_table: Charge,
}

impl<A: Fn(Exchange) -> F, F: Future<Output = Result<()>> + Send + 'static> Calls<A> {
    pub fn new(account: Account, throttle: Arc<Throttle>, answer: A) -> Self {
        let stream_table = account.charge();
        let receiving = FuturesUnordered::new();
        Self { account, throttle, answer, receiving, running: Arc::default(), stream_table }
    }

    pub fn start(&mut self, request: Request<RecvStream>, respond: SendResponse<Bytes>) {
        let request = request.into_parts();
        let outlet = Arc::new(Mutex::new(Outlet::new(&request.0, respond)));
        let throttle = self.throttle.clone();
        let count = move |len| throttle.count_data(len);
        let (exchange, receive) = match Exchange::new(request, outlet.clone(), &self.account, count)
        {
            Ok(admitted) => admitted,
            Err(refusal) => return outlet.lock().end(Err(refusal)),
        };
        self.receiving.push(receive.boxed());
        let streams = Arc::strong_count(&self.running).saturating_sub(FREE_STREAMS);
        self.stream_table.set(self.stream_table.amount().max(STREAM_COST * streams));

        let running = self.running.clone();
        let account = self.account.clone();
        // Tokio moves a task several times, so the handler's large future is kept out of it.
        let answer = Box::pin((self.answer)(exchange));
        tokio::spawn(async move {
            let _running = running;
            let outcome = tokio::select! {
                biased;
                // The client has left. Dropping the handler's future cancels all work that has not
                // begun.
                () = poll_fn(|context| outlet.lock().poll_gone(context)) => return,
                outcome = answer => outcome,
            };
            outlet.lock().end(outcome);
            let Some(has_left) = outlet.lock().take_queued() else { return };
            tokio::select! {
                _ = has_left => {}
                () = account.stall_timeout(account.patience.reading) => outlet.lock().reset(),
            }
        });
    }

    /// Hands the data that has arrived to the calls.
    pub fn receive(&mut self, context: &mut Context<'_>) {
        while let Poll::Ready(Some(())) = self.receiving.poll_next_unpin(context) {}
    }
}
