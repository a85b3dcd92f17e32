//! The log: a short queue of events, and a thread that writes them.

pub mod diagnostics;
mod event;
mod format;
mod limiter;
mod writer;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use strum::EnumCount;

pub use event::{AnomalyLine, Event, RefusedLine};
pub use format::Line;
pub use limiter::{Limiter, Tally};

use super::Output;
use crate::config::settings;
use crate::decision::policy::Anomaly;
use crate::net::{Permit, Permits};
use writer::Writer;

/// Lines that may wait for stdout.
const QUEUE: usize = 256;
/// Diagnostics get half of the queue, so that they cannot crowd out an anomaly.
const DIAGNOSTICS_QUEUED: usize = QUEUE / 2;
const DIAGNOSTICS_PER_SECOND: u32 = 200;
/// Anomaly lines that the status page shows.
const RECENT: usize = 50;

/// Over all variants, one kind of line may be written this many times as often as for one variant.
const VARIANTS_PER_KIND: u32 = 5;

pub enum Message {
    Event(SystemTime, Event),
    /// Wakes the writer, so that it sees that the log is finishing.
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
    diagnostics: Limiter,
    queued_diagnostics: Permits,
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
            diagnostics: Limiter::new(
                DIAGNOSTICS_PER_SECOND,
                Duration::from_secs(1) / DIAGNOSTICS_PER_SECOND,
            ),
            queued_diagnostics: Permits::default(),
            recent: Mutex::default(),
            finishing: AtomicBool::new(false),
            finished: Mutex::new(finished),
        };
        (log, Writer::new(config, output, messages, alive))
    }

    /// Queues an event, or hands it back. It never waits.
    pub fn offer(&self, event: Event) -> Result<(), Event> {
        match self.queue.try_send(Message::Event(SystemTime::now(), event)) {
            Err(TrySendError::Full(Message::Event(_, event)))
            | Err(TrySendError::Disconnected(Message::Event(_, event))) => Err(event),
            _ => Ok(()),
        }
    }

    /// Whether this kind of anomaly may write another line, counting all variants.
    pub fn allows_anomaly(&self, kind: Anomaly) -> bool {
        self.kinds[kind as usize].allows()
    }

    /// Reserves a place in the queue for a diagnostic line, unless there have been too many.
    pub fn reserve_for_a_diagnostic(&self) -> Option<Permit> {
        let permit = self.queued_diagnostics.acquire(1, DIAGNOSTICS_QUEUED)?;
        if self.diagnostics.allows() { Some(permit) } else { None }
    }

    /// Keeps an anomaly's line for the status page.
    pub fn remember(&self, line: Arc<AnomalyLine>) {
        let mut recent = self.recent.lock();
        recent.truncate(RECENT - 1);
        recent.push_front(line);
    }

    /// The latest anomalies that the limits let through, newest first.
    pub fn recent(&self) -> Vec<Arc<AnomalyLine>> {
        self.recent.lock().iter().cloned().collect()
    }

    /// Has the writer write what is queued and the last summaries, and waits for it.
    pub fn finish(&self, timeout: Duration) {
        self.finishing.store(true, SeqCst);
        // A full queue wakes the writer just as well.
        let _ = self.queue.try_send(Message::Wake);
        let _ = self.finished.lock().recv_timeout(timeout);
    }
}
