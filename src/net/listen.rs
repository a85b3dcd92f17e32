//! Opens a listening port.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

/// The kernel lowers this to `net.core.somaxconn`.
pub const BACKLOG: i32 = 4096;
/// The pause after a failed `accept`. With no descriptor left, it would fail again at once.
pub const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

/// An IPv6 address takes IPv4 connections too.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    // Accepted sockets inherit this, which saves a system call for each.
    socket.set_tcp_nodelay(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
