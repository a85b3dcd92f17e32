//! What a connection's task can learn from a caller's socket, and do to it, while hyper has it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::time::{sleep, timeout};

use crate::net::SMALL_BYTES;

/// A FIN that follows a request's last byte within this time is a half-close.
const RIGHT_BEHIND_MILLIS: u64 = 100;
/// The longest that a closing connection is read.
const LINGER: Duration = Duration::from_secs(30);

/// The part of the socket that stays within reach while hyper has it.
pub(super) struct Link {
    /// Always there until the link is dropped.
    half: Option<OwnedWriteHalf>,
    opened: Instant,
    /// In milliseconds since `opened`.
    last_read: AtomicU64,
    /// Part of a request or a response has moved since this was last cleared.
    moved: AtomicBool,
    /// The first byte of the next response has already been written.
    written_ahead: AtomicBool,
}

impl Link {
    pub(super) fn new(half: OwnedWriteHalf, opened: Instant) -> Arc<Self> {
        let (last_read, moved, written_ahead) = Default::default();
        Arc::new(Self { half: Some(half), opened, last_read, moved, written_ahead })
    }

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

    /// Whether that byte has been written since the last call.
    pub(super) fn take_written_ahead(&self) -> bool {
        let written = self.written_ahead.load(Relaxed);
        self.written_ahead.store(false, Relaxed);
        written
    }

    pub(super) fn note_read(&self) {
        self.last_read.store(self.age(), Relaxed);
    }

    pub(super) fn last_read(&self) -> Instant {
        self.opened + Duration::from_millis(self.last_read.load(Relaxed))
    }

    pub(super) fn note_movement(&self) {
        self.moved.store(true, Relaxed);
    }

    /// Whether something has moved either way since the last call.
    pub(super) fn has_moved(&self) -> bool {
        self.moved.swap(false, Relaxed)
    }

    /// Ends once nothing has moved either way for `limit`, or up to an eighth longer.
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

/// How long a closing connection may be quiet and still be read.
#[derive(Clone, Copy)]
pub(super) enum Linger {
    Briefly,
    /// For a caller that is in the middle of a request. It is nginx's time.
    Patiently,
}

/// Discards what the caller is still sending. Closing with data unread would send a reset, and
/// that can destroy the response before the caller has read it.
pub(super) async fn linger(stream: &TcpStream, how: Linger) {
    let quiet = match how {
        Linger::Briefly => Duration::from_millis(250),
        Linger::Patiently => Duration::from_secs(5),
    };
    let discard = async {
        while let Ok(Ok(())) = timeout(quiet, stream.readable()).await {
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
