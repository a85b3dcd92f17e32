//! Reads less from a socket while memory is short.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use tokio::io::{AsyncRead, ReadBuf};

use super::{Memory, Need, SMALL_BYTES, Stall};

/// hyper doubles its buffer whenever a read fills the first 8 KiB of it.
const NARROW_READ: usize = 8000;
/// Two frames of the largest size that sordino accepts.
const MAX_BACKLOG: usize = 2 * SMALL_BYTES;
const FRAME_HEADER_BYTES: usize = 9;
/// How often a paused connection looks whether memory is still short.
const RECHECK: Duration = Duration::from_millis(200);

/// Reads as much as fits while there is memory to spare, and otherwise a little.
pub fn poll_read_within(
    memory: &Memory,
    reader: &mut (impl AsyncRead + Unpin),
    cx: &mut Context<'_>,
    buf: &mut ReadBuf<'_>,
) -> Poll<io::Result<usize>> {
    let before = buf.filled().len();
    if buf.remaining() <= NARROW_READ || memory.allows(Need::Speed) {
        ready!(Pin::new(reader).poll_read(cx, buf))?;
    } else {
        let mut narrow = ReadBuf::new(buf.initialize_unfilled_to(NARROW_READ));
        ready!(Pin::new(reader).poll_read(cx, &mut narrow))?;
        let length = narrow.filled().len();
        buf.advance(length);
    }
    Poll::Ready(Ok(buf.filled().len() - before))
}

/// The bytes that an HTTP/2 connection has read while memory was short, and no stream has taken.
#[derive(Debug, Default)]
pub struct Backlog {
    bytes: AtomicUsize,
    reader: AtomicWaker,
}

impl Backlog {
    /// A stream has taken a frame with this much data.
    pub fn taken(&self, length: usize) {
        let less =
            |bytes: usize| (bytes > 0).then(|| bytes.saturating_sub(length + FRAME_HEADER_BYTES));
        if self.bytes.fetch_update(Relaxed, Relaxed, less).is_ok() {
            self.reader.wake();
        }
    }

    /// A stream has begun or ended. Its head, and any data that it left, are never taken.
    pub fn clear(&self) {
        self.taken(usize::MAX / 2);
    }
}

/// h2 reads whatever its peer sends, up to the windows, whether or not a stream wants it yet.
/// While memory is short, this leaves that data in the kernel instead.
pub struct Throttle {
    memory: Arc<Memory>,
    backlog: Arc<Backlog>,
    recheck: Stall,
}

impl Throttle {
    pub fn new(memory: Arc<Memory>, backlog: Arc<Backlog>) -> Box<Self> {
        Box::new(Self { memory, backlog, recheck: Stall::after(RECHECK) })
    }

    /// Fails if data arrives when all memory is used: closing the connection frees what it holds.
    pub fn poll_read(
        &mut self,
        reader: &mut (impl AsyncRead + Unpin),
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<usize>> {
        let is_short = !self.memory.allows(Need::Large);
        while is_short && self.backlog.bytes.load(Relaxed) > MAX_BACKLOG {
            self.backlog.reader.register(cx.waker());
            ready!(self.recheck.watch(cx, Poll::<()>::Pending));
        }
        let length = ready!(poll_read_within(&self.memory, reader, cx, buf))?;
        if is_short {
            self.backlog.bytes.fetch_add(length, Relaxed);
            if !self.memory.allows(Need::Survival) {
                return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
            }
        }
        Poll::Ready(Ok(length))
    }
}
