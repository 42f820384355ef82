//! One connection, in whichever version of HTTP its client begins.

use std::pin::pin;
use std::time::Duration;

use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::time::timeout;

use crate::{Account, Exchange, Result, http1, http2};

/// HTTP/2 begins with a method that is reserved for this purpose.
const HTTP2_START: [u8; 3] = *b"PRI";
const START_TIMEOUT: Duration = Duration::from_secs(10);

/// Has `answer` serve each call on `stream`, until the peer leaves. Once `stop` completes, no new
/// call is taken, and the connection ends with its last one.
pub async fn serve<F: Future<Output = Result<()>> + Send + 'static>(
    stream: impl AsyncRead + AsyncWrite,
    account: Account,
    stop: impl Future<Output = ()>,
    answer: impl Fn(Exchange) -> F,
) {
    let (mut input, output) = io::split(stream);
    let (mut start, mut stop) = ([0; HTTP2_START.len()], pin!(stop));
    tokio::select! {
        biased;
        read = timeout(START_TIMEOUT, input.read_exact(&mut start)) => {
            let Ok(Ok(_)) = read else { return };
        }
        () = &mut stop => return,
    }
    let input = start.chain(input);
    if start == HTTP2_START {
        return http2::serve(input, output, account, stop, answer).await;
    }
    let (near, far) = io::duplex(http1::PIPE_SIZE);
    let (far_input, far_output) = io::split(far);
    let relay = http1::relay(input, output, near, account.clone(), stop);
    let calls = async {
        http2::serve(far_input, far_output, account, std::future::pending(), answer).await;
        std::future::pending().await
    };
    tokio::select! {
        () = Box::pin(relay) => {}
        () = Box::pin(calls) => {}
    }
}
