//! The socket of an HTTP/2 connection to the service. It reads through a throttle, and shows the
//! frames that arrive.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::net::frames::{Frame, Frames};
use crate::net::{Socket, Throttle};

pub struct ObservedSocket<F> {
    socket: Socket,
    throttle: Throttle,
    frames: Frames,
    on_frame: F,
}

impl<F> ObservedSocket<F> {
    pub fn new(socket: Socket, throttle: Throttle, on_frame: F) -> Self {
        Self { socket, throttle, frames: Frames::default(), on_frame }
    }
}

impl<F: FnMut(Frame) + Unpin> AsyncRead for ObservedSocket<F> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { socket, throttle, frames, on_frame } = self.get_mut();
        let before = buf.filled().len();
        ready!(throttle.poll_read(socket, cx, buf))?;
        frames.scan(&buf.filled()[before..], on_frame);
        Poll::Ready(Ok(()))
    }
}

impl<F: Unpin> AsyncWrite for ObservedSocket<F> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
