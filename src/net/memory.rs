//! The limit on memory.
//!
//! What a connection holds is spread over hyper's, h2's and sordino's own buffers, and a caller
//! can inflate several of them. So the heap is measured, not estimated, and as it fills, sordino
//! gives up first what matters least.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A head or a body up to this size is small, and is served for as long as any request is.
pub const SMALL_BYTES: usize = 16 << 10;

/// Gives the bytes that are allocated and not yet freed.
pub type Heap = fn() -> usize;

/// What memory is wanted for. Each value is the eighths of the limit up to which it is granted.
#[derive(Debug, Clone, Copy)]
pub enum Need {
    /// Large reads, and buffers that an idle connection keeps. Doing without fails no request.
    Speed = 2,
    /// A large body to inspect. Without it, the body is streamed.
    Inspection = 3,
    /// A large head, or HTTP/2 data that the other side has not taken.
    Large = 4,
    /// A new request or connection.
    Request = 7,
    /// Reading anything more from an HTTP/2 connection.
    Survival = 8,
}

#[derive(Debug)]
pub struct Memory {
    heap: Heap,
    limit: AtomicUsize,
}

impl Memory {
    pub fn new(heap: Heap, limit: usize) -> Self {
        Self { heap, limit: limit.into() }
    }

    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    pub fn in_use(&self) -> usize {
        (self.heap)()
    }

    pub fn allows(&self, need: Need) -> bool {
        self.in_use() < self.limit.load(Relaxed) / 8 * need as usize
    }
}
