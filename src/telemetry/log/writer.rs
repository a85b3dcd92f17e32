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

use indexmap::IndexMap;
use strum::VariantArray;

use super::format::LineFormat;
use super::{Event, Message, Tally};
use crate::config::file::LogFormat;
use crate::config::settings;
use crate::decision::policy::Anomaly;
use crate::telemetry::metrics::OTHER;
use crate::telemetry::{Fault, Output, Telemetry};

/// Variants that a kind's summary names. The rest are added up under their route's `_other`.
const NAMED_IN_SUMMARY: usize = 5;

pub struct Writer {
    messages: Receiver<Message>,
    sink: Sink,
    format: LineFormat,
    summary_interval: Duration,
    _alive: Sender<()>,
}

impl Writer {
    pub fn new(
        config: &settings::Log,
        output: Output,
        messages: Receiver<Message>,
        alive: Sender<()>,
    ) -> Self {
        let format = match (config.format, output.is_terminal) {
            (LogFormat::Text, _) | (LogFormat::Auto, true) => LineFormat::Text,
            (LogFormat::Json, _) | (LogFormat::Auto, false) => LineFormat::Json,
        };
        let sink = Sink { writer: output.writer, mid_line: false };
        Self { messages, sink, format, summary_interval: config.summary_interval, _alive: alive }
    }

    pub fn spawn(self, telemetry: Arc<Telemetry>) -> io::Result<()> {
        let run = move || self.run(&telemetry);
        std::thread::Builder::new().name("log".into()).spawn(run).map(drop)
    }

    fn run(mut self, telemetry: &Telemetry) {
        let mut due = Instant::now() + self.summary_interval;
        while !telemetry.log.finishing.load(SeqCst) {
            let wait = due.saturating_duration_since(Instant::now());
            if let Ok(message) = self.messages.recv_timeout(wait) {
                self.handle(message, telemetry);
            }
            if Instant::now() >= due {
                self.summarise(telemetry);
                due = Instant::now() + self.summary_interval;
            }
        }
        while let Ok(message) = self.messages.try_recv() {
            self.handle(message, telemetry);
        }
        self.summarise(telemetry);
    }

    fn handle(&mut self, message: Message, telemetry: &Telemetry) {
        if let Message::Event(time, event) = message
            && !self.write(time, &event)
        {
            telemetry.lost(&event);
        }
    }

    /// Says whether the whole line was written.
    fn write(&mut self, time: SystemTime, event: &Event) -> bool {
        self.sink.write_line(&self.format.render(time, &event.to_line())).is_ok()
    }

    fn summarise(&mut self, telemetry: &Telemetry) {
        // Writes one line for `counts`, and hands them back if that fails.
        let mut settle = |counts: &[(&Tally, u64)], event: &dyn Fn(u64) -> Event| {
            let suppressed = counts.iter().map(|(_, count)| count).sum();
            if suppressed > 0 && !self.write(SystemTime::now(), &event(suppressed)) {
                telemetry.counters.log_lines_dropped.increment();
                counts.iter().for_each(|(tally, count)| tally.unlogged.add(*count));
            }
        };

        let variants = telemetry.variants.all();
        for &kind in Anomaly::VARIANTS {
            let mut counts: Vec<_> = variants
                .iter()
                .map(|it| (it, it.anomalies[kind as usize].unlogged.take()))
                .collect();
            counts.sort_by_key(|(variant, count)| (variant.label == OTHER, Reverse(*count)));
            let mut lines = IndexMap::<_, Vec<_>>::new();
            for (rank, (variant, count)) in counts.into_iter().enumerate() {
                let label = if rank < NAMED_IN_SUMMARY { &variant.label } else { OTHER };
                let tally = &variant.anomalies[kind as usize];
                lines.entry((&variant.route, label)).or_default().push((tally, count));
            }
            for ((route, label), counts) in lines {
                let (route, variant) = (|| route.clone(), || label.to_owned());
                settle(&counts, &|suppressed| Event::AnomalySummary {
                    kind,
                    route: route(),
                    variant: variant(),
                    suppressed,
                });
            }
        }
        for &fault in Fault::VARIANTS {
            let tally = telemetry.faults.of(fault);
            let count = (tally, tally.unlogged.take());
            settle(&[count], &|suppressed| Event::FaultSummary { fault, suppressed });
        }
    }
}

struct Sink {
    writer: Box<dyn Write + Send>,
    /// A line broke off, so the next must not be glued to it.
    mid_line: bool,
}

impl Sink {
    fn write_line(&mut self, line: &str) -> io::Result<()> {
        if self.mid_line {
            self.put(b"\n")?;
        }
        self.put(line.as_bytes())
    }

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
