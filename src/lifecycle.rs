//! Whether the workers are alive, and how far a shutdown has got.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::task::{Context, Poll};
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
    /// The same as the first phase, and cheaper to read.
    serving: AtomicBool,
    epoch: Instant,
    /// Each worker's last heartbeat, in milliseconds since `epoch`.
    beats: Vec<AtomicU64>,
    pub connections: Arc<AtomicUsize>,
}

impl Health {
    pub fn new(workers: usize) -> Self {
        Self {
            phase: watch::Sender::new(Phase::Serving),
            serving: AtomicBool::new(true),
            epoch: Instant::now(),
            beats: (0..workers).map(|_| AtomicU64::new(0)).collect(),
            connections: Arc::default(),
        }
    }

    pub fn is_serving(&self) -> bool {
        self.serving.load(SeqCst)
    }

    pub fn enter(&self, phase: Phase) {
        self.serving.store(phase == Phase::Serving, SeqCst);
        self.phase.send_replace(phase);
    }

    pub async fn reached(&self, phase: Phase) {
        // Every connection polls this each time that it wakes. While serving, one look is enough
        // to be woken by the change: the task that awaits this stays the same.
        let (mut phases, mut looked) = (self.phase.subscribe(), false);
        let mut change = pin!(tokio::task::unconstrained(phases.wait_for(|&now| now >= phase)));
        let look = |cx: &mut Context<'_>| {
            if std::mem::replace(&mut looked, true) && self.is_serving() {
                return Poll::Pending;
            }
            change.as_mut().poll(cx).map(drop)
        };
        poll_fn(look).await;
    }

    pub fn beat(&self, worker: usize) {
        self.beats[worker].store(self.epoch.elapsed().as_millis() as u64, Relaxed);
    }

    pub fn longest_silence(&self) -> Duration {
        let oldest = self.beats.iter().map(|beat| beat.load(Relaxed)).min().unwrap_or(0);
        self.epoch.elapsed().saturating_sub(Duration::from_millis(oldest))
    }

    pub fn open_connections(&self) -> usize {
        self.connections.load(Relaxed)
    }
}
