//! The threads that serve requests, each with its own runtime and its own connections upstream.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::runtime;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::accept::Acceptor;
use crate::proxy::Shared;
use crate::proxy::forward::Forwarder;
use crate::upstream::Client;

/// How often a worker shows that it is alive, and closes its stale connections.
const HEARTBEAT: Duration = Duration::from_millis(200);
/// How long a worker has to drop what it holds. A stalled one is left behind.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Workers {
    shared: Arc<Shared>,
    acceptor: JoinHandle<()>,
    /// Dropping it stops the workers.
    running: watch::Sender<()>,
    /// Closes when every worker has ended.
    ended: mpsc::Receiver<()>,
}

impl Workers {
    pub fn start(
        shared: Arc<Shared>,
        listener: std::net::TcpListener,
        connections_that_fit: usize,
    ) -> io::Result<Self> {
        let (running, stopped) = watch::channel(());
        let (alive, ended) = mpsc::channel(1);
        let buffered = Arc::default();
        let mut workers = Vec::new();
        for index in 0..shared.config.load().file.workers {
            let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
            let (shared, buffered) = (shared.clone(), Arc::clone(&buffered));
            let forwarder = Arc::new(Forwarder { shared, client: Client::default(), buffered });
            workers.push((runtime.handle().clone(), forwarder.clone()));
            let (mut stopped, alive) = (stopped.clone(), alive.clone());
            std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
                runtime.block_on(async {
                    while timeout(HEARTBEAT, stopped.changed()).await.is_err() {
                        forwarder.shared.health.beat(index);
                        forwarder.client.close_stale_connections();
                    }
                });
                runtime.shutdown_background();
                drop(alive);
            })?;
        }
        let first = workers[0].0.clone();
        let listener = {
            let _inside = first.enter();
            TcpListener::from_std(listener)?
        };
        let acceptor = Acceptor { shared: shared.clone(), workers, connections_that_fit };
        Ok(Self { shared, acceptor: first.spawn(acceptor.run(listener)), running, ended })
    }

    /// Waits up to `limit` for the connections to end, then stops the workers. The phase must be
    /// closing. Returns how many connections were cut.
    pub async fn stop(mut self, limit: Duration) -> usize {
        let deadline = Instant::now() + limit;
        let open = || self.shared.health.open_connections();
        while (!self.acceptor.is_finished() || open() > 0) && Instant::now() < deadline {
            sleep(Duration::from_millis(5)).await;
        }
        let cut = open();
        drop(self.running);
        let _ = timeout(STOP_TIMEOUT, self.ended.recv()).await;
        cut
    }
}
