//! The threads that serve requests, each with a runtime of its own.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::runtime;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::accept::Acceptor;
use crate::net::{Permits, begin_turn};
use crate::proxy::Shared;
use crate::upstream::{Descriptors, Dialer, Outages};

/// How often a worker shows that it is alive.
const HEARTBEAT: Duration = Duration::from_millis(200);
/// Memory goes back to the system once the heap has shrunk by this much.
const WORTH_RETURNING: usize = 8 << 20;
/// How long a worker has to drop what it holds. A stalled one is left behind.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// Beside a worker that is always busy, its helpers still get a quarter of the core.
const HELPER_NICENESS: i32 = 5;

pub struct Workers {
    shared: Arc<Shared>,
    /// Dropping it stops the workers.
    running: watch::Sender<()>,
    /// Closes when every worker has ended.
    ended: mpsc::Receiver<()>,
}

impl Workers {
    /// Connections on both sides use at most `descriptors` file descriptors.
    pub fn start(
        shared: Arc<Shared>,
        listener: std::net::TcpListener,
        descriptors: usize,
    ) -> io::Result<Self> {
        let (running, stopped) = watch::channel(());
        let (alive, ended) = mpsc::channel(1);
        let descriptors = Descriptors { permits: Permits::default(), limit: descriptors };
        let (outages, address) = (Outages::default(), listener.local_addr()?);
        let mut workers = Vec::new();
        for index in 0..shared.config.load().server.workers {
            let runtime = runtime::Builder::new_current_thread()
                .enable_all()
                .on_thread_start(give_way)
                .on_thread_unpark(begin_turn)
                .build()?;
            let memory = shared.memory.clone();
            let dialer = Dialer::new(memory, descriptors.clone(), outages.clone(), Some(address));
            workers.push((runtime.handle().clone(), dialer.clone()));
            let (shared, mut stopped, alive) = (shared.clone(), stopped.clone(), alive.clone());
            std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
                runtime.block_on(async {
                    tokio::select! {
                        _ = stopped.changed() => {}
                        () = keep_house(index, &shared, &dialer) => {}
                        () = dialer.probe(|| shared.config.load().upstream.clone()) => {}
                    }
                });
                // A large body that is still being judged has to be counted before the last summary.
                runtime.shutdown_timeout(STOP_TIMEOUT);
                drop(alive);
            })?;
        }
        let first = workers[0].0.clone();
        let listener = {
            let _inside = first.enter();
            TcpListener::from_std(listener)?
        };
        let refusals = Permits::default();
        let acceptor = Acceptor { shared: shared.clone(), workers, descriptors, outages, refusals };
        first.spawn(acceptor.run(listener, shared.lifecycle.guard()));
        Ok(Self { shared, running, ended })
    }

    /// Waits up to `limit` for the connections to end, then stops the workers. The phase must be
    /// closing. Returns how many connections were cut.
    pub async fn stop(mut self, limit: Duration) -> usize {
        let _ = timeout(limit, self.shared.lifecycle.drained()).await;
        let cut = self.shared.connections.in_use();
        drop(self.running);
        let _ = timeout(STOP_TIMEOUT, self.ended.recv()).await;
        cut
    }
}

/// A worker's helper threads judge large bodies, and on a shared core they should not hold it up.
/// On Linux a priority belongs to the thread that sets it.
fn give_way() {
    let _ = rustix::process::nice(HELPER_NICENESS);
}

/// It never ends.
async fn keep_house(worker: usize, shared: &Shared, dialer: &Dialer) {
    let mut peak = 0;
    loop {
        sleep(HEARTBEAT).await;
        shared.lifecycle.beat(worker);
        dialer.sweep();
        // mimalloc returns freed pages only in the course of later work, which may never come.
        let in_use = shared.memory.in_use();
        peak = peak.max(in_use);
        if peak - in_use > WORTH_RETURNING {
            mimalloc::collect(true);
            peak = in_use;
        }
    }
}
