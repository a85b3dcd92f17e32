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
use crate::telemetry::{Fault, Output, Telemetry, VariantCounts};

/// Variants that a kind's summary names. The rest are added up under their route's `_other`.
const NAMED_IN_SUMMARY: usize = 5;

pub struct Writer {
    messages: Receiver<Message>,
    sink: Sink,
    format: LineFormat,
    summary_interval: Duration,
    /// Dropping it tells [`super::Log::finish`] that the writer has ended.
    _alive: Sender<()>,
}

impl Writer {
    pub fn new(
        config: &settings::Log,
        output: Output,
        messages: Receiver<Message>,
        alive: Sender<()>,
    ) -> Self {
        let format = match config.format {
            LogFormat::Text => LineFormat::Text,
            LogFormat::Auto if output.is_terminal => LineFormat::Text,
            LogFormat::Json | LogFormat::Auto => LineFormat::Json,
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
            telemetry.line_lost(&event);
        }
    }

    /// Says whether the whole line was written.
    fn write(&mut self, time: SystemTime, event: &Event) -> bool {
        self.sink.write_line(&self.format.render(time, &event.to_line())).is_ok()
    }

    /// Writes how many anomalies and faults have got no line since the last summary.
    fn summarise(&mut self, telemetry: &Telemetry) {
        let variants = telemetry.variants.all();
        for &kind in Anomaly::VARIANTS {
            for ((route, label), counts) in take_unlogged(&variants, kind) {
                self.write_summary(telemetry, &counts, |suppressed| Event::AnomalySummary {
                    kind,
                    route: route.clone(),
                    variant: label.to_owned(),
                    suppressed,
                });
            }
        }
        for &fault in Fault::VARIANTS {
            let counts = [Unlogged::take_from(telemetry.faults.of(fault))];
            self.write_summary(telemetry, &counts, |suppressed| Event::FaultSummary {
                fault,
                suppressed,
            });
        }
    }

    /// Writes one line with the sum of `counts`. If that fails, they go back for the next summary.
    fn write_summary(
        &mut self,
        telemetry: &Telemetry,
        counts: &[Unlogged<'_>],
        line: impl FnOnce(u64) -> Event,
    ) {
        let suppressed = counts.iter().map(|unlogged| unlogged.count).sum();
        if suppressed > 0 && !self.write(SystemTime::now(), &line(suppressed)) {
            telemetry.counters.log_lines_dropped.increment();
            for unlogged in counts {
                unlogged.tally.unlogged.add(unlogged.count);
            }
        }
    }
}

/// A count that has been taken out of its tally, for a summary.
struct Unlogged<'t> {
    tally: &'t Tally,
    count: u64,
}

impl<'t> Unlogged<'t> {
    fn take_from(tally: &'t Tally) -> Self {
        Self { tally, count: tally.unlogged.take() }
    }
}

type RouteAndLabel<'v> = (&'v Option<Arc<str>>, &'v str);

/// Takes each variant's unlogged anomalies of one kind, and groups them into lines, largest first.
fn take_unlogged(
    variants: &[Arc<VariantCounts>],
    kind: Anomaly,
) -> IndexMap<RouteAndLabel<'_>, Vec<Unlogged<'_>>> {
    let mut counts = Vec::new();
    for variant in variants {
        counts.push((variant, Unlogged::take_from(&variant.anomalies[kind as usize])));
    }
    counts.sort_by_key(|(variant, unlogged)| (variant.label == OTHER, Reverse(unlogged.count)));

    let mut lines = IndexMap::<_, Vec<_>>::new();
    for (rank, (variant, unlogged)) in counts.into_iter().enumerate() {
        let label = if rank < NAMED_IN_SUMMARY { &variant.label } else { OTHER };
        lines.entry((&variant.route, label)).or_default().push(unlogged);
    }
    lines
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
