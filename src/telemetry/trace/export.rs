//! The thread that sends spans to the collector.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Sender;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SpanExporter as _;
use tokio::runtime::{self, Runtime};

use super::record::{Batch, Record};
use super::{BATCH, Tracer, transport};
use crate::config;
use crate::telemetry::{Fault, Telemetry};

/// How long a span waits for its batch to fill.
const INTERVAL: Duration = Duration::from_secs(1);

pub struct Exporter {
    runtime: Runtime,
    otlp: SpanExporter,
    timeout: Duration,
    _alive: Sender<()>,
}

impl Exporter {
    pub(super) fn new(settings: &config::Exporter, alive: Sender<()>) -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let mut otlp = {
            let _inside = runtime.enter();
            transport::connect(settings)
                .map_err(|error| io::Error::other(format!("cannot set up tracing: {error}")))?
        };
        let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
        let resource = Resource::builder().with_service_name(settings.service_name.clone());
        otlp.set_resource(&resource.with_attribute(version).build());
        Ok(Self { runtime, otlp, timeout: settings.timeout, _alive: alive })
    }

    pub fn spawn(self, telemetry: Arc<Telemetry>) -> io::Result<()> {
        let run = move || {
            if let Some(tracer) = &telemetry.tracer {
                self.runtime.block_on(self.run(tracer, &telemetry));
            }
            // A name look-up that hangs must not hold up the shutdown.
            self.runtime.shutdown_background();
            drop(self._alive);
        };
        std::thread::Builder::new().name("spans".into()).spawn(run).map(drop)
    }

    async fn run(&self, tracer: &Tracer, telemetry: &Telemetry) {
        loop {
            let finishing = tracer.finishing.load(SeqCst);
            let records = next_batch(tracer);
            let more = records.len() == BATCH;
            if !records.is_empty() {
                self.export(records, tracer, telemetry).await;
            }
            match (more, finishing) {
                (true, _) => {}
                (false, true) => return,
                (false, false) => {
                    drop(tokio::time::timeout(INTERVAL, tracer.wake.notified()).await)
                }
            }
        }
    }

    async fn export(&self, records: Vec<Record>, tracer: &Tracer, telemetry: &Telemetry) {
        let spans = Batch::of(records).spans;
        let count = spans.len() as u64;
        // The exporter's own time-out is for each of its attempts.
        let result = match tokio::time::timeout(self.timeout, self.otlp.export(spans)).await {
            Ok(result) => result.map_err(io::Error::other),
            Err(_) => Err(io::Error::other("the collector did not answer within tracing.timeout")),
        };
        *tracer.last_export.lock() = Some(result.is_ok());
        match result {
            Ok(()) => telemetry.counters.spans_exported.add(count),
            Err(error) => {
                telemetry.counters.spans_dropped.add(count);
                telemetry.fault(Fault::Export, &error);
            }
        }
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
