//! The one thread that may block on stdout. It also writes the summaries.
//!
//! tracing-appender would not do here: it cannot say which lines it lost, and the summaries are
//! exact only because a count is settled when its line has been written.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use strum::VariantArray;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Layer, SubscriberExt};

use super::format::LineFormat;
use super::{Event, Message};
use crate::config::file::LogFormat;
use crate::config::settings;
use crate::policy::Anomaly;
use crate::telemetry::limiter::Tally;
use crate::telemetry::variants::OTHER;
use crate::telemetry::{Fault, Output, Telemetry};

/// Variants that a kind's summary names. The rest are added up under `_other`.
const NAMED_IN_SUMMARY: usize = 5;

pub struct Writer {
    messages: Receiver<Message>,
    sink: Arc<Sink>,
    format: LineFormat,
    summary_interval: Duration,
    _alive: Sender<()>,
}

impl Writer {
    pub(super) fn new(
        config: &settings::Log,
        output: Output,
        messages: Receiver<Message>,
        alive: Sender<()>,
    ) -> Self {
        let format = match (config.format, output.is_terminal) {
            (LogFormat::Text, _) | (LogFormat::Auto, true) => LineFormat::Text,
            (LogFormat::Json, _) | (LogFormat::Auto, false) => LineFormat::Json,
        };
        let state = SinkState { writer: output.writer, written: false, mid_line: false };
        let sink = Arc::new(Sink(Mutex::new(state)));
        Self { messages, sink, format, summary_interval: config.summary_interval, _alive: alive }
    }

    pub fn spawn(self, telemetry: Arc<Telemetry>) -> io::Result<()> {
        let lines = tracing_subscriber::fmt::layer()
            .event_format(self.format)
            .with_writer(self.sink.clone())
            .log_internal_errors(false);
        // Libraries log per request or per batch, so only sordino's own events are let through.
        let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
        let subscriber = tracing_subscriber::registry().with(lines.with_filter(own));
        let run = move || tracing::subscriber::with_default(subscriber, || self.run(&telemetry));
        std::thread::Builder::new().name("log".into()).spawn(run).map(drop)
    }

    fn run(self, telemetry: &Telemetry) {
        let handle = |message| {
            if let Message::Event(time, event) = message
                && !self.write(time, &event)
            {
                telemetry.lost(&event);
            }
        };
        let mut due = Instant::now() + self.summary_interval;
        while !telemetry.log.finishing.load(SeqCst) {
            let wait = due.saturating_duration_since(Instant::now());
            if let Ok(message) = self.messages.recv_timeout(wait) {
                handle(message);
            }
            if Instant::now() >= due {
                self.summarise(telemetry);
                due = Instant::now() + self.summary_interval;
            }
        }
        self.messages.try_iter().for_each(handle);
        self.summarise(telemetry);
    }

    /// Says whether the whole line was written.
    fn write(&self, time: SystemTime, event: &Event) -> bool {
        event.trace(time);
        std::mem::take(&mut self.sink.0.lock().written)
    }

    fn summarise(&self, telemetry: &Telemetry) {
        // Writes one line for `shares`, and hands their counts back if that fails.
        let settle = |shares: &[(&str, &Tally, u64)], event: &dyn Fn(u64) -> Event| {
            let suppressed = shares.iter().map(|(.., count)| count).sum();
            if suppressed > 0 && !self.write(SystemTime::now(), &event(suppressed)) {
                telemetry.counters.log_lines_dropped.increment();
                shares.iter().for_each(|(_, tally, count)| tally.unlogged.add(*count));
            }
        };

        let variants = telemetry.variants.all();
        for &kind in Anomaly::VARIANTS {
            let tallies = variants.iter().map(|v| (v.label.as_str(), &v.anomalies[kind as usize]));
            let mut shares: Vec<_> =
                tallies.map(|(label, tally)| (label, tally, tally.unlogged.take())).collect();
            shares.sort_by_key(|&(label, _, count)| (label == OTHER, Reverse(count)));
            let (named, rest) = shares.split_at(NAMED_IN_SUMMARY.min(shares.len() - 1));
            for (label, shares) in named.chunks(1).map(|one| (one[0].0, one)).chain([(OTHER, rest)])
            {
                let variant = || label.to_owned();
                settle(shares, &|suppressed| Event::AnomalySummary {
                    kind,
                    variant: variant(),
                    suppressed,
                });
            }
        }
        for &fault in Fault::VARIANTS {
            let tally = telemetry.faults.of(fault);
            let share = ("", tally, tally.unlogged.take());
            settle(&[share], &|suppressed| Event::FaultSummary { fault, suppressed });
        }
    }
}

/// Takes whole lines from the subscriber, and remembers how the last one fared.
struct Sink(Mutex<SinkState>);

struct SinkState {
    writer: Box<dyn Write + Send>,
    written: bool,
    /// A line broke off, so the next must not be glued to it.
    mid_line: bool,
}

impl SinkState {
    fn put(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.writer.write(bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(taken) => {
                    bytes = &bytes[taken..];
                    self.mid_line = !bytes.is_empty();
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Write for &Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = self.0.lock();
        if state.mid_line {
            state.put(b"\n")?;
        }
        state.put(line)?;
        state.written = true;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
