//! Whether the workers are alive, and how far a shutdown has got.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::watch;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Serving,
    /// Still accepting, but every response asks its caller to reconnect.
    Draining,
    /// The port is closed, and requests in flight are finishing.
    Closing,
}

#[derive(Debug)]
pub struct Health {
    phase: watch::Sender<Phase>,
    epoch: Instant,
    /// Each worker's last heartbeat, in milliseconds since `epoch`.
    beats: Vec<AtomicU64>,
    pub connections: Arc<AtomicUsize>,
}

impl Health {
    pub fn new(workers: usize) -> Self {
        Self {
            phase: watch::Sender::new(Phase::Serving),
            epoch: Instant::now(),
            beats: (0..workers).map(|_| AtomicU64::new(0)).collect(),
            connections: Arc::default(),
        }
    }

    pub fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.send_replace(phase);
    }

    pub async fn reached(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|&current| current >= phase).await;
    }

    pub fn beat(&self, worker: usize) {
        self.beats[worker].store(self.epoch.elapsed().as_millis() as u64, Relaxed);
    }

    pub(super) fn longest_silence(&self) -> Duration {
        let oldest = self.beats.iter().map(|beat| beat.load(Relaxed)).min().unwrap_or(0);
        self.epoch.elapsed().saturating_sub(Duration::from_millis(oldest))
    }

    pub fn open_connections(&self) -> usize {
        self.connections.load(Relaxed)
    }
}
