//! Metrics, the anomaly log and traces.
//!
//! A request only bumps atomics and offers to bounded queues. Formatting, writing and exporting
//! happen on other threads, and what a full queue costs is counted.

mod activity;
mod commonest;
mod counters;
mod edits;
mod exposition;
mod fault;
mod histogram;
mod items;
mod limiter;
mod log;
mod missing;
mod observation;
mod outages;
mod summary;
mod suspects;
mod trace;
mod variants;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;

pub use activity::{Activity, WINDOW};
pub use counters::{CallerFault, Closed, Counters, RouteCounters};
pub use exposition::Format;
pub use fault::Fault;
pub use items::Items;
pub use log::{Event, Log, diagnostics, timestamp};
pub use observation::Observation;
pub use summary::{Origin, Outcome, Remedy, is_refusal};
pub use trace::Tracer;
#[cfg(feature = "fuzzing")]
pub use trace::propagation::check as check_trace_headers;
pub use variants::{Effects, VariantCounts, Variants};

use crate::config::Config;
use commonest::Commonest;
use fault::Faults;
use outages::Outages;
use summary::TreatmentLabel;

/// The longest that a shutdown waits for stdout, and for the collector.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Everything that outlives a reload.
pub struct Telemetry {
    pub counters: Counters,
    pub variants: Variants,
    pub faults: Faults,
    outages: Mutex<Outages>,
    pub log: Log,
    pub tracer: Option<Tracer>,
    /// The paths of the latest second's POSTs that matched no route.
    unmatched_paths: Mutex<Commonest>,
    /// Never touched by a request.
    pub activity: Mutex<Activity>,
}

/// Where log lines go.
pub struct Output {
    /// Unbuffered: a line counts as written once this has taken it.
    pub writer: Box<dyn Write + Send>,
    pub is_terminal: bool,
}

impl Telemetry {
    /// Starts the log and export threads.
    pub fn start(config: &Config, output: Output) -> io::Result<Arc<Self>> {
        let (log, log_writer) = Log::new(&config.log, output);
        let (tracer, exporter) = Tracer::new(&config.tracing).unzip();
        let telemetry = Arc::new(Self {
            counters: Counters::default(),
            variants: Variants::new(&config.metrics, &config.log),
            faults: Faults::new(&config.log),
            outages: Outages::new(&config.log).into(),
            log,
            tracer,
            unmatched_paths: Mutex::default(),
            activity: Mutex::default(),
        });
        diagnostics::send_to(&telemetry);
        log_writer.spawn(telemetry.clone())?;
        if let Some(exporter) = exporter {
            exporter.spawn(telemetry.clone())?;
        }
        Ok(telemetry)
    }

    /// Call once a second: moves the window of recent traffic on, and logs what it reveals.
    pub fn tick(&self, config: &Config) {
        self.log_outages();
        self.variants.all().iter().for_each(|variant| self.log_suspension(variant, config));
        self.activity.lock().sample(self, !config.judge.routes.is_empty());
    }

    /// Counts a POST that matched no route. Its path matters only where there are routes.
    pub fn unmatched_post(&self, path: &str, has_routes: bool) {
        self.counters.unmatched_posts.increment();
        if has_routes {
            self.unmatched_paths.lock().add(path, 1);
        }
    }

    /// Counts a request that was refused for its head, before it reached the stack.
    pub fn bad_head(&self, fault: CallerFault) {
        let status = match fault {
            CallerFault::HeadTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            _ => StatusCode::BAD_REQUEST,
        };
        self.counters.caller_errors[fault as usize].increment();
        self.refused_unread(status);
    }

    /// Counts a response of sordino's own to a request that it has not read.
    pub fn refused_unread(&self, status: StatusCode) {
        let outcome = Outcome { status, origin: Origin::Sordino };
        self.counters.unnamed.responses.count(outcome, TreatmentLabel::Uninspected);
    }

    /// Counts a caller's connection that sordino has ended.
    pub fn closed(&self, reason: Closed) {
        self.counters.connections_closed[reason as usize].increment();
    }

    /// Flushes spans, then summaries. Call it once no request is left. A sink that is stalled is
    /// given up on.
    pub fn finish(&self, config: &Config) {
        self.tick(config);
        if let Some(tracer) = &self.tracer {
            tracer.finish(FLUSH_TIMEOUT);
        }
        self.log.finish(FLUSH_TIMEOUT);
    }
}

/// The most of a caller's text that a log line or a span holds, in bytes.
const MAX_TEXT: usize = 256;

/// A caller's text, cut to a bounded size.
fn clipped(text: &str) -> String {
    match text.floor_char_boundary(MAX_TEXT) {
        end if end < text.len() => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    }
}
