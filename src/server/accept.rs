//! Accepts callers, and deals them out to the workers.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;

use super::connection::{self, Accepted};
use super::socket::linger;
use crate::lifecycle::{DrainGuard, Phase};
use crate::net::{ACCEPT_BACKOFF, BACKLOG, Need, Permit, Permits};
use crate::proxy::{Caller, Error, Shared};
use crate::telemetry::Fault;
use crate::upstream::{Client, Descriptors, Dialer, Outages};

/// Refused connections that are read to their end at one time, so that they see their 503.
const MAX_REFUSALS: usize = 16;

/// How many of `open_files` descriptors connections may use, on both sides together. The rest is
/// kept for the admin port's connections, refusals, the exporter and the runtimes.
pub fn descriptors_for_connections(open_files: u64, workers: usize, admin: usize) -> usize {
    let open_files = usize::try_from(open_files).unwrap_or(usize::MAX);
    let kept = admin + MAX_REFUSALS + 32 + 4 * workers;
    open_files.saturating_sub(kept).max(open_files / 4)
}

pub(super) struct Acceptor {
    pub(super) shared: Arc<Shared>,
    /// The first runs the acceptor itself.
    pub(super) workers: Vec<(Handle, Arc<Dialer>)>,
    pub(super) descriptors: Descriptors,
    pub(super) outages: Outages,
    pub(super) refusals: Permits,
}

impl Acceptor {
    /// Ends when the port has been closed for the shutdown.
    pub(super) async fn run(self, listener: TcpListener, _guard: DrainGuard) {
        let mut turns = (0..self.workers.len()).cycle();
        let mut admit = |stream, peer| self.admit(stream, peer, turns.next().unwrap_or(0));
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
            () = self.shared.lifecycle.reached(Phase::Closing) => {}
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

    /// A permit for the connection, and one for its descriptor and that of a connection upstream.
    fn permits(&self) -> Result<(Permit, Permit), Error> {
        let Shared { config, connections, memory, .. } = &*self.shared;
        if !memory.allows(Need::Request) {
            return Err(Error::out_of_memory());
        }
        let connection = connections.acquire(1, config.load().server.max_connections);
        let descriptors = self.descriptors.permits.acquire(2, self.descriptors.limit);
        connection.zip(descriptors).ok_or_else(|| {
            let cause = format!("{} connections are open", connections.in_use());
            Error::overloaded(Fault::ConnectionLimit, cause)
        })
    }

    fn admit(&self, stream: TcpStream, peer: SocketAddr, turn: usize) {
        let (permit, descriptors) = match self.permits() {
            Ok(permits) => permits,
            Err(error) => return self.refuse(stream, &error),
        };
        let (worker, dialer) = &self.workers[turn];
        let client = Client::new(dialer.clone(), descriptors);
        let accepted = Accepted {
            caller: Caller::new(self.shared.clone(), client, peer.ip()),
            outages: self.outages.subscribe(),
            permit,
            guard: self.shared.lifecycle.guard(),
        };
        if turn == 0 {
            worker.spawn(connection::serve(stream, accepted));
        } else if let Ok(stream) = stream.into_std() {
            // The socket has to move to the other worker's reactor.
            worker.spawn(async move {
                if let Ok(stream) = TcpStream::from_std(stream) {
                    connection::serve(stream, accepted).await;
                }
            });
        }
    }

    fn refuse(&self, mut stream: TcpStream, error: &Error) {
        error.report_alone(&self.shared.telemetry);
        // A new socket's buffer always has room for this.
        let _ = SockRef::from(&stream).send(error.refusal.to_closing_http1().as_bytes());
        if let Some(permit) = self.refusals.acquire(1, MAX_REFUSALS) {
            tokio::spawn(async move {
                let _ = stream.shutdown().await;
                linger(&stream).await;
                drop(permit);
            });
        }
    }
}
