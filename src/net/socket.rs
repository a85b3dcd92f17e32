//! A socket whose writes cannot wait for ever.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::frames::{Frame, Frames};
use super::{Stall, Throttle};

pub struct Socket<S> {
    pub stream: S,
    http2: Option<Box<Http2>>,
    stall: Stall,
}

struct Http2 {
    throttle: Throttle,
    frames: Frames,
    on_frame: Box<dyn FnMut(Frame) + Send>,
}

impl<S> Socket<S> {
    pub fn new(stream: S, write_timeout: Duration) -> Self {
        Self { stream, http2: None, stall: Stall::after(write_timeout) }
    }

    /// Reads through `throttle` from now on, and tells `on_frame` of the frames that arrive.
    pub fn read_http2(&mut self, throttle: Throttle, on_frame: impl FnMut(Frame) + Send + 'static) {
        let (frames, on_frame) = (Frames::default(), Box::new(on_frame));
        self.http2 = Some(Box::new(Http2 { throttle, frames, on_frame }));
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, http2, .. } = self.get_mut();
        let Some(http2) = http2 else { return Pin::new(stream).poll_read(cx, buf) };
        let before = buf.filled().len();
        ready!(http2.throttle.poll_read(stream, cx, buf))?;
        http2.frames.scan(&buf.filled()[before..], &mut http2.on_frame);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Socket<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.stall.watch_io(cx, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.stall.watch_io(cx, written)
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
