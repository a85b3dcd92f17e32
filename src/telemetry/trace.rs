//! Traces. A request leaves a small [`FinishedRequest`], which another thread turns into spans.
//!
//! The SDK's batch processor is not used: it has one queue for all spans, and those that a log
//! line points to need room of their own.
//!
//! Spans are exported each second, or when a batch is full. A failed export is tried again until
//! `tracing.timeout`, if OTLP allows that for the failure. If the collector asks for a pause, the
//! next try waits for up to 30 s. If the pause outlasts the time-out, that export is lost, and
//! later spans wait in the queue for up to 10 minutes.

mod client;
mod connector;
mod context;
mod export;
mod feedback;
mod otlp;
pub mod propagation;
mod record;
mod subject;

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use client::Client;
pub use context::Context;
pub use record::FinishedRequest;
pub use subject::Subject;

use crate::config::Tracing;
use export::Exporter;

/// Requests in one export.
const BATCH: usize = 256;
/// Requests that may wait because the sampler chose them.
const SAMPLED_ROOM: usize = 4096;
/// Requests that may wait because they were logged.
const KEPT_ROOM: usize = 1024;

#[derive(Default)]
struct Queue {
    kept: VecDeque<FinishedRequest>,
    sampled: VecDeque<FinishedRequest>,
}

pub struct Tracer {
    queue: Mutex<Queue>,
    /// Wakes the exporter. Nothing else may wait on it, or the exporter would miss the wake-up.
    batch_is_full: Notify,
    finishing: CancellationToken,
    /// Disconnects when the exporter has ended.
    finished: Mutex<Receiver<()>>,
    /// Whether the latest export was accepted.
    last_export: Mutex<Option<bool>>,
}

impl Tracer {
    /// Gives nothing while tracing is off.
    pub fn new(settings: &Tracing) -> Option<(Self, Exporter)> {
        let target = settings.exporter.as_ref()?;
        let (alive, finished) = mpsc::channel();
        let exporter = Exporter::new(target, alive);
        let tracer = Self {
            queue: Mutex::default(),
            batch_is_full: Notify::new(),
            finishing: CancellationToken::new(),
            finished: Mutex::new(finished),
            last_export: Mutex::default(),
        };
        Some((tracer, exporter))
    }

    /// Queues a request, or says how many spans are lost with it.
    pub fn offer(&self, record: FinishedRequest) -> Result<(), u64> {
        let mut queue = self.queue.lock();
        let (waiting, room) = if record.identity.kept {
            (&mut queue.kept, KEPT_ROOM)
        } else {
            (&mut queue.sampled, SAMPLED_ROOM)
        };
        if waiting.len() >= room {
            return Err(record.span_count());
        }
        waiting.push_back(record);
        if waiting.len() == BATCH {
            self.batch_is_full.notify_one();
        }
        Ok(())
    }

    /// Takes up to one batch from the queue, with the logged requests first.
    fn next_batch(&self) -> Vec<FinishedRequest> {
        let mut batch = Vec::new();
        let queue = &mut *self.queue.lock();
        for waiting in [&mut queue.kept, &mut queue.sampled] {
            batch.extend(waiting.drain(..waiting.len().min(BATCH - batch.len())));
        }
        batch
    }

    /// Whether the latest export was accepted, if there has been one.
    pub fn last_export(&self) -> Option<bool> {
        *self.last_export.lock()
    }

    pub fn finish(&self, timeout: Duration) {
        self.finishing.cancel();
        let _ = self.finished.lock().recv_timeout(timeout);
    }
}
