//! The threads that serve requests, each with a runtime of its own.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::accept::Acceptor;
use super::callers::Callers;
use super::port::follow_the_service;
use crate::net::{Permits, Port, begin_turn};
use crate::proxy::Shared;
use crate::upstream::{Descriptors, Dialer};

/// How often a worker shows that it is alive.
const HEARTBEAT: Duration = Duration::from_millis(200);
/// Memory goes back to the system once the heap has shrunk by this much.
const WORTH_RETURNING: usize = 8 << 20;
/// How long a worker has to drop what it holds. A stalled one is left behind.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the start waits to learn whether the service is there.
const FIRST_LOOK: Duration = Duration::from_secs(1);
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
    /// Connections on both sides use at most `descriptors` file descriptors. If the service is
    /// there, the port is open when this returns.
    pub async fn start(shared: Arc<Shared>, port: Port, descriptors: usize) -> io::Result<Self> {
        let (running, stopped) = watch::channel(());
        let (alive, ended) = mpsc::channel(1);
        let descriptors = Descriptors { permits: Permits::default(), limit: descriptors };
        let (memory, liveness) = (shared.memory.clone(), shared.liveness.clone());
        let first_dialer = Dialer::new(memory, liveness, descriptors.clone(), Some(port.address));
        let mut workers = Vec::new();
        for index in 0..shared.config.load().server.workers {
            let runtime = runtime::Builder::new_current_thread()
                .enable_all()
                .on_thread_start(give_way)
                .on_thread_unpark(begin_turn)
                .build()?;
            let dialer = first_dialer.with_own_pool();
            workers.push((runtime.handle().clone(), dialer.clone()));
            let (shared, mut stopped, alive) = (shared.clone(), stopped.clone(), alive.clone());
            std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
                runtime.block_on(async {
                    tokio::select! {
                        _ = stopped.changed() => {}
                        () = keep_house(index, &shared) => {}
                        () = dialer.tend() => {}
                    }
                });
                // A large body that is still being judged has to be counted before the last summary.
                runtime.shutdown_timeout(STOP_TIMEOUT);
                drop(alive);
            })?;
        }
        let (first, callers) = (workers[0].0.clone(), Arc::<Callers>::default());
        let acceptor = Acceptor::new(shared.clone(), workers, descriptors, callers.clone());
        let ((first_look, looked), guard) = (oneshot::channel(), shared.lifecycle.guard());
        first.spawn(follow_the_service(port, acceptor, first_dialer, first_look, guard));
        let for_task = shared.clone();
        first.spawn(async move { callers.reclaim_memory(&for_task).await });
        let _ = timeout(FIRST_LOOK, looked).await;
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
async fn keep_house(worker: usize, shared: &Shared) {
    let mut peak = 0;
    loop {
        sleep(HEARTBEAT).await;
        shared.lifecycle.beat(worker);
        // mimalloc returns freed pages only in the course of later work, which may never come.
        let in_use = shared.memory.in_use();
        peak = peak.max(in_use);
        if peak - in_use > WORTH_RETURNING {
            mimalloc::collect(true);
            peak = in_use;
        }
    }
}
