//! Accepts callers, and deals them out to the workers.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, sleep_until};

use super::callers::{Callers, IdleCallers};
use super::connection::{self, Accepted};
use super::link::{Linger, linger};
use crate::net::{ACCEPT_BACKOFF, Need, Permit, Permits};
use crate::proxy::{Caller, Error, Shared};
use crate::telemetry::{Closed, Fault};
use crate::upstream::{Client, Descriptors, Dialer, Origin};

/// Refused connections that are read to their end at one time, so that they see their 503.
const MAX_REFUSALS: usize = 16;
/// A connection that has been idle for less than this is in use, and makes no room for another.
const LEAST_IDLE: Duration = Duration::from_millis(100);
/// New connections that wait that long at one time, to see whether one stays idle.
const MAX_WAITING: usize = 16;

/// How many of `open_files` descriptors connections may use, on both sides together. The rest is
/// kept for the admin port's connections, refusals, the exporter and the runtimes.
pub fn descriptors_for_connections(open_files: u64, workers: usize, admin: usize) -> usize {
    let open_files = usize::try_from(open_files).unwrap_or(usize::MAX);
    let kept = admin + MAX_REFUSALS + MAX_WAITING + 32 + 4 * workers;
    open_files.saturating_sub(kept).max(open_files / 4)
}

pub(super) struct Acceptor {
    pub(super) shared: Arc<Shared>,
    /// The first runs the acceptor itself.
    workers: Vec<(Handle, Arc<Dialer>)>,
    next_worker: usize,
    descriptors: Descriptors,
    callers: Arc<Callers>,
    idle: IdleCallers,
    /// Each with the end of its wait, oldest first.
    waiting: VecDeque<(TcpStream, SocketAddr, Instant)>,
    refusals: Permits,
}

impl Acceptor {
    pub(super) fn new(
        shared: Arc<Shared>,
        workers: Vec<(Handle, Arc<Dialer>)>,
        descriptors: Descriptors,
        callers: Arc<Callers>,
    ) -> Self {
        let (next_worker, idle, waiting, refusals) = Default::default();
        Self { shared, workers, next_worker, descriptors, callers, idle, waiting, refusals }
    }

    pub(super) async fn accept_from(&mut self, listener: &TcpListener) -> Infallible {
        loop {
            let accepted = match self.waiting.front() {
                None => Some(listener.accept().await),
                Some(&(.., end)) => tokio::select! {
                    biased;
                    () = sleep_until(end) => None,
                    accepted = listener.accept() => Some(accepted),
                },
            };
            match accepted {
                Some(Ok((stream, peer))) => self.admit_or_make_room(stream, peer, true).await,
                Some(Err(error)) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Some(Err(error)) => {
                    self.shared.telemetry.fault(Fault::Accept, &error);
                    sleep(ACCEPT_BACKOFF).await;
                }
                None => {
                    let (stream, peer, _) = self.waiting.pop_front().expect("its wait has ended");
                    self.admit_or_make_room(stream, peer, false).await;
                }
            }
        }
    }

    async fn admit_or_make_room(&mut self, stream: TcpStream, peer: SocketAddr, may_wait: bool) {
        if let Some(permits) = self.permits() {
            return self.admit(stream, peer, permits);
        }
        match self.idle.longest(&self.callers).map(Instant::from_std) {
            Some(since) if since.elapsed() >= LEAST_IDLE => {
                self.shared.telemetry.closed(Closed::ConnectionLimit);
                self.idle.close_longest().await;
            }
            Some(_) if may_wait && self.waiting.len() < MAX_WAITING => {
                return self.waiting.push_back((stream, peer, Instant::now() + LEAST_IDLE));
            }
            _ => {}
        }
        self.admit_or_refuse(stream, peer);
    }

    pub(super) fn admit_or_refuse(&mut self, stream: TcpStream, peer: SocketAddr) {
        match self.permits() {
            Some(permits) => self.admit(stream, peer, permits),
            None => {
                let cause = format!("{} connections are open", self.shared.connections.in_use());
                self.refuse(stream, &Error::overloaded(Fault::ConnectionLimit, cause));
            }
        }
    }

    pub(super) fn stop_waiting(mut self) {
        while let Some((stream, peer, _)) = self.waiting.pop_front() {
            self.admit_or_refuse(stream, peer);
        }
    }

    /// A permit for the connection, and one for its descriptor and that of a connection upstream.
    fn permits(&self) -> Option<(Permit, Permit)> {
        let Shared { config, connections, .. } = &*self.shared;
        let connection = connections.acquire(1, config.load().server.max_connections)?;
        Some((connection, self.descriptors.permits.acquire(2, self.descriptors.limit)?))
    }

    fn admit(&mut self, stream: TcpStream, peer: SocketAddr, permits: (Permit, Permit)) {
        if !self.shared.memory.allows(Need::Request) {
            return self.refuse(stream, &Error::out_of_memory());
        }
        let (turn, (permit, descriptors)) = (self.next_worker, permits);
        self.next_worker = (turn + 1) % self.workers.len();
        let (worker, dialer) = &self.workers[turn];
        let origin = Origin::of(peer.ip(), || stream.local_addr().ok().map(|own| own.ip()));
        let client = Client::new(dialer.clone(), origin, descriptors);
        let caller = Caller::new(self.shared.clone(), client, peer.ip());
        let accepted = Accepted {
            registration: self.callers.register(&caller),
            caller,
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
                linger(&stream, Linger::Briefly).await;
                drop(permit);
            });
        }
    }
}
