//! Accepting the Go client of etcd 3.5.0.
//!
//! It sends `:authority: #initially=[127.0.0.1:2379]`, which is no authority, and the HTTP/2 library
//! resets such a call. So that value is overwritten on its way to the library, with as many bytes.
//!
//! Both sides keep a table of the headers that they have seen, from which the oldest are dropped as it
//! fills. The new value is no longer than the old one was when decoded, so the server's table always
//! holds all that the client's does.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

use crate::call::NO_AUTHORITY;

const PREFACE_LEN: usize = 24;
const FRAME_HEAD_LEN: usize = 9;
const HEADERS_FRAME: u8 = 1;
/// The library refuses a larger frame.
const MAX_FRAME_LEN: usize = 16 << 10;
/// HPACK's first byte of a new `:authority`, which is to be added to the table.
const NEW_AUTHORITY: u8 = 0x41;
/// How the value begins, in plain and in HPACK's Huffman code.
const PLAIN: &[u8] = b"#initially=[";
const CODED: &[u8] = b"\xff\xa3\x54\x64\x98\x74\x51\xea\x0f";

/// A connection's input. Unless its first call has such an authority, the rest passes untouched.
pub(super) struct Mended<R> {
    input: R,
    /// The bytes that have been read and not yet passed on.
    held: Vec<u8>,
    /// How many bytes may pass before the next frame that has not been looked at.
    cleared: usize,
    has_mended: bool,
}

impl<R> Mended<R> {
    pub fn new(input: R) -> Self {
        Self { input, held: Vec::new(), cleared: PREFACE_LEN, has_mended: false }
    }

    /// Clears each frame of which enough has arrived.
    fn look_ahead(&mut self) {
        while let Some(frame) = self.held.get_mut(self.cleared..)
            && let Some((&mut [a, b, c, kind, ..], rest)) =
                frame.split_first_chunk_mut::<FRAME_HEAD_LEN>()
        {
            let len = u32::from_be_bytes([0, a, b, c]) as usize;
            if kind == HEADERS_FRAME && len <= MAX_FRAME_LEN {
                let Some(block) = rest.get_mut(..len) else { return };
                self.has_mended |= mend(block);
                if !self.has_mended {
                    return self.cleared = usize::MAX;
                }
            }
            self.cleared += FRAME_HEAD_LEN + len;
        }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Mended<R> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.held.is_empty() && this.cleared >= buffer.remaining() {
            let before = buffer.filled().len();
            ready!(Pin::new(&mut this.input).poll_read(context, buffer))?;
            this.cleared -= buffer.filled().len() - before;
            return Poll::Ready(Ok(()));
        }
        while this.held.is_empty() || this.cleared == 0 {
            let mut bytes = [0; 4 << 10];
            let mut bytes = ReadBuf::new(&mut bytes);
            ready!(Pin::new(&mut this.input).poll_read(context, &mut bytes))?;
            if bytes.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
            this.held.extend_from_slice(bytes.filled());
            this.look_ahead();
        }
        let len = this.held.len().min(this.cleared).min(buffer.remaining());
        let rest = this.held.split_off(len);
        buffer.put_slice(&std::mem::replace(&mut this.held, rest));
        this.cleared -= len;
        Poll::Ready(Ok(()))
    }
}

/// Overwrites the first such authority in a block of headers, and says whether there was one.
fn mend(block: &mut [u8]) -> bool {
    (0..block.len()).any(|at| block.get_mut(at..).and_then(mend_field).is_some())
}

fn mend_field(field: &mut [u8]) -> Option<()> {
    let [NEW_AUTHORITY, first, rest @ ..] = field else { return None };
    // The first bit says whether the value is coded. A length of 127 or more goes on in further bytes.
    let (len, more) = match (*first & 0x7f, &*rest) {
        (0x7f, &[low @ ..0x80, ..]) => (0x7f + usize::from(low), 1),
        (0x7f, &[low, high @ ..0x80, ..]) => {
            (0x7f + usize::from(low & 0x7f) + (usize::from(high) << 7), 2)
        }
        (len, _) => (len.into(), 0),
    };
    let start = if *first < 0x80 { PLAIN } else { CODED };
    rest.get_mut(more..more + len).filter(|value| value.starts_with(start))?.fill(NO_AUTHORITY);
    *first &= 0x7f;
    Some(())
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, 4, 0, 0, 0, 1], payload].concat()
    }

    async fn pass(frames: &[Vec<u8>], piece: usize) -> Vec<u8> {
        let (mut peer, input) = duplex(piece);
        let sent = [&[b'P'; PREFACE_LEN][..], &frames.concat()].concat();
        tokio::spawn(async move { peer.write_all(&sent).await });
        let mut read = Vec::new();
        Mended::new(input).read_to_end(&mut read).await.unwrap();
        read.split_off(PREFACE_LEN)
    }

    #[tokio::test]
    async fn only_an_old_clients_authorities_change_however_the_bytes_are_cut() {
        let plain = [&[0x83, 0x41, 14][..], b"#initially=[a]", &[0x84]].concat();
        let coded = [&[0x41, 0xff, 0x80, 1][..], CODED, &[7; 255 - CODED.len()]].concat();
        let mended = [
            [&[0x83, 0x41, 14][..], &[NO_AUTHORITY; 14], &[0x84]].concat(),
            [&[0x41, 0x7f, 0x80, 1][..], &[NO_AUTHORITY; 255]].concat(),
        ];
        let data = frame(0, &frame(1, &plain).repeat(400));
        let old = [frame(4, &[]), frame(1, &plain), data.clone(), frame(1, &coded)];
        let expected = [frame(4, &[]), frame(1, &mended[0]), data, frame(1, &mended[1])];
        let usual = [frame(1, b"\x41\x04host"), frame(1, &plain)];
        for piece in [1, 7, 100, 100_000] {
            assert_eq!(pass(&old, piece).await, expected.concat(), "{piece}");
            assert_eq!(pass(&usual, piece).await, usual.concat(), "{piece}");
        }
    }
}
