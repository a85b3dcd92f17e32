//! A caller's socket. hyper reads and writes it, and the connection's task watches it meanwhile.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::time::{sleep, timeout};

use crate::net::{Need, SMALL_BYTES, Stall, Throttle, poll_read_within};
use crate::proxy::Caller;

/// How an HTTP/2 connection begins.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// Up to this size, copying the slices together and calling `send` costs less than `writev`,
/// which the kernel routes through its file layer.
const JOIN_UP_TO: usize = 2048;
/// A FIN that follows a request's last byte within this time is a half-close.
const RIGHT_BEHIND_MILLIS: u64 = 100;
/// A closing connection is read until it has been quiet this long, and at most for `LINGER`.
const LINGER_QUIET: Duration = Duration::from_millis(250);
const LINGER: Duration = Duration::from_secs(10);

/// The part of the socket that stays within reach while hyper has it.
pub(super) struct Link {
    /// Always there until the link is dropped.
    half: Option<OwnedWriteHalf>,
    opened: Instant,
    /// In milliseconds since `opened`.
    last_read: AtomicU64,
    /// A byte has been read or written since this was last cleared.
    moved: AtomicBool,
    /// The first byte of the next response has already been written.
    written_ahead: AtomicBool,
}

impl Link {
    pub(super) fn stream(&self) -> &TcpStream {
        self.half.as_ref().expect("only dropping takes it").as_ref()
    }

    /// In milliseconds.
    fn age(&self) -> u64 {
        let age = self.opened.elapsed();
        age.as_secs() * 1000 + u64::from(age.subsec_millis())
    }

    /// Ends on the caller's FIN, even if unread data comes before it. Of tokio's interests, only
    /// this one wakes for the FIN and not for data.
    pub(super) async fn closed(&self) {
        let _ = self.stream().ready(Interest::PRIORITY).await;
    }

    pub(super) async fn reset(&self) {
        let _ = self.stream().ready(Interest::ERROR).await;
    }

    /// After the FIN: whether the caller sent its whole request, waited, and only then closed.
    pub(super) fn closed_late(&self) -> bool {
        let unread = SockRef::from(self.stream()).peek(&mut [std::mem::MaybeUninit::uninit()]);
        self.age() - self.last_read.load(Relaxed) > RIGHT_BEHIND_MILLIS
            && unread.is_ok_and(|length| length == 0)
    }

    /// Writes the `H` with which every HTTP/1 response begins. A FIN does not tell a caller that
    /// has left from one that has half-closed, but only the first answers data with a reset.
    pub(super) fn write_ahead(&self) -> bool {
        let written = self.stream().try_write(b"H").is_ok();
        self.written_ahead.store(written, Relaxed);
        written
    }

    /// Whether a byte has moved either way since the last call.
    pub(super) fn has_moved(&self) -> bool {
        self.moved.swap(false, Relaxed)
    }

    /// Ends once no byte has moved either way for `limit`, or up to an eighth longer.
    pub(super) async fn silence(&self, limit: Duration) {
        const LOOKS: u32 = 8;
        let mut silent = 0;
        while silent < LOOKS {
            sleep(limit / LOOKS).await;
            silent = if self.has_moved() { 0 } else { silent + 1 };
        }
    }
}

/// Dropping the write half would send a FIN, even where the connection is to end with a reset.
impl Drop for Link {
    fn drop(&mut self) {
        if let Some(half) = self.half.take() {
            half.forget();
        }
    }
}

/// Discards what the caller is still sending. Closing with data unread would send a reset, and
/// that can destroy the response before the caller has read it.
pub(super) async fn linger(stream: &TcpStream) {
    let discard = async {
        while let Ok(Ok(())) = timeout(LINGER_QUIET, stream.readable()).await {
            let read = stream.try_read(&mut [0; SMALL_BYTES]);
            match read {
                Ok(1..) => tokio::task::consume_budget().await,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => break,
            }
        }
    };
    let _ = timeout(LINGER, discard).await;
}

pub(super) struct CallerSocket {
    pub(super) link: Arc<Link>,
    /// Read from the socket, and not yet handed on.
    pub(super) unread: Bytes,
    pub(super) reading: Reading,
    reader: OwnedReadHalf,
    caller: Arc<Caller>,
    write_stall: Stall,
    joined: Vec<u8>,
}

/// What is being read, which decides what happens while memory is short.
pub(super) enum Reading {
    /// `head_bytes` have come since `after` requests began, and are not yet a request.
    Http1 {
        head_bytes: usize,
        after: usize,
    },
    Http2(Box<Throttle>),
    /// A head was refused for want of memory.
    Refused,
    /// The first bytes, or a tunnel: the buffer has a fixed size.
    Bytes,
}

impl CallerSocket {
    pub(super) fn new(stream: TcpStream, caller: Arc<Caller>, write_timeout: Duration) -> Self {
        let (reader, half) = stream.into_split();
        let (opened, (last_read, moved, written_ahead)) = (Instant::now(), Default::default());
        Self {
            link: Arc::new(Link { half: Some(half), opened, last_read, moved, written_ahead }),
            unread: Bytes::new(),
            reading: Reading::Bytes,
            reader,
            caller,
            write_stall: Stall::after(write_timeout),
            joined: Vec::new(),
        }
    }

    /// Reads just enough to tell the protocol. The bytes are still there for the next reader.
    pub(super) async fn speaks_http2(&mut self) -> io::Result<bool> {
        self.readable().await;
        let mut first = Vec::with_capacity(1024);
        while first.len() < PREFACE.len() && PREFACE.starts_with(&first) {
            if self.read_buf(&mut first).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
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
            Reading::Http2(throttle) => {
                return throttle.poll_read(&mut self.reader, cx, buf).map_ok(drop);
            }
            Reading::Refused => return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into())),
            Reading::Bytes => return Pin::new(&mut self.reader).poll_read(cx, buf),
        };
        let length = ready!(poll_read_within(memory, &mut self.reader, cx, buf))?;
        if length == 0 || caller.has_requests() {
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

    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { link, joined, .. } = self;
        let stream = link.stream();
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
                link.moved.store(true, Relaxed);
                return Poll::Ready(written);
            }
            ready!(stream.poll_write_ready(cx))?;
        }
    }
}

impl Drop for CallerSocket {
    fn drop(&mut self) {
        if self.caller.resets_on_close() {
            let _ = SockRef::from(self.link.stream()).set_linger(Some(Duration::ZERO));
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
            self.link.last_read.store(self.link.age(), Relaxed);
            self.link.moved.store(true, Relaxed);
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
        self.caller.set_unflushed(true);
        if self.link.written_ahead.load(Relaxed) {
            self.link.written_ahead.store(false, Relaxed);
            return Poll::Ready(Ok(1));
        }
        let written = self.poll_send(cx, slices);
        self.write_stall.watch_io(cx, written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper calls this only when its own buffer is empty.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.caller.set_unflushed(false);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(self.link.stream()).shutdown(std::net::Shutdown::Write))
    }
}
