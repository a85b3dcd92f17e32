//! Binds the ports, accepts callers and deals them out to the workers.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use http::StatusCode;
use socket2::{Domain, SockRef, Type};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;

use super::caller::{Caller, CallerSocket};
use super::connection;
use crate::admin::ACCEPT_BACKOFF;
use crate::config::Listen;
use crate::lifecycle::Phase;
use crate::net::Share;
use crate::net::socket::Socket;
use crate::proxy::forward::Forwarder;
use crate::proxy::{Shared, failure};
use crate::telemetry::{Fault, Origin};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 4096;
/// Refused connections that are read to their end at one time, so that they see their 503.
const MAX_REFUSALS: usize = 16;
/// File descriptors kept for refusals, the admin port, the exporter and the runtimes.
const RESERVED_FILES: u64 = 48;

pub fn bind(listen: Listen) -> io::Result<std::net::TcpListener> {
    let bind = |address: SocketAddr| {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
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
    };
    match listen {
        Listen::At(address) => bind(address),
        Listen::Everywhere { port } => bind((Ipv6Addr::UNSPECIFIED, port).into())
            .or_else(|_| bind((Ipv4Addr::UNSPECIFIED, port).into())),
    }
}

/// How many callers fit in `open_files` descriptors, each with a connection to the service.
pub fn connections_that_fit(open_files: u64) -> usize {
    let spare = open_files.saturating_sub(RESERVED_FILES).max(open_files / 2);
    usize::try_from(spare / 2).unwrap_or(usize::MAX)
}

pub struct Acceptor {
    pub shared: Arc<Shared>,
    /// The first runs the acceptor itself.
    pub workers: Vec<(Handle, Arc<Forwarder>)>,
    pub connections_that_fit: usize,
}

impl Acceptor {
    /// Ends when the port has been closed for the shutdown.
    pub async fn run(self, listener: TcpListener) {
        let refusals = Arc::default();
        let mut turns = (0..self.workers.len()).cycle();
        let mut admit =
            |stream, peer| self.admit(stream, peer, turns.next().unwrap_or(0), &refusals);
        let accept = async {
            loop {
                match listener.accept().await {
                    Ok((stream, peer)) => admit(stream, peer),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        self.shared.telemetry.fault(Fault::Accept, &error);
                        tokio::time::sleep(ACCEPT_BACKOFF).await;
                    }
                }
            }
        };
        tokio::select! {
            () = accept => {}
            () = self.shared.health.reached(Phase::Closing) => {}
        }
        // Closing the port would reset the callers that the kernel has already let in.
        for _ in 0..BACKLOG {
            let Ok((socket, peer)) = SockRef::from(&listener).accept() else { break };
            let stream =
                socket.set_nonblocking(true).and_then(|()| TcpStream::from_std(socket.into()));
            if let (Ok(stream), Some(peer)) = (stream, peer.as_socket()) {
                admit(stream, peer);
            }
        }
    }

    fn admit(&self, stream: TcpStream, peer: SocketAddr, turn: usize, refusals: &Arc<AtomicUsize>) {
        let limit = self.shared.config.load().file.limits.max_connections;
        let limit = limit.min(self.connections_that_fit);
        let Some(slot) = Share::one_of(&self.shared.health.connections, limit) else {
            let error = io::Error::other(format!("{limit} connections are open"));
            self.shared.telemetry.fault(Fault::ConnectionLimit, &error);
            let responses = &self.shared.telemetry.counters.responses;
            responses.count(StatusCode::SERVICE_UNAVAILABLE, None, Origin::Sordino);
            return refuse(stream, peer, refusals);
        };
        let (worker, forwarder) = &self.workers[turn];
        let forwarder = forwarder.clone();
        if turn == 0 {
            worker.spawn(connection::serve(stream, peer.ip(), slot, forwarder));
        } else if let Ok(stream) = stream.into_std() {
            // The socket has to move to the other worker's reactor.
            worker.spawn(async move {
                if let Ok(stream) = TcpStream::from_std(stream) {
                    connection::serve(stream, peer.ip(), slot, forwarder).await;
                }
            });
        }
    }
}

fn refuse(stream: TcpStream, peer: SocketAddr, refusals: &Arc<AtomicUsize>) {
    // A new socket's buffer always has room for this.
    let _ = SockRef::from(&stream).send(failure::too_many_connections().as_bytes());
    if let Some(slot) = Share::one_of(refusals, MAX_REFUSALS) {
        let socket = Socket::new(stream, Duration::ZERO);
        let mut socket = CallerSocket::new(socket, Caller::new(peer.ip()), slot);
        tokio::spawn(async move {
            let _ = socket.shutdown().await;
            socket.linger().await;
        });
    }
}
