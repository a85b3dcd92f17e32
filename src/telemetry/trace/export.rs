//! The thread that takes spans from the queue, exports them, and counts what became of them.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::trace::{SpanData, SpanExporter as _};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use super::feedback::{Feedback, Reply};
use super::record::{Batch, FinishedRequest};
use super::{BATCH, Tracer, otlp};
use crate::config;
use crate::telemetry::{Fault, Telemetry};

/// How long a span waits for its batch to fill.
const INTERVAL: Duration = Duration::from_secs(1);
/// How long an export may go on during a shutdown. It is time enough for one more try.
const LAST_CHANCE: Duration = otlp::LONGEST_BACKOFF.saturating_add(Duration::from_millis(500));

pub struct Exporter {
    settings: config::Exporter,
    /// Absent before the first export, and after one that ran out of time.
    client: Option<SpanExporter>,
    feedback: Feedback,
    listener: Dispatch,
    /// The end of the pause that the collector has asked for.
    quiet_until: Instant,
    _alive: Sender<()>,
}

impl Exporter {
    pub fn new(settings: &config::Exporter, alive: Sender<()>) -> Self {
        let feedback = Feedback::default();
        Self {
            settings: settings.clone(),
            client: None,
            listener: feedback.listener(),
            feedback,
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
            // A pause that the collector has asked for is waited out here, so that it does not use
            // up the time-out of an export.
            let _ = timeout_at(self.quiet_until, tracer.finishing.cancelled()).await;
            let finishing = tracer.finishing.is_cancelled();
            let records = tracer.next_batch();
            let more = records.len() == BATCH;
            if !records.is_empty() {
                self.export(records, tracer, telemetry).await;
            }
            if more {
                continue;
            }
            if finishing {
                return;
            }
            let next = timeout(INTERVAL, tracer.batch_is_full.notified());
            tracer.finishing.run_until_cancelled(next).await;
        }
    }

    async fn export(
        &mut self,
        records: Vec<FinishedRequest>,
        tracer: &Tracer,
        telemetry: &Telemetry,
    ) {
        let spans = Batch::of(records).spans;
        let count = spans.len() as u64;
        let delivered = self.deliver(spans, tracer).await;
        let Reply { failure, rejected, misdirected, quiet_until } = self.feedback.take();
        self.quiet_until = quiet_until.unwrap_or(self.quiet_until);
        let (lost, cause) = match (delivered, misdirected, rejected) {
            (Err(Undelivered::Failed(error)), ..) => (count, Some(failure.unwrap_or(error))),
            // The last try may have had only an instant, so the one before says more.
            (Err(Undelivered::GivenUp(why)), ..) => match failure {
                Some(earlier) => (count, Some(format!("{earlier}; then {why}"))),
                None => (count, Some(why.into())),
            },
            (Ok(()), Some(cause), _) => (count, Some(cause)),
            (Ok(()), None, Some((lost @ 1.., said))) => {
                let lost = lost.min(count);
                (lost, Some(format!("it rejected {lost} of {count} spans: {said}")))
            }
            (Ok(()), None, Some((0, said))) => {
                let warning = io::Error::other(format!("{}: {said}", self.settings.origin()));
                telemetry.fault(Fault::ExportWarning, &warning);
                (0, None)
            }
            (Ok(()), None, None) => (0, None),
        };
        *tracer.last_export.lock() = Some(lost == 0);
        telemetry.counters.spans_exported.add(count - lost);
        telemetry.counters.spans_dropped.add(lost);
        if let Some(cause) = cause {
            let error = io::Error::other(format!("{}: {cause}", self.settings.origin()));
            telemetry.fault(Fault::Export, &error);
        }
    }

    async fn deliver(&mut self, spans: Vec<SpanData>, tracer: &Tracer) -> Result<(), Undelivered> {
        if self.quiet_until > Instant::now() {
            return Err(Undelivered::GivenUp("it has asked for a pause"));
        }
        let client = match self.client.take() {
            Some(client) => client,
            None => otlp::exporter(&self.settings, &self.feedback)
                .map_err(|error| Undelivered::Failed(error.to_string()))?,
        };
        let last_chance = async {
            tracer.finishing.cancelled().await;
            sleep(LAST_CHANCE).await;
        };
        // A connection on which an export has run out of time may be dead, so its client goes.
        let exported = tokio::select! {
            exported = client.export(spans).with_subscriber(self.listener.clone()) => exported,
            () = sleep(self.settings.timeout) => {
                return Err(Undelivered::GivenUp("it did not answer within tracing.timeout"));
            }
            () = last_chance => return Err(Undelivered::GivenUp("sordino shut down")),
        };
        self.client = Some(client);
        exported.map_err(|error| Undelivered::Failed(error.to_string()))
    }
}

enum Undelivered {
    /// In the words of opentelemetry-otlp.
    Failed(String),
    GivenUp(&'static str),
}
