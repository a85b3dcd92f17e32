//! The log: a short queue of events, and a thread that writes them.

pub mod diagnostics;
mod event;
mod format;
mod limiter;
mod writer;

use std::collections::VecDeque;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use strum::EnumCount;

pub use event::RefusedLine;
pub use event::{AnomalyLine, Event};
pub use limiter::{Limiter, Tally};

use super::text::with_causes;
use super::{Fault, Output, Telemetry, VariantCounts};
use crate::config::settings;
use crate::decision::policy::Anomaly;
use crate::net::Permits;
use format::Line;
use writer::Writer;

/// Lines that may wait for stdout.
const QUEUE: usize = 256;
/// Diagnostics get half of the queue, so that they cannot crowd out an anomaly.
const DIAGNOSTICS_QUEUED: usize = QUEUE / 2;
const DIAGNOSTICS_PER_SECOND: u32 = 200;
/// Anomaly lines that the status page shows.
const RECENT: usize = 50;

/// One kind may write as much as this many variants together.
const VARIANTS_PER_KIND: u32 = 5;

pub enum Message {
    Event(SystemTime, Event),
    /// Has the writer look at `finishing`.
    Wake,
}

pub struct Log {
    queue: SyncSender<Message>,
    /// Caps each kind over all its variants, so that a flood of one kind cannot hide another.
    kinds: [Limiter; Anomaly::COUNT],
    /// These three cap the safeguard's lines over all variants.
    pub refused_edits: Limiter,
    pub suspensions: Limiter,
    pub verifications: Limiter,
    diagnostics: (Limiter, Permits),
    recent: Mutex<VecDeque<Arc<AnomalyLine>>>,
    finishing: AtomicBool,
    /// Disconnects when the writer has ended.
    finished: Mutex<Receiver<()>>,
}

impl Log {
    pub fn new(config: &settings::Log, output: Output) -> (Self, Writer) {
        let (queue, messages) = mpsc::sync_channel(QUEUE);
        let (alive, finished) = mpsc::channel();
        let kind_limiter =
            || Limiter::new(config.burst * VARIANTS_PER_KIND, config.interval / VARIANTS_PER_KIND);
        let log = Self {
            queue,
            kinds: std::array::from_fn(|_| kind_limiter()),
            refused_edits: kind_limiter(),
            suspensions: kind_limiter(),
            verifications: kind_limiter(),
            diagnostics: (
                Limiter::new(
                    DIAGNOSTICS_PER_SECOND,
                    Duration::from_secs(1) / DIAGNOSTICS_PER_SECOND,
                ),
                Permits::default(),
            ),
            recent: Mutex::default(),
            finishing: AtomicBool::new(false),
            finished: Mutex::new(finished),
        };
        (log, Writer::new(config, output, messages, alive))
    }

    /// Queues an event, or hands it back. It never waits.
    fn offer(&self, event: Event) -> Result<(), Event> {
        match self.queue.try_send(Message::Event(SystemTime::now(), event)) {
            Err(TrySendError::Full(Message::Event(_, event)))
            | Err(TrySendError::Disconnected(Message::Event(_, event))) => Err(event),
            _ => Ok(()),
        }
    }

    /// The latest anomalies that were due a line, newest first.
    pub fn recent(&self) -> Vec<Arc<AnomalyLine>> {
        self.recent.lock().iter().cloned().collect()
    }

    pub fn finish(&self, timeout: Duration) {
        self.finishing.store(true, SeqCst);
        // A full queue wakes the writer just as well.
        let _ = self.queue.try_send(Message::Wake);
        let _ = self.finished.lock().recv_timeout(timeout);
    }
}

impl Telemetry {
    /// Logs an event without a rate limit: for what an operator did, not for what traffic does.
    pub fn emit(&self, event: Event) {
        if let Err(event) = self.log.offer(event) {
            self.lost(&event);
        }
    }

    /// As [`Telemetry::emit`], for a line that its writer can keep. Says whether the log took it.
    pub fn offer(&self, event: Event) -> bool {
        self.log.offer(event).is_ok()
    }

    /// Counts lines that their writer had no room to keep.
    pub fn lines_dropped(&self, count: u64) {
        self.counters.log_lines_dropped.add(count);
    }

    /// Counts an anomaly. `line` is called only if the limits let it be logged.
    pub fn anomaly(
        &self,
        variant: &Arc<VariantCounts>,
        kind: Anomaly,
        line: impl FnOnce() -> AnomalyLine,
    ) {
        let tally = &variant.anomalies[kind as usize];
        tally.total.increment();
        if !(tally.limiter.allows() && self.log.kinds[kind as usize].allows()) {
            return tally.unlogged.increment();
        }
        let line = Arc::new(line());
        let mut recent = self.log.recent.lock();
        recent.truncate(RECENT - 1);
        recent.push_front(line.clone());
        drop(recent);
        self.emit(Event::Anomaly(line, variant.clone()));
    }

    /// Reports a fault that belongs to no request.
    pub fn fault(&self, fault: Fault, error: &dyn Error) {
        self.fault_in_trace(fault, error, None, || None);
    }

    /// `trace_id` is called only if the fault is going to be logged.
    pub fn fault_in_trace(
        &self,
        fault: Fault,
        error: &dyn Error,
        route: Option<Arc<str>>,
        trace_id: impl FnOnce() -> Option<String>,
    ) {
        let tally = self.faults.of(fault);
        tally.total.increment();
        if !tally.limiter.allows() {
            return tally.unlogged.increment();
        }
        let error = with_causes(error);
        self.faults.latest.lock()[fault as usize] = Some((SystemTime::now(), error.clone()));
        self.emit(Event::Fault { fault, error, route, trace_id: trace_id() });
    }

    /// Logs a `tracing` event. `line` is called only if the limits let it be logged.
    fn diagnostic(&self, line: impl FnOnce() -> Line) {
        let (limiter, queued) = &self.log.diagnostics;
        match queued.acquire(1, DIAGNOSTICS_QUEUED).filter(|_| limiter.allows()) {
            Some(permit) => self.emit(Event::Diagnostic(line(), permit)),
            None => self.counters.log_lines_dropped.increment(),
        }
    }

    /// Notes a line that was not written. What it stood for goes into a later summary.
    fn lost(&self, event: &Event) {
        self.counters.log_lines_dropped.increment();
        match event {
            Event::Anomaly(line, variant) => variant.anomalies[line.kind as usize].unlogged.add(1),
            Event::Fault { fault, .. } => self.faults.of(*fault).unlogged.add(1),
            _ => {}
        }
    }
}
