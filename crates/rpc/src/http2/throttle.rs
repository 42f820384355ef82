//! Bounds the memory that a peer can make the HTTP/2 library hold, by pausing reads from its
//! socket.
//!
//! The library's own guards count small frames and resets, and end the connection of an ordinary
//! client that sends a burst of them. Here such a client only waits.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// After this many bytes, reading pauses until their frames have been handed to the calls.
const BURST: usize = 16 << 10;
/// After this many bytes of frames other than data, reading pauses until the output has been
/// flushed. Each such frame may need an answer, which takes memory until the peer reads it.
const UNANSWERED: usize = 32 << 10;

/// The counts of one connection. Only its own task touches them.
#[derive(Default)]
pub(super) struct Throttle {
    burst: AtomicUsize,
    unanswered: AtomicUsize,
}

impl Throttle {
    pub fn begin_burst(&self) {
        self.burst.store(0, Relaxed);
    }

    /// Notes that `len` of the bytes that were read were a call's data.
    pub fn count_data(&self, len: usize) {
        self.unanswered.store(self.unanswered.load(Relaxed).saturating_sub(len), Relaxed);
    }
}

pub(super) struct Throttled<S> {
    pub stream: S,
    pub throttle: Arc<Throttle>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Throttled<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.throttle.burst.load(Relaxed) >= BURST {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        // The next flush wakes the task.
        if self.throttle.unanswered.load(Relaxed) >= UNANSWERED {
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let len = buffer.filled().len() - before;
        self.throttle.burst.fetch_add(len, Relaxed);
        self.throttle.unanswered.fetch_add(len, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Throttled<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        if self.throttle.unanswered.swap(0, Relaxed) >= UNANSWERED {
            context.waker().wake_by_ref();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tokio::time::timeout;

    use crate::{Account, Pool, Quota};

    /// A whole call to `/`, in a frame of headers from HPACK's fixed table.
    fn call(stream: u32) -> Vec<u8> {
        [&[0, 0, 3, 1, 5][..], &stream.to_be_bytes(), &[0x83, 0x86, 0x84]].concat()
    }

    #[tokio::test(start_paused = true)]
    async fn a_peer_that_takes_no_answers_is_not_read_until_it_does() {
        let (mut peer, stream) = duplex(1024);
        let memory = Pool::new(Quota::new("bytes", 0, 0));
        let account = Account::new(memory, Default::default());
        tokio::spawn(crate::serve(stream, account, std::future::pending(), async |_| Ok(())));
        peer.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await.unwrap();

        let (mut answers, mut peer) = tokio::io::split(peer);
        let calls: Vec<u8> = (0..50_000).flat_map(|number| call(2 * number + 1)).collect();
        let mut unsent = &calls[..];
        let second = Duration::from_secs(1);
        assert!(timeout(second, peer.write_all_buf(&mut unsent)).await.is_err());
        assert!(calls.len() - unsent.len() < 100 << 10);

        tokio::spawn(async move { answers.read_to_end(&mut Vec::new()).await });
        timeout(second, peer.write_all_buf(&mut unsent)).await.unwrap().unwrap();
    }
}
