//! What the collector has said to one export, beyond whether it failed.
//!
//! opentelemetry-otlp tells of a partial success and of gRPC's status only in `tracing` events, so
//! this is also a subscriber for those. The crate does not promise their names, so `Cargo.toml` pins
//! its version.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tonic_types::StatusExt;
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::telemetry::log::diagnostics::Fields;

/// A collector cannot ask for a longer pause than this.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Default)]
pub struct Feedback(Arc<Mutex<Reply>>);

#[derive(Debug, Default)]
pub struct Reply {
    /// Why the latest try failed.
    pub failure: Option<String>,
    /// How many spans of an accepted export were rejected, and the collector's words. With 0 they
    /// are a warning.
    pub rejected: Option<(u64, String)>,
    /// What answered with a success is no collector.
    pub misdirected: Option<String>,
    pub quiet_until: Option<Instant>,
}

impl Feedback {
    pub fn failed(&self, cause: String) {
        self.0.lock().failure = Some(cause);
    }

    pub fn misdirected(&self, cause: String) {
        self.0.lock().misdirected = Some(cause);
    }

    pub fn pause(&self, length: Option<Duration>) {
        self.0.lock().quiet_until = length.map(|it| Instant::now() + it.min(LONGEST_PAUSE));
    }

    pub fn take(&self) -> Reply {
        std::mem::take(&mut self.0.lock())
    }

    /// The subscriber for an export's future.
    pub fn listener(&self) -> Dispatch {
        let of_the_crate = Targets::new().with_target("opentelemetry-otlp", LevelFilter::DEBUG);
        tracing_subscriber::registry().with(of_the_crate).with(self.clone()).into()
    }

    fn grpc_failed(&self, code: &str, message: &str, details: &str) {
        // A failure to connect is noted already, in better words.
        if code == "Unavailable"
            && self.0.lock().failure.as_ref().is_some_and(|it| it.contains(message))
        {
            return;
        }
        let advice = match code {
            "Unknown" | "Internal" | "Unimplemented" | "Cancelled" => "; does it speak grpc?",
            _ => "",
        };
        self.failed(format!("it answered {code} {message}").trim_end().to_owned() + advice);
        // They come as a list of numbers.
        let details: Vec<u8> = serde_json::from_str(details).unwrap_or_default();
        let status = tonic::Status::with_details(tonic::Code::Unknown, "", details.into());
        self.pause(status.get_details_retry_info().and_then(|info| info.retry_delay));
    }
}

impl<S: Subscriber> Layer<S> for Feedback {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let text = |name| fields.0.get(name).and_then(|it| it.as_str()).unwrap_or_default();
        match event.metadata().name() {
            "HttpTraceClient.PartialSuccess" | "TonicTracesClient.PartialSuccess" => {
                let count = fields.0.get("rejected_spans").and_then(|it| it.as_u64());
                self.0.lock().rejected = Some((count.unwrap_or(0), text("error_message").into()));
            }
            "TonicTracesClient.ExportFailed" => {
                self.grpc_failed(text("grpc_code"), text("grpc_message"), text("grpc_details"));
            }
            _ => {}
        }
    }
}
