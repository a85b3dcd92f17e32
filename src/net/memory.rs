//! The limit on memory.
//!
//! What a connection holds is spread over hyper's, h2's and sordino's own buffers, and a caller
//! can inflate several of them. So the heap is measured, not estimated, and as it fills, sordino
//! gives up first what matters least. Socket buffers that are known to be full count too.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::Notify;

/// A head or a body up to this size is small, and is served for as long as any request is.
pub const SMALL_BYTES: usize = 16 << 10;

/// Gives the bytes that are allocated and not yet freed.
pub type Heap = fn() -> usize;

/// What memory is wanted for.
#[derive(Debug, Clone, Copy)]
pub enum Need {
    /// Large reads, and buffers that an idle connection keeps. Doing without fails no request.
    Speed,
    /// A large body to inspect. Without it, the body is streamed.
    Inspection,
    /// A large head, or a copy of a request in case the service refuses its stream.
    Large,
    /// HTTP/2 data that no stream is ready to take.
    ReadAhead,
    /// Data that waits for a slow peer. Without it, the connection that holds most is reset.
    Backlog,
    /// A new request or connection.
    Request,
    /// Reading anything more from an HTTP/2 connection.
    Survival,
}

impl Need {
    /// The share of the limit up to which it is granted.
    const fn eighths(self) -> usize {
        match self {
            Self::Speed => 2,
            Self::Inspection => 3,
            Self::Large | Self::ReadAhead => 4,
            Self::Backlog => 6,
            Self::Request => 7,
            Self::Survival => 8,
        }
    }
}

#[derive(Debug)]
pub struct Memory {
    heap: Heap,
    limit: AtomicUsize,
    /// The total of all accounts, and the part of that which is in the kernel.
    pub(super) charged: AtomicUsize,
    pub(super) in_kernel: AtomicUsize,
    shortage: Notify,
}

impl Memory {
    pub fn new(heap: Heap, limit: usize) -> Self {
        let (charged, in_kernel, shortage) = Default::default();
        Self { heap, limit: limit.into(), charged, in_kernel, shortage }
    }

    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    pub fn in_use(&self) -> usize {
        (self.heap)() + self.in_kernel.load(Relaxed)
    }

    fn level(&self, need: Need) -> usize {
        self.limit.load(Relaxed) / 8 * need.eighths()
    }

    #[inline]
    pub fn allows(&self, need: Need) -> bool {
        let in_use = self.in_use();
        in_use < self.level(need) || self.allows_past_its_level(need, in_use)
    }

    #[cold]
    fn allows_past_its_level(&self, need: Need, in_use: usize) -> bool {
        if in_use >= self.level(Need::Backlog) {
            self.shortage.notify_one();
        }
        // What is charged to a connection can be taken back, so it costs the others nothing.
        matches!(need, Need::Inspection | Need::Large)
            && in_use < self.level(Need::Request)
            && in_use.saturating_sub(self.charged.load(Relaxed)) < self.level(need)
    }

    /// Waits until backlogs have to be given up, and gives how many bytes of them.
    pub async fn shortage(&self) -> usize {
        loop {
            match self.in_use().checked_sub(self.level(Need::Backlog)) {
                Some(excess) => return excess + 1,
                None => self.shortage.notified().await,
            }
        }
    }
}
