//! A caller's socket, as hyper reads and writes it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedReadHalf;
use tokio::time::{Instant, timeout_at};

use super::link::Link;
use super::wiretap::{PREFACE, Wiretap};
use crate::net::{Buffers, Need, Outflow, SMALL_BYTES, poll_read_within, reset_on_close};
use crate::proxy::Caller;

/// Up to this size, copying the slices together and calling `send` costs less than `writev`,
/// which the kernel routes through its file layer.
const JOIN_UP_TO: usize = 2048;

pub(super) struct CallerSocket {
    pub(super) link: Arc<Link>,
    /// Read from the socket, and not yet handed on.
    pub(super) unread: Bytes,
    pub(super) reading: Reading,
    /// Everything up to an HTTP/1 caller's FIN has been read.
    pub(super) is_at_end: bool,
    reader: OwnedReadHalf,
    caller: Arc<Caller>,
    outflow: Outflow,
    joined: Vec<u8>,
}

/// What is being read, which decides what happens while memory is short.
pub(super) enum Reading {
    /// `head_bytes` have come since `after` requests began, and are not yet a request.
    Http1 {
        head_bytes: usize,
        after: usize,
    },
    Http2(Box<Wiretap>),
    /// A head was refused for want of memory.
    Refused,
    /// The first bytes, or a tunnel: the buffer has a fixed size.
    Bytes,
}

impl CallerSocket {
    pub(super) fn new(stream: TcpStream, caller: Arc<Caller>, write_timeout: Duration) -> Self {
        let (reader, half) = stream.into_split();
        Self {
            link: Link::new(half, caller.opened),
            unread: Bytes::new(),
            reading: Reading::Bytes,
            is_at_end: false,
            reader,
            outflow: Outflow::new(Some(caller.client.account().clone()), write_timeout),
            caller,
            joined: Vec::new(),
        }
    }

    /// Reads just enough to tell the protocol. The bytes are still there for the next reader.
    /// Once the first has come, the others have `limit`.
    pub(super) async fn speaks_http2(&mut self, limit: Duration) -> io::Result<bool> {
        let mut first = Vec::with_capacity(1024);
        let mut length = self.read_buf(&mut first).await?;
        let deadline = Instant::now() + limit;
        while first.len() < PREFACE.len() && PREFACE.starts_with(&first) {
            if length == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            length = timeout_at(deadline, self.read_buf(&mut first)).await??;
        }
        self.unread = first.into();
        Ok(self.unread.starts_with(PREFACE))
    }

    /// Waits for bytes, the end or an error, with no buffer.
    pub(super) async fn readable(&mut self) {
        if self.unread.is_empty() {
            self.joined = Vec::new();
            let _ = std::future::poll_fn(|cx| self.link.stream().poll_read_ready(cx)).await;
        }
    }

    fn poll_socket(&mut self, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (caller, memory) = (&self.caller, &self.caller.shared.memory);
        let (head_bytes, after) = match &mut self.reading {
            Reading::Http1 { head_bytes, after } => (head_bytes, after),
            Reading::Http2(wiretap) => return wiretap.poll_read(&mut self.reader, cx, buf),
            Reading::Refused => return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into())),
            Reading::Bytes => return Pin::new(&mut self.reader).poll_read(cx, buf),
        };
        let length = ready!(poll_read_within(memory, &mut self.reader, cx, buf))?;
        self.is_at_end = length == 0;
        if self.is_at_end || caller.has_requests() {
            return Poll::Ready(Ok(()));
        }
        // hyper collects a head before the stack sees it, so a large one has to be refused here.
        if std::mem::replace(after, caller.requests_begun()) != *after {
            *head_bytes = 0;
        }
        let need = if *head_bytes >= SMALL_BYTES { Need::Large } else { Need::Request };
        *head_bytes += length;
        if memory.allows(need) {
            return Poll::Ready(Ok(()));
        }
        self.reading = Reading::Refused;
        Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()))
    }
}

fn poll_send(
    stream: &TcpStream,
    joined: &mut Vec<u8>,
    cx: &mut Context<'_>,
    slices: &[IoSlice<'_>],
) -> Poll<io::Result<usize>> {
    loop {
        let written = match slices {
            [only] => stream.try_write(only),
            _ if slices.iter().map(|slice| slice.len()).sum::<usize>() <= JOIN_UP_TO => {
                joined.clear();
                slices.iter().for_each(|slice| joined.extend_from_slice(slice));
                stream.try_write(joined)
            }
            _ => stream.try_write_vectored(slices),
        };
        if !written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            return Poll::Ready(written);
        }
        ready!(stream.poll_write_ready(cx))?;
    }
}

impl Drop for CallerSocket {
    fn drop(&mut self) {
        if self.caller.resets_on_close() || self.outflow.is_backed_up() {
            reset_on_close(self.link.stream().into(), true);
        }
    }
}

impl AsyncRead for CallerSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let length = self.unread.len().min(buf.remaining());
            buf.put_slice(&self.unread.split_to(length));
            return Poll::Ready(Ok(()));
        }
        let before = buf.filled().len();
        ready!(self.poll_socket(cx, buf))?;
        if buf.filled().len() > before {
            self.link.note_read();
            if !matches!(self.reading, Reading::Http2(_)) {
                self.link.note_movement();
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for CallerSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { link, caller, joined, .. } = &mut *self;
        caller.set_unflushed(true);
        if link.take_written_ahead() {
            return Poll::Ready(Ok(1));
        }
        let mut send = |slices: &[IoSlice<'_>]| poll_send(link.stream(), joined, cx, slices);
        let written = match caller.last_chunk.is_set() {
            true => caller.last_chunk.write(slices, send),
            false => send(slices),
        };
        let written = ready!(self.outflow.watch_write(cx, written, Buffers::UNSENT))?;
        match &mut self.reading {
            Reading::Http2(wiretap) => wiretap.wrote(slices, written),
            _ => self.link.note_movement(),
        }
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper calls this only when its own buffer is empty.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { outflow, link, .. } = &mut *self;
        ready!(outflow.poll_flush(cx, link.stream()))?;
        self.caller.set_unflushed(false);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(self.link.stream()).shutdown(std::net::Shutdown::Write))
    }
}
