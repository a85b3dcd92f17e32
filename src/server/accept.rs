//! Accepts callers, and deals them out to the workers.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::join_all;
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, sleep_until};

use super::connection::Accepted;
use super::linger::linger;
use super::times::{LEAST_IDLE, LINGER_QUIET};
use super::worker::WorkerHandle;
use crate::net::{ACCEPT_BACKOFF, Permit, Permits, Pressure};
use crate::proxy::{Error, Shared};
use crate::telemetry::Fault;
use crate::upstream::Descriptors;

/// Refused connections that are read to their end at one time, so that they see their 503.
const MAX_REFUSALS: usize = 16;
/// New connections that wait at one time, to see whether an open one stays idle.
const MAX_WAITING: usize = 16;

/// How many of `open_files` descriptors connections may use, on both sides together. The rest is
/// kept for the admin port's connections, refusals, the exporter and the runtimes.
pub fn descriptors_for_connections(open_files: u64, workers: usize, admin: usize) -> usize {
    let open_files = usize::try_from(open_files).unwrap_or(usize::MAX);
    let kept = admin + MAX_REFUSALS + MAX_WAITING + 32 + 4 * workers;
    open_files.saturating_sub(kept).max(open_files / 4)
}

pub struct Acceptor {
    shared: Arc<Shared>,
    /// The first runs the acceptor itself.
    workers: Vec<WorkerHandle>,
    next_worker: usize,
    descriptors: Descriptors,
    /// New connections that wait for room, each with the end of its wait. The oldest comes first.
    waiting: VecDeque<(TcpStream, SocketAddr, Instant)>,
    refusals: Permits,
}

impl Acceptor {
    pub fn new(shared: Arc<Shared>, workers: Vec<WorkerHandle>, descriptors: Descriptors) -> Self {
        Self {
            shared,
            workers,
            next_worker: 0,
            descriptors,
            waiting: VecDeque::new(),
            refusals: Permits::default(),
        }
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    pub async fn accept_from(&mut self, listener: &TcpListener) -> Infallible {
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
                Some(Ok((stream, peer))) => {
                    self.shared.liveness.caller_arrived();
                    self.admit_or_make_room(stream, peer, true).await;
                }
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
        if let Some((since, worker)) = self.longest_idle().await {
            if since.elapsed() >= LEAST_IDLE {
                worker.close_longest_idle().await;
            } else if may_wait && self.waiting.len() < MAX_WAITING {
                return self.waiting.push_back((stream, peer, Instant::now() + LEAST_IDLE));
            }
        }
        self.admit_or_refuse(stream, peer);
    }

    /// Since when the connection that has been idle longest has been, and who has it.
    async fn longest_idle(&self) -> Option<(Instant, &WorkerHandle)> {
        let answers = join_all(self.workers.iter().map(WorkerHandle::longest_idle_since)).await;
        let idle = answers
            .into_iter()
            .zip(&self.workers)
            .filter_map(|(since, worker)| Some((since?, worker)));
        idle.min_by_key(|(since, _)| *since)
    }

    pub fn admit_or_refuse(&mut self, stream: TcpStream, peer: SocketAddr) {
        match self.permits() {
            Some(permits) => self.admit(stream, peer, permits),
            None => {
                let cause = format!("{} connections are open", self.shared.connections.in_use());
                self.refuse(stream, &Error::overloaded(Fault::ConnectionLimit, cause));
            }
        }
    }

    pub fn stop_waiting(mut self) {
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
        self.shared.memory.evict_if_critical();
        if self.shared.memory.pressure() == Pressure::Full {
            return self.refuse(stream, &Error::out_of_memory());
        }
        let (permit, descriptors) = permits;
        let accepted = Accepted { peer, permit, descriptors, guard: self.shared.lifecycle.guard() };
        match self.next_worker {
            0 => self.workers[0].serve(stream, accepted),
            other => self.workers[other].take_over(stream, accepted),
        }
        self.next_worker = (self.next_worker + 1) % self.workers.len();
    }

    fn refuse(&self, mut stream: TcpStream, error: &Error) {
        error.report_alone(&self.shared.telemetry);
        // A new socket's buffer always has room for this.
        let _ = SockRef::from(&stream).send(error.refusal.to_closing_http1().as_bytes());
        if let Some(permit) = self.refusals.acquire(1, MAX_REFUSALS) {
            tokio::spawn(async move {
                let _ = stream.shutdown().await;
                linger(&stream, LINGER_QUIET).await;
                drop(permit);
            });
        }
    }
}
