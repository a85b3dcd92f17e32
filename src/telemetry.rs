//! Metrics, the anomaly log and traces.
//!
//! A request only bumps atomics and offers to bounded queues. Formatting, writing and exporting
//! happen on other threads. When a queue is full, the line or span is dropped and counted.

mod fault;
mod items;
mod log;
mod metrics;
mod observation;
mod outages;
mod safeguard;
mod safeguard_lines;
mod snapshot;
mod summary;
mod text;
mod trace;

use std::error::Error;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use parking_lot::Mutex;

pub use fault::Fault;
pub use log::{Event, diagnostics};
pub use metrics::{
    CallerFault, Candidates, Closed, Commonest, Counted, Effects, Format, NONE, Suspects,
    VariantCounts, Waits,
};
pub use observation::Observation;
pub use outages::Outage;
pub use safeguard::SUSPENSION_ADVICE;
pub use safeguard_lines::SuspendedEdits;
pub use snapshot::{
    Answers, LatestErrors, RouteDecisions, Snapshot, Totals, UninspectedCounts, VariantSnapshot,
    VariantTotals,
};
pub use summary::{Origin, Outcome, Summary};
pub use text::{timestamp, with_causes};
#[cfg(feature = "fuzzing")]
pub use trace::propagation::check as check_trace_headers;

use crate::config::Config;
use crate::decision::policy::Anomaly;
use crate::safeguard::Safeguard;
use fault::Faults;
use log::{AnomalyLine, Line, Log, RefusedLine};
use metrics::{Counters, Scrape, Variants};
use outages::Outages;
use safeguard::{SafeguardLog, SafeguardView};
use summary::TreatmentLabel;
use text::{MAX_TEXT, clipped};
use trace::Tracer;

/// The longest that a shutdown waits for stdout, and for the collector.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Everything that outlives a reload.
pub struct Telemetry {
    counters: Counters,
    variants: Variants,
    faults: Faults,
    outages: Mutex<Outages>,
    log: Log,
    /// Telemetry only reads it.
    safeguard: Arc<Safeguard>,
    safeguard_log: Mutex<SafeguardLog>,
    tracer: Option<Tracer>,
    /// The paths of the latest second's accepted POSTs that matched no route.
    unmatched_paths: Mutex<Commonest>,
}

/// Where log lines go.
pub struct Output {
    /// Unbuffered: a line counts as written once this has taken it.
    pub writer: Box<dyn Write + Send>,
    pub is_terminal: bool,
}

impl Telemetry {
    /// Starts the log and export threads.
    pub fn start(
        config: &Config,
        safeguard: Arc<Safeguard>,
        output: Output,
    ) -> io::Result<Arc<Self>> {
        let (log, log_writer) = Log::new(&config.log, output);
        let (tracer, exporter) = Tracer::new(&config.tracing).unzip();
        let telemetry = Arc::new(Self {
            counters: Counters::default(),
            variants: Variants::new(&config.metrics, &config.log),
            faults: Faults::new(&config.log),
            outages: Outages::new(&config.log).into(),
            log,
            safeguard,
            safeguard_log: Mutex::default(),
            tracer,
            unmatched_paths: Mutex::default(),
        });
        telemetry.variants.expect(&config.judge);
        telemetry.counters.expect(&config.judge);
        diagnostics::send_to(&telemetry);
        log_writer.spawn(telemetry.clone())?;
        if let Some(exporter) = exporter {
            exporter.spawn(telemetry.clone())?;
        }
        Ok(telemetry)
    }

    /// Call once a second: writes the lines that a limit has held back.
    pub fn tick(&self, config: &Config) {
        self.update_outages(|_| {});
        self.variants.unlabelled.tick();
        self.log_safeguard(config);
    }

    /// Logs the suspensions, resumptions and verifications that have had no line yet.
    pub fn log_safeguard(&self, config: &Config) {
        // The lock keeps the lines in order.
        let mut safeguard_log = self.safeguard_log.lock();
        for line in safeguard_log.next_lines(&self.safeguard, config, &self.log) {
            self.emit(line);
        }
    }

    /// Renders the metrics page. `gauges` are the name, help and value of each gauge that other
    /// parts of the program keep.
    pub fn metrics(
        &self,
        config: &Config,
        gauges: &[(&'static str, &'static str, u64)],
        format: Format,
    ) -> String {
        Scrape::of(self, config, gauges).render(format)
    }

    pub fn safeguard_view(&self, config: &Config) -> SafeguardView {
        SafeguardView::of(&self.safeguard, config)
    }

    /// Logs an event with no rate limit. Use it for what an operator did, and never for what a
    /// client can repeat.
    pub fn emit(&self, event: Event) {
        if let Err(event) = self.log.offer(event) {
            self.line_lost(&event);
        }
    }

    /// Like [`Telemetry::emit`], for a caller that can try again. Returns whether the log took it.
    pub fn offer(&self, event: Event) -> bool {
        self.log.offer(event).is_ok()
    }

    /// Counts lines that were given up before they reached the log's queue.
    pub fn lines_dropped(&self, count: u64) {
        self.counters.log_lines_dropped.add(count);
    }

    /// Counts a line that was not written. An anomaly or a fault then goes into the next summary.
    fn line_lost(&self, event: &Event) {
        self.counters.log_lines_dropped.increment();
        match event {
            Event::Anomaly(line, variant) => variant.anomalies[line.kind as usize].unlogged.add(1),
            Event::Fault { fault, .. } => self.faults.of(*fault).unlogged.add(1),
            _ => {}
        }
    }

