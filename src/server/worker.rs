//! One thread that serves connections, with a runtime of its own.
//!
//! Other threads cannot touch its connections. They send it a job, which it runs between its tasks.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};

use super::connection::{self, Accepted};
use super::registry::Registry;
use crate::net::begin_turn;
use crate::proxy::Shared;
use crate::telemetry::Closed;
use crate::upstream::{ClientFactory, Dialer};

/// A worker shows that it is alive this many times in `admin.stall_timeout`, and once a second at
/// least.
const BEATS_PER_STALL: u32 = 5;
const LONGEST_BEAT: Duration = Duration::from_secs(1);
/// Memory goes back to the system once the heap has shrunk by this much.
const WORTH_RETURNING: usize = 8 << 20;
/// How long a worker has to drop what it holds. A stalled one is left behind.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// A worker answers, and an idle connection closes, at once unless the worker is stalled.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(50);
/// Beside a worker that is always busy, its helpers still get a quarter of the core.
const HELPER_NICENESS: i32 = 5;

enum Job {
    Run(Box<dyn FnOnce(&Worker) + Send>),
    Stop,
}

/// What the connections of one thread share.
struct Worker {
    shared: Arc<Shared>,
    clients: ClientFactory,
    registry: Rc<Registry>,
}

impl Worker {
    fn serve(&self, stream: TcpStream, accepted: Accepted) {
        // The acceptor may have seen a change that this thread has yet to be woken for.
        self.catch_up();
        spawn_local(connection::serve(
            stream,
            accepted,
            self.shared.clone(),
            self.clients.clone(),
            self.registry.clone(),
        ));
    }

    fn catch_up(&self) {
        self.registry.set_phase(self.shared.lifecycle.phase());
        self.registry.set_service_is_up(!self.shared.liveness.has_stopped());
    }

    async fn run(&self, index: usize, mut jobs: mpsc::UnboundedReceiver<Job>) {
        let work = async {
            while let Some(Job::Run(job)) = jobs.recv().await {
                job(self);
            }
        };
        tokio::select! {
            () = work => {}
            () = self.follow_changes() => {}
            () = self.keep_house(index) => {}
            () = self.clients.tend() => {}
        }
    }

    /// It never ends.
    async fn follow_changes(&self) {
        let (mut phases, mut outages) =
            (self.shared.lifecycle.subscribe(), self.shared.liveness.subscribe());
        loop {
            self.catch_up();
            if self.shared.liveness.has_stopped() {
                self.clients.close_shared();
            }
            tokio::select! {
                _ = phases.changed() => {}
                _ = outages.changed() => {}
            }
        }
    }

    /// It never ends.
    async fn keep_house(&self, index: usize) {
        let mut peak = 0;
        loop {
            self.shared.lifecycle.beat(index);
            let stall_timeout = self.shared.config.load().admin.stall_timeout;
            sleep(LONGEST_BEAT.min(stall_timeout / BEATS_PER_STALL)).await;
            // mimalloc returns freed pages only in the course of later work, which may never come.
            let in_use = self.shared.memory.in_use();
            peak = peak.max(in_use);
            if peak - in_use > WORTH_RETURNING {
                mimalloc::collect(true);
                peak = in_use;
            }
        }
    }
}

/// How other threads reach a worker. The jobs that wait are bounded by the limit on connections.
#[derive(Clone)]
pub struct WorkerHandle(mpsc::UnboundedSender<Job>);

impl WorkerHandle {
    /// `alive` is dropped when the thread has ended.
    pub async fn start(
        index: usize,
        shared: Arc<Shared>,
        dialer: Arc<Dialer>,
        alive: mpsc::Sender<()>,
    ) -> io::Result<Self> {
        let (sender, jobs) = mpsc::unbounded_channel();
        let (failure, failed) = oneshot::channel();
        std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
            let built = Builder::new_current_thread()
                .enable_all()
                .on_thread_start(give_way)
                .on_thread_unpark(begin_turn)
                .build_local(LocalOptions::default());
            let runtime = match built {
                Ok(runtime) => runtime,
                Err(error) => return drop(failure.send(error)),
            };
            drop(failure);
            runtime.block_on(async {
                let worker = Worker {
                    shared,
                    clients: ClientFactory::new(dialer),
                    registry: Registry::new(),
                };
                let _ = spawn_local(async move { worker.run(index, jobs).await }).await;
            });
            // A large body that is still being judged has to be counted before the last summary.
            runtime.shutdown_timeout(STOP_TIMEOUT);
            drop(alive);
        })?;
        match failed.await {
            Ok(error) => Err(error),
            Err(_) => Ok(Self(sender)),
        }
    }

    pub fn stop(&self) {
        let _ = self.0.send(Job::Stop);
    }

    fn run(&self, job: impl FnOnce(&Worker) + Send + 'static) {
        let _ = self.0.send(Job::Run(Box::new(job)));
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.run(|_| drop(spawn_local(task)));
    }

    /// For a socket that this worker's own reactor has accepted.
    pub fn serve(&self, stream: TcpStream, accepted: Accepted) {
        self.run(move |worker| worker.serve(stream, accepted));
    }

    /// For a socket of another worker's reactor, from which it has to move.
    pub fn take_over(&self, stream: TcpStream, accepted: Accepted) {
        let Ok(stream) = stream.into_std() else { return };
        self.run(move |worker| {
            if let Ok(stream) = TcpStream::from_std(stream) {
                worker.serve(stream, accepted);
            }
        });
    }

    /// Gives nothing if no connection is idle, or if the worker is stalled.
    pub async fn longest_idle_since(&self) -> Option<Instant> {
        let (answer, answered) = oneshot::channel();
        self.run(|worker| {
            let _ = answer.send(worker.registry.longest_idle_since());
        });
        timeout(ANSWER_TIMEOUT, answered).await.ok()?.ok()?
    }

    /// Returns once that connection has closed.
    pub async fn close_longest_idle(&self) {
        let (closed, has_closed) = oneshot::channel();
        self.run(|worker| {
            if worker.registry.close_longest_idle(closed) {
                worker.shared.telemetry.closed(Closed::ConnectionLimit);
            }
        });
        let _ = timeout(ANSWER_TIMEOUT, has_closed).await;
    }
}

/// A worker's helper threads judge large bodies, and on a shared core they should not hold it up.
/// On Linux a priority belongs to the thread that sets it.
fn give_way() {
    let _ = rustix::process::nice(HELPER_NICENESS);
}
