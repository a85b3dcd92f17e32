//! Reads less from a socket while memory is short.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, ReadBuf};

use super::{Account, Charge, Memory, Pressure, SMALL_BYTES, Stall};

/// hyper doubles its buffer whenever a read fills the first 8 KiB of it.
const NARROW_READ: usize = 8000;
/// How far a backlog may still grow once memory is short: two frames of the largest size.
const LEEWAY: usize = 2 * SMALL_BYTES;
/// A slowed connection is still read this often, so that its window updates and resets arrive.
const TRICKLE: Duration = Duration::from_millis(200);
/// What an HTTP/2 connection reads before its streams, and other connections, have their turn.
const BYTES_PER_TURN: usize = 64 << 10;

/// Reads as much as fits while there is memory to spare, and otherwise a little.
pub fn poll_read_within(
    memory: &Memory,
    reader: &mut (impl AsyncRead + Unpin),
    cx: &mut Context<'_>,
    buf: &mut ReadBuf<'_>,
) -> Poll<io::Result<usize>> {
    let before = buf.filled().len();
    let is_short = memory.pressure() >= Pressure::High;
    if is_short {
        memory.evict_if_critical();
    }
    if buf.remaining() <= NARROW_READ || !is_short {
        ready!(Pin::new(reader).poll_read(cx, buf))?;
    } else {
        let mut narrow = ReadBuf::new(buf.initialize_unfilled_to(NARROW_READ));
        ready!(Pin::new(reader).poll_read(cx, &mut narrow))?;
        let length = narrow.filled().len();
        buf.advance(length);
    }
    Poll::Ready(Ok(buf.filled().len() - before))
}

/// The data that an HTTP/2 connection has read and its streams have not taken. It is charged.
#[derive(Debug)]
pub struct Backlog(RefCell<Unread>);

#[derive(Debug)]
struct Unread {
    unread: Charge,
    /// The streams that may have some of it.
    behind: usize,
    read_this_turn: usize,
    reader: Option<Waker>,
}

impl Unread {
    fn lower_to(&mut self, bytes: usize) {
        self.unread.set(bytes);
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

impl Backlog {
    pub fn new(account: &Arc<Account>) -> Rc<Self> {
        let unread = account.charge_heap(0);
        Rc::new(Self(RefCell::new(Unread { unread, behind: 0, read_this_turn: 0, reader: None })))
    }

    pub fn add(&self, bytes: usize) {
        let unread = &mut self.0.borrow_mut().unread;
        unread.set(unread.bytes() + bytes);
    }

    pub fn remove(&self, bytes: usize) {
        let mut state = self.0.borrow_mut();
        let left = state.unread.bytes().saturating_sub(bytes);
        state.lower_to(left);
    }

    /// A stream may have data waiting, or no longer has. h2 does not say what it discards, so this
    /// is what corrects the count: it is zero whenever no stream is behind.
    pub fn set_behind(&self, is_behind: bool) {
        let mut state = self.0.borrow_mut();
        state.behind = if is_behind { state.behind + 1 } else { state.behind - 1 };
        if state.behind == 0 {
            state.lower_to(0);
        }
    }

    /// Call it each time before the connection is polled.
    pub fn begin_turn(&self) {
        self.0.borrow_mut().read_this_turn = 0;
    }
}

/// h2 reads whatever its peer sends, up to the windows, whether or not a stream wants it yet.
/// While memory is short, this reads only as fast as the connection's own streams take the data.
pub struct Throttle {
    memory: Arc<Memory>,
    backlog: Rc<Backlog>,
    /// While memory is short, the backlog at which reading pauses.
    ceiling: usize,
    trickle: Stall,
}

impl Throttle {
    /// No more streams than this fit into one turn's bytes, with a head and a reset for each.
    pub const MAX_STREAMS_PER_TURN: usize = 2 * BYTES_PER_TURN / 20;

    pub fn new(memory: Arc<Memory>, backlog: Rc<Backlog>) -> Self {
        Self { memory, backlog, ceiling: usize::MAX, trickle: Stall::after(TRICKLE) }
    }

    /// Fails if data arrives when all memory is used: closing the connection frees what it holds.
    pub fn poll_read(
        &mut self,
        reader: &mut (impl AsyncRead + Unpin),
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let is_short = self.memory.pressure() >= Pressure::High;
        let mut state = self.backlog.0.borrow_mut();
        if state.read_this_turn >= if is_short { SMALL_BYTES } else { BYTES_PER_TURN } {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let unread = state.unread.bytes();
        self.ceiling = if is_short { self.ceiling.min(unread + LEEWAY) } else { usize::MAX };
        let has_room = if unread > self.ceiling { Poll::Pending } else { Poll::Ready(()) };
        if self.trickle.watch(cx, has_room).is_pending() {
            state.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        state.read_this_turn += ready!(poll_read_within(&self.memory, reader, cx, buf))?;
        if is_short && self.memory.is_past_its_limit() {
            return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
        }
        Poll::Ready(Ok(()))
    }
}
