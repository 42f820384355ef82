//! Ending a connection whose client has stopped reading. What waits for its socket has left its call,
//! so the call's own timeout does not free that.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::{BoxFuture, FutureExt};
use tokio::io::AsyncWrite;

use crate::Account;

/// An output whose writes fail once they have made no progress for as long as a reply may stay unread.
pub(super) struct Impatient<W> {
    output: W,
    account: Account,
    stall: Option<BoxFuture<'static, ()>>,
}

impl<W: AsyncWrite + Unpin> Impatient<W> {
    pub fn new(output: W, account: Account) -> Self {
        Self { output, account, stall: None }
    }

    fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        work: impl FnOnce(Pin<&mut W>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if let done @ Poll::Ready(_) = work(Pin::new(&mut self.output), context) {
            self.stall = None;
            return done;
        }
        let stall = self.stall.get_or_insert_with(|| {
            let account = self.account.clone();
            async move { account.stall_timeout(account.patience.reading).await }.boxed()
        });
        ready!(stall.poll_unpin(context));
        self.stall = None;
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<W: AsyncWrite + Unpin> AsyncWrite for Impatient<W> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll(context, |output, context| output.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll(context, |output, context| output.poll_write_vectored(context, pieces))
    }

    fn is_write_vectored(&self) -> bool {
        self.output.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll(context, W::poll_flush)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll(context, W::poll_shutdown)
    }
}