    /// Logs a `tracing` event. `line` is called only if the limits let it be logged.
    fn diagnostic(&self, line: impl FnOnce() -> Line) {
        match self.log.reserve_for_a_diagnostic() {
            Some(permit) => self.emit(Event::Diagnostic(line(), permit)),
            None => self.counters.log_lines_dropped.increment(),
        }
    }

    /// Counts an anomaly. `line` is called only if the limits let it be logged.
    fn anomaly(
        &self,
        variant: &Arc<VariantCounts>,
        kind: Anomaly,
        line: impl FnOnce() -> AnomalyLine,
    ) {
        let tally = &variant.anomalies[kind as usize];
        tally.total.increment();
        if tally.limiter.allows() && self.log.allows_anomaly(kind) {
            let line = Arc::new(line());
            self.log.remember(line.clone());
            self.emit(Event::Anomaly(line, variant.clone()));
        } else {
            tally.unlogged.increment();
        }
    }

    /// Reports a fault that belongs to no request.
    pub fn fault(&self, fault: Fault, error: &dyn Error) {
        self.fault_in_trace(fault, error, None, || None);
    }

    /// `trace_id` is called only if the fault is going to be logged.
    fn fault_in_trace(
        &self,
        fault: Fault,
        error: &dyn Error,
        route: Option<Arc<str>>,
        trace_id: impl FnOnce() -> Option<String>,
    ) {
        let tally = self.faults.of(fault);
        tally.total.increment();
        if tally.limiter.allows() {
            let error = with_causes(error);
            self.faults.set_latest(fault, error.clone());
            self.emit(Event::Fault { fault, error, route, trace_id: trace_id() });
        } else {
            tally.unlogged.increment();
        }
    }

    /// Logs that the service has refused an edit. With resends on, call it only if the service then
    /// accepted the original.
    fn edit_refused(
        &self,
        variant: &VariantCounts,
        status: StatusCode,
        was_resent: bool,
        trace_id: impl FnOnce() -> Option<String>,
    ) {
        let mut lines = variant.edits.lines.lock();
        lines.latest_refusal = Some((Instant::now(), status.as_u16()));
        if lines.limiter.allows() && self.log.refused_edits.allows() {
            self.emit(Event::EditRefused(Box::new(RefusedLine {
                route: variant.route.clone(),
                variant: variant.label.clone(),
                status: status.as_u16(),
                resent: was_resent,
                suppressed: std::mem::take(&mut lines.suppressed),
                trace_id: trace_id(),
            })));
        } else {
            lines.suppressed += 1;
        }
    }

    /// Call it for each failed attempt to connect to the service.
    pub fn upstream_down(&self, error: &dyn Error) {
        self.update_outages(|outages| outages.connecting_failed(error));
    }

    pub fn upstream_up(&self) {
        self.update_outages(Outages::connected);
    }

    /// Call it after the `started` line, which must be the first of the log.
    pub fn begin_logging_outages(&self) {
        self.update_outages(Outages::begin_logging);
    }

    fn update_outages(&self, update: impl FnOnce(&mut Outages)) {
        // The lock keeps the lines in order.
        let mut outages = self.outages.lock();
        update(&mut outages);
        if let Some(line) = outages.next_line() {
            self.emit(line);
        }
    }

    /// Call it when `new` has taken the place of `old`.
    pub fn reloaded(&self, old: &Config, new: &Config) {
        self.variants.expect(&new.judge);
        self.counters.expect(&new.judge);
        for route in self.counters.routes() {
            if !new.edits_as(old, route.name.as_deref()) {
                route.decisions.route_changed();
            }
        }
        for of_route in self.variants.all().chunk_by(|a, b| a.route == b.route) {
            if !new.edits_as(old, of_route[0].route.as_deref()) {
                for variant in of_route {
                    variant.restart_forecast();
                }
            }
        }
        self.counters.reloads_applied.increment();
        self.emit(Event::Reloaded { mode: new.proxy.mode });
    }

    pub fn reload_failed(&self, problems: Vec<String>) {
        self.counters.reloads_failed.increment();
        self.emit(Event::ReloadFailed { problems });
    }

    /// Counts a request that the safeguard has left unedited, to compare it with edited ones.
    pub fn control_sent(&self) {
        self.counters.controls.increment();
    }

    /// Counts a request that has failed through its caller.
    pub fn caller_failed(&self, fault: CallerFault) {
        self.counters.caller_errors[fault as usize].increment();
    }

    /// The paths of the accepted POSTs that have matched no route since the last call.
    pub fn take_unmatched_paths(&self) -> Commonest {
        std::mem::take(&mut self.unmatched_paths.lock())
    }

    /// Counts a request that was refused for its head, before it reached the stack.
    pub fn bad_head(&self, fault: CallerFault) {
        let status = match fault {
            CallerFault::HeadTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            _ => StatusCode::BAD_REQUEST,
        };
        self.caller_failed(fault);
        self.refused_unread(status);
    }

    /// Counts a response of sordino's own to a request that it has not read.
    pub fn refused_unread(&self, status: StatusCode) {
        let outcome = Outcome { status, grpc: None, origin: Origin::Sordino };
        self.counters.unnamed.responses.count(outcome, TreatmentLabel::Uninspected);
    }

    /// Counts a caller's connection that sordino has ended.
    pub fn closed(&self, reason: Closed) {
        self.counters.connections_closed[reason as usize].increment();
    }

    /// Flushes spans, then summaries. Call it once no request is left. A sink that is stalled is
    /// given up on.
    pub fn finish(&self) {
        if let Some(tracer) = &self.tracer {
            tracer.finish(FLUSH_TIMEOUT);
        }
        self.log.finish(FLUSH_TIMEOUT);
    }
}
