//! Starts and stops the workers. The first of them also accepts the callers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::accept::Acceptor;
use super::port::follow_the_service;
use super::worker::{STOP_TIMEOUT, WorkerHandle};
use crate::net::{Permits, Port};
use crate::proxy::Shared;
use crate::upstream::{Descriptors, Dialer};

/// How long the start waits to learn whether the service is there.
const FIRST_LOOK: Duration = Duration::from_secs(1);

pub struct Workers {
    shared: Arc<Shared>,
    workers: Vec<WorkerHandle>,
    /// Closes when every worker has ended.
    ended: mpsc::Receiver<()>,
}

impl Workers {
    /// Connections on both sides use at most `descriptors` file descriptors. If the service is
    /// there, the port is open when this returns.
    pub async fn start(shared: Arc<Shared>, port: Port, descriptors: usize) -> io::Result<Self> {
        let (alive, ended) = mpsc::channel(1);
        let descriptors = Descriptors { permits: Permits::default(), limit: descriptors };
        let memory = shared.memory.clone();
        let dialer = Dialer::new(
            memory.clone(),
            shared.liveness.clone(),
            descriptors.clone(),
            Some(port.address),
        );
        let mut workers = Vec::new();
        let count = shared.config.load().server.workers;
        for index in 0..count {
            workers.push(
                WorkerHandle::start(index, shared.clone(), dialer.clone(), alive.clone()).await?,
            );
        }
        let acceptor = Acceptor::new(shared.clone(), workers.clone(), descriptors);
        let (first_look, looked) = oneshot::channel();
        workers[0].spawn(follow_the_service(
            port,
            acceptor,
            dialer,
            first_look,
            shared.lifecycle.guard(),
        ));
        workers[0].spawn(async move { memory.reclaim().await });
        let _ = timeout(FIRST_LOOK, looked).await;
        Ok(Self { shared, workers, ended })
    }

    /// Waits up to `limit` for the connections to end, then stops the workers. The phase must be
    /// closing. Returns how many connections were cut.
    pub async fn stop(mut self, limit: Duration) -> usize {
        let _ = timeout(limit, self.shared.lifecycle.drained()).await;
        let cut = self.shared.connections.in_use();
        self.workers.iter().for_each(WorkerHandle::stop);
        let _ = timeout(STOP_TIMEOUT, self.ended.recv()).await;
        cut
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.workers.iter().for_each(WorkerHandle::stop);
    }
}
