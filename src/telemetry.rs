//! Metrics, the anomaly log and traces.
//!
//! A request only bumps atomics and offers to bounded queues. Formatting, writing and exporting
//! happen on other threads, and what a full queue costs is counted.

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

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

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
use crate::safeguard::Safeguard;
use fault::Faults;
use log::Log;
use metrics::{Counters, Variants};
use outages::Outages;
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
    safeguard_logged: Mutex<safeguard::Logged>,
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
            safeguard_logged: Mutex::default(),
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
        self.log_outages();
        self.variants.unlabelled.tick();
        self.log_safeguard(config);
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
                of_route.iter().for_each(|variant| variant.restart_forecast());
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
