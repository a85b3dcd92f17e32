//! Options of TCP sockets.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

/// Bounds on what the kernel holds for one socket. Left alone, Linux lets each direction grow to
/// several MiB, and a container's memory limit counts all of it.
#[derive(Debug, Clone, Copy)]
pub struct Buffers {
    /// Bytes that have arrived and that sordino has not read.
    pub unread: usize,
}

impl Buffers {
    pub const TOWARDS_CALLERS: Self = Self { unread: 256 << 10 };
    pub const TOWARDS_SERVICE: Self = Self { unread: 128 << 10 };

    /// The kernel takes a write only while less than this waits for the peer's window.
    const LOW_WATER: u32 = 16 << 10;
    /// Bytes that sordino has written and the peer has no room for. The last write may fill a
    /// whole segment.
    pub const UNSENT: usize = Self::LOW_WATER as usize + (64 << 10);

    /// A kernel that lacks an option, as sandboxes may, keeps its own bound.
    pub fn apply(self, socket: SockRef<'_>) {
        // Linux doubles this one.
        let _ = socket.set_recv_buffer_size(self.unread / 2);
        let _ = socket.set_tcp_notsent_lowat(Self::LOW_WATER);
    }
}

/// Has an idle connection fail 90 s after its peer has vanished.
pub fn probe_when_idle(socket: SockRef<'_>) -> io::Result<()> {
    let probes = TcpKeepalive::new().with_time(Duration::from_secs(30));
    socket.set_tcp_keepalive(&probes.with_interval(Duration::from_secs(10)).with_retries(6))
}

/// A reset frees the socket's buffers and its port at once, and loses what has not been sent.
pub fn reset_on_close(socket: SockRef<'_>, resets: bool) {
    let _ = socket.set_linger(resets.then_some(Duration::ZERO));
}
