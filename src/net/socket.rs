//! A socket whose writes cannot wait for ever.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::stall::Stall;

/// Up to this size, copying the slices together and calling `send` costs less than `writev`,
/// which the kernel routes through its file layer.
const JOIN_UP_TO: usize = 2048;

pub struct Socket<S> {
    pub stream: S,
    stall: Stall,
    joined: Vec<u8>,
}

impl<S> Socket<S> {
    pub fn new(stream: S, write_timeout: Duration) -> Self {
        Self { stream, stall: Stall::after(write_timeout), joined: Vec::new() }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Socket<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, stall, joined } = self.get_mut();
        let stream = Pin::new(stream);
        let written = match slices {
            [only] => stream.poll_write(cx, only),
            _ if slices.iter().map(|slice| slice.len()).sum::<usize>() <= JOIN_UP_TO => {
                joined.clear();
                slices.iter().for_each(|slice| joined.extend_from_slice(slice));
                stream.poll_write(cx, joined)
            }
            _ => stream.poll_write_vectored(cx, slices),
        };
        stall.watch(cx, written).map(|done| done.unwrap_or(Err(io::ErrorKind::TimedOut.into())))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
