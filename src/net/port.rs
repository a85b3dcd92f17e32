//! A port that stays bound while it refuses connections, and can be opened again.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

/// The kernel lowers this to `net.core.somaxconn`.
pub const BACKLOG: i32 = 4096;
/// The pause after a failed `accept`. With no descriptor left, it would fail again at once.
pub const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

pub struct Port {
    /// Accepted sockets inherit its options, which saves system calls for each.
    pub socket: Socket,
    pub address: SocketAddr,
}

impl Port {
    /// It begins closed. An IPv6 address takes IPv4 connections too.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        if address.port() == 0 {
            // Linux keeps the port of a closed listener only if it was asked for by its number.
            let placeholder = Self::bind_to(address, true)?;
            return Self::bind(placeholder.address);
        }
        Self::bind_to(address, false).or_else(|_| {
            // An earlier process may have left connections behind. If someone still holds the
            // port, only listening shows that.
            let port = Self::bind_to(address, true)?;
            port.socket.listen(0)?;
            port.close().map(|()| port)
        })
    }

    fn bind_to(address: SocketAddr, may_share: bool) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(may_share)?;
        socket.set_nonblocking(true)?;
        socket.set_tcp_nodelay(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        let address = socket.local_addr()?.as_socket().expect("it is an IP socket");
        Ok(Self { socket, address })
    }

    /// Each opening has a listener of its own, because tokio never forgets that one was closed.
    pub fn open(&self) -> io::Result<TcpListener> {
        let duplicate = self.socket.try_clone()?;
        self.socket.set_reuse_address(true)?;
        self.socket.listen(BACKLOG)?;
        TcpListener::from_std(duplicate.into()).inspect_err(|_| drop(self.close()))
    }

    /// Refuses new connections, and resets those that have not been accepted yet.
    pub fn close(&self) -> io::Result<()> {
        self.socket.shutdown(Shutdown::Read)?;
        // With this option set, another process could listen here in the meantime.
        self.socket.set_reuse_address(false)
    }
}
