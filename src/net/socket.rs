//! A socket whose buffers are bounded, and whose writes cannot wait for ever.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::either::Either;

use super::stream::{Stream, socket};
use super::{Buffers, Outflow, SMALL_BYTES, reset_on_close};

/// While the service does not take a request, the caller's socket fills up behind this one.
const FULL_BUFFERS: usize = Buffers::UNSENT + Buffers::TOWARDS_CALLERS.unread;

pub struct Socket {
    pub stream: Stream,
    pub outflow: Outflow,
    /// The bytes that may still pass before the buffers get their bounds. Most connections that
    /// serve only one request never need them, and so save two system calls.
    unbounded: Option<usize>,
}

impl Socket {
    pub fn new(stream: Stream, write_timeout: Duration) -> Self {
        let outflow = Outflow::new(None, write_timeout);
        Self { stream, outflow, unbounded: Some(SMALL_BYTES) }
    }

    fn count(&mut self, bytes: impl FnOnce() -> usize) {
        let Some(left) = self.unbounded else { return };
        self.unbounded = left.checked_sub(bytes());
        if self.unbounded.is_none() {
            Buffers::TOWARDS_SERVICE.apply(socket(&self.stream));
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.outflow.is_backed_up() {
            reset_on_close(socket(&self.stream), true);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        self.count(|| buf.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.count(|| bytes.len());
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.outflow.watch_write(cx, written, FULL_BUFFERS)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.count(|| slices.iter().map(|slice| slice.len()).sum());
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.outflow.watch_write(cx, written, FULL_BUFFERS)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, outflow, .. } = self.get_mut();
        match stream {
            Either::Left(stream) => outflow.poll_flush(cx, stream),
            Either::Right(_) => Poll::Ready(Ok(())),
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
