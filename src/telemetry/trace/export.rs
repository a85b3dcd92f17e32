//! The thread that sends spans to the collector, and tries again as OTLP asks.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Sender;
use std::time::Duration;

use bytes::Bytes;
use opentelemetry::KeyValue;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest,
};
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::TelemetryResourceDetector;
use tokio::time::{Instant, timeout, timeout_at};

use super::record::{Batch, Record};
use super::transport::Transport;
use super::{BATCH, Tracer};
use crate::config;
use crate::telemetry::{Fault, Telemetry};

/// How long a span waits for its batch to fill.
const INTERVAL: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
/// A collector cannot ask for a longer pause than this.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

pub struct Exporter {
    transport: Transport,
    resource: ResourceAttributesWithSchema,
    timeout: Duration,
    /// The end of the pause that the collector has asked for.
    quiet_until: Instant,
    _alive: Sender<()>,
}

impl Exporter {
    pub(super) fn new(settings: &config::Exporter, alive: Sender<()>) -> Self {
        let given = settings.resource_attributes.iter();
        let resource = Resource::builder_empty()
            .with_detector(Box::new(TelemetryResourceDetector))
            .with_attributes(given.map(|(key, value)| KeyValue::new(key.clone(), value.clone())))
            .with_service_name(settings.service_name.clone())
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        Self {
            transport: Transport::new(settings),
            resource: (&resource.build()).into(),
            timeout: settings.timeout,
            quiet_until: Instant::now(),
            _alive: alive,
        }
    }

    pub fn spawn(mut self, telemetry: Arc<Telemetry>) -> io::Result<()> {
        // A runtime must not be dropped inside another, so it is made on its own thread.
        let run = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                if let Some(tracer) = &telemetry.tracer {
                    runtime.block_on(self.run(tracer, &telemetry));
                }
                // A name look-up that hangs must not hold up the shutdown.
                runtime.shutdown_background();
            }
            Err(error) => telemetry.fault(Fault::Export, &error),
        };
        std::thread::Builder::new().name("spans".into()).spawn(run).map(drop)
    }

    async fn run(&mut self, tracer: &Tracer, telemetry: &Telemetry) {
        loop {
            // Spans wait in the queue, and not against their time-out.
            wait_until(self.quiet_until, tracer).await;
            let finishing = tracer.finishing.load(SeqCst);
            let records = next_batch(tracer);
            let more = records.len() == BATCH;
            if !records.is_empty() {
                self.export(records, tracer, telemetry).await;
            }
            match (more, finishing) {
                (true, _) => {}
                (false, true) => return,
                (false, false) if tracer.finishing.load(SeqCst) => {}
                (false, false) => drop(timeout(INTERVAL, tracer.wake.notified()).await),
            }
        }
    }

    async fn export(&mut self, records: Vec<Record>, tracer: &Tracer, telemetry: &Telemetry) {
        let spans = Batch::of(records).spans;
        let count = spans.len() as u64;
        let resource_spans = group_spans_by_resource_and_scope(spans, &self.resource);
        let body = self.transport.encode(&ExportTraceServiceRequest { resource_spans });
        let (lost, cause) = match self.deliver(body, tracer).await {
            Ok(ExportTracePartialSuccess { rejected_spans, error_message }) => {
                let lost = u64::try_from(rejected_spans).unwrap_or(0).min(count);
                (lost, format!("it rejected {lost} of {count} spans: {error_message}"))
            }
            Err(cause) => (count, cause),
        };
        *tracer.last_export.lock() = Some(lost == 0);
        telemetry.counters.spans_exported.add(count - lost);
        if lost > 0 {
            telemetry.counters.spans_dropped.add(lost);
            let error = io::Error::other(format!("{}: {cause}", self.transport.origin()));
            telemetry.fault(Fault::Export, &error);
        }
    }

    /// Tries until the time-out. During a shutdown it tries once more, at once.
    async fn deliver(
        &mut self,
        body: Bytes,
        tracer: &Tracer,
    ) -> Result<ExportTracePartialSuccess, String> {
        let (deadline, mut backoff) = (Instant::now() + self.timeout, FIRST_BACKOFF);
        let mut cause = None;
        while self.quiet_until <= Instant::now() {
            let is_last = tracer.finishing.load(SeqCst);
            let failure = match timeout_at(deadline, self.transport.send(body.clone())).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(failure)) => failure,
                Err(_) => {
                    self.transport.disconnect();
                    // The last try may have had only an instant, so the one before says more.
                    let earlier = cause.map(|it| format!("{it}; then ")).unwrap_or_default();
                    return Err(format!("{earlier}it did not answer within tracing.timeout"));
                }
            };
            self.quiet_until =
                Instant::now() + failure.pause.unwrap_or_default().min(LONGEST_PAUSE);
            let next =
                self.quiet_until.max(Instant::now() + backoff.mul_f64(0.5 + fastrand::f64()));
            cause = Some(failure.cause);
            if is_last || !failure.may_retry || next >= deadline {
                break;
            }
            wait_until(next, tracer).await;
            backoff = (backoff * 2).min(LONGEST_BACKOFF);
        }
        Err(cause.unwrap_or_else(|| "it has asked for a pause".into()))
    }
}

/// A shutdown cuts the wait short.
async fn wait_until(moment: Instant, tracer: &Tracer) {
    while Instant::now() < moment && !tracer.finishing.load(SeqCst) {
        let _ = timeout_at(moment, tracer.wake.notified()).await;
    }
}

/// Logged requests go first.
fn next_batch(tracer: &Tracer) -> Vec<Record> {
    let mut batch = Vec::new();
    let queue = &mut *tracer.queue.lock();
    for waiting in [&mut queue.kept, &mut queue.sampled] {
        batch.extend(waiting.drain(..waiting.len().min(BATCH - batch.len())));
    }
    batch
}
