//! Gives a response's trailers to an HTTP/1.1 caller.
//!
//! hyper writes trailers only if the caller sent `TE: trailers`, but many servers send them to
//! anyone, and a direct caller gets them. So hyper is told that the body has simply ended, and the
//! socket writes this chunk in place of hyper's last one.
//!
//! hyper does not promise to offer its last chunk as a slice of its own, so `Cargo.toml` pins its
//! minor version.

use std::cell::RefCell;
use std::io::IoSlice;
use std::task::{Poll, ready};

use bytes::{Buf, Bytes};
use http::HeaderMap;

use crate::decision::protocol::last_chunk;

const WITHOUT_TRAILERS: &[u8] = b"0\r\n\r\n";

#[derive(Default)]
pub struct LastChunk {
    /// What is left to write of it. It is empty unless the response has trailers.
    unwritten: RefCell<Bytes>,
}

impl LastChunk {
    pub fn set(&self, trailers: &HeaderMap) {
        self.unwritten.replace(last_chunk(Some(trailers)));
    }

    /// Writes what hyper offers, and says how much of the offer is done with. hyper offers its last
    /// chunk as a slice of its own, and nothing behind it.
    pub fn write<E>(
        &self,
        offer: &[IoSlice<'_>],
        mut write: impl FnMut(&[IoSlice<'_>]) -> Poll<Result<usize, E>>,
    ) -> Poll<Result<usize, E>> {
        let mut unwritten = self.unwritten.borrow_mut();
        if unwritten.is_empty() {
            return write(offer);
        }
        match offer {
            [only] if **only == *WITHOUT_TRAILERS => {
                while !unwritten.is_empty() {
                    let written = ready!(write(&[IoSlice::new(&unwritten)]))?;
                    unwritten.advance(written);
                }
                Poll::Ready(Ok(only.len()))
            }
            [before @ .., last] if **last == *WITHOUT_TRAILERS => write(before),
            _ => {
                // The response is not chunked, so it has no place for trailers.
                unwritten.clear();
                write(offer)
            }
        }
    }
}
