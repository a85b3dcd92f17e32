//! Gives a response's trailers to an HTTP/1.1 caller.
//!
//! hyper writes trailers only if the caller sent `TE: trailers`, but many servers send them to
//! anyone, and a direct caller gets them. So hyper is told that the body has simply ended, and the
//! socket writes this chunk in place of hyper's last one.

use std::io::IoSlice;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, ready};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use parking_lot::Mutex;

use crate::protocol::last_chunk;

const WITHOUT_TRAILERS: &[u8] = b"0\r\n\r\n";

#[derive(Default)]
pub struct LastChunk {
    /// Spares every other write the lock.
    is_set: AtomicBool,
    /// What is left to write of it.
    unwritten: Mutex<Bytes>,
}

impl LastChunk {
    pub(super) fn set(&self, trailers: &HeaderMap) {
        *self.unwritten.lock() = last_chunk(Some(trailers));
        self.is_set.store(true, Relaxed);
    }

    pub fn is_set(&self) -> bool {
        self.is_set.load(Relaxed)
    }

    /// Writes what hyper offers while this is set, and says how much of the offer is done with.
    /// hyper offers its last chunk as a slice of its own, and nothing behind it.
    pub fn write<E>(
        &self,
        offer: &[IoSlice<'_>],
        mut write: impl FnMut(&[IoSlice<'_>]) -> Poll<Result<usize, E>>,
    ) -> Poll<Result<usize, E>> {
        match offer {
            [only] if **only == *WITHOUT_TRAILERS => {
                let mut unwritten = self.unwritten.lock();
                while !unwritten.is_empty() {
                    let written = ready!(write(&[IoSlice::new(&unwritten)]))?;
                    unwritten.advance(written);
                }
                self.is_set.store(false, Relaxed);
                Poll::Ready(Ok(only.len()))
            }
            [before @ .., last] if **last == *WITHOUT_TRAILERS => write(before),
            _ => {
                // The response is not chunked, so it has no place for trailers.
                self.is_set.store(false, Relaxed);
                write(offer)
            }
        }
    }
}
