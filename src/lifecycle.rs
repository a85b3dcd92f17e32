//! Whether the workers are alive, and how far a shutdown has got.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio_util::task::TaskTracker;
pub use tokio_util::task::task_tracker::TaskTrackerToken as DrainGuard;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Serving,
    /// The port is still open, but every response asks its caller to reconnect.
    Draining,
    /// The port is closed, and requests in flight are finishing.
    Closing,
}

#[derive(Debug)]
pub struct Lifecycle {
    phase: watch::Sender<Phase>,
    guards: TaskTracker,
    epoch: Instant,
    /// Each worker's last heartbeat, in milliseconds since `epoch`.
    beats: Vec<AtomicU64>,
}

impl Lifecycle {
    pub fn new(workers: usize) -> Self {
        Self {
            phase: watch::Sender::new(Phase::Serving),
            guards: TaskTracker::new(),
            epoch: Instant::now(),
            beats: (0..workers).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    pub fn is_serving(&self) -> bool {
        self.phase() == Phase::Serving
    }

    pub fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<Phase> {
        self.phase.subscribe()
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.send_replace(phase);
    }

    pub async fn reached(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|&now| now >= phase).await;
    }

    /// A shutdown waits until this is dropped.
    pub fn guard(&self) -> DrainGuard {
        self.guards.token()
    }

    /// Ends when no guard is left.
    pub async fn drained(&self) {
        self.guards.close();
        self.guards.wait().await;
    }

    pub fn beat(&self, worker: usize) {
        self.beats[worker].store(self.epoch.elapsed().as_millis() as u64, Relaxed);
    }

    /// How long ago the oldest heartbeat was.
    pub fn longest_silence(&self) -> Duration {
        let oldest = self.beats.iter().map(|beat| beat.load(Relaxed)).min().unwrap_or(0);
        self.epoch.elapsed().saturating_sub(Duration::from_millis(oldest))
    }
}
