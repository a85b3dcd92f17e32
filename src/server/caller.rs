//! A caller's connection: who it is, whether anything moves on it, and how it ends.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::net::Share;
use crate::net::socket::Socket;

/// How an HTTP/2 connection begins.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// A closing connection is read until it has been quiet this long, and at most for `LINGER`.
const LINGER_QUIET: Duration = Duration::from_millis(250);
const LINGER: Duration = Duration::from_secs(10);

pub struct Caller {
    pub address: IpAddr,
    pub forwarded_for: HeaderValue,
    moved: AtomicBool,
    in_flight: AtomicUsize,
    reset: AtomicBool,
}

impl Caller {
    pub fn new(address: IpAddr) -> Arc<Self> {
        let address = address.to_canonical();
        let forwarded_for = HeaderValue::try_from(address.to_string());
        Arc::new(Self {
            address,
            forwarded_for: forwarded_for.expect("an IP address is a valid header value"),
            moved: AtomicBool::new(false),
            in_flight: AtomicUsize::new(0),
            reset: AtomicBool::new(false),
        })
    }

    pub fn has_requests(&self) -> bool {
        self.in_flight.load(Relaxed) > 0
    }

    /// Has the connection end with a reset, which no caller can take for the end of a response.
    pub fn reset_on_close(&self) {
        self.reset.store(true, Relaxed);
    }

    /// Ends once no byte has moved either way for `limit`, or up to an eighth longer.
    pub async fn silence(&self, limit: Duration) {
        const LOOKS: u32 = 8;
        let mut silent = 0;
        while silent < LOOKS {
            sleep(limit / LOOKS).await;
            silent = if self.moved.swap(false, Relaxed) { 0 } else { silent + 1 };
        }
    }
}

/// One request of a caller, from its head to the end of its response.
pub struct InFlight(pub Arc<Caller>);

impl InFlight {
    pub fn new(caller: Arc<Caller>) -> Self {
        caller.in_flight.fetch_add(1, Relaxed);
        Self(caller)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

pub struct CallerSocket {
    socket: Socket<TcpStream>,
    /// Read from the socket, and not yet handed on.
    unread: Bytes,
    caller: Arc<Caller>,
    _slot: Share,
}

impl CallerSocket {
    pub fn new(socket: Socket<TcpStream>, caller: Arc<Caller>, slot: Share) -> Self {
        Self { socket, unread: Bytes::new(), caller, _slot: slot }
    }

    /// Reads just enough to tell the protocol. The bytes are still there for the next reader.
    pub async fn speaks_http2(&mut self) -> io::Result<bool> {
        let mut first = Vec::with_capacity(1024);
        while first.len() < PREFACE.len() && PREFACE.starts_with(&first) {
            if self.socket.read_buf(&mut first).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        self.unread = first.into();
        Ok(self.unread.starts_with(PREFACE))
    }

    /// Discards what the caller is still sending. Closing with data unread would send a reset,
    /// and that can destroy the response before the caller has read it.
    pub async fn linger(&mut self) {
        let mut scrap = Vec::with_capacity(16 * 1024);
        let discard = async {
            while let Ok(Ok(1..)) = timeout(LINGER_QUIET, self.socket.read_buf(&mut scrap)).await {
                scrap.clear();
            }
        };
        let _ = timeout(LINGER, discard).await;
    }

    fn noting_movement<T>(&self, poll: Poll<T>) -> Poll<T> {
        if poll.is_ready() {
            self.caller.moved.store(true, Relaxed);
        }
        poll
    }
}

impl Drop for CallerSocket {
    fn drop(&mut self) {
        if self.caller.reset.load(Relaxed) {
            let _ = socket2::SockRef::from(&self.socket.stream).set_linger(Some(Duration::ZERO));
        }
    }
}

impl AsyncRead for CallerSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            let read = Pin::new(&mut self.socket).poll_read(cx, buf);
            return self.noting_movement(read);
        }
        let length = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread.split_to(length));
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
        let written = Pin::new(&mut self.socket).poll_write_vectored(cx, slices);
        self.noting_movement(written)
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
