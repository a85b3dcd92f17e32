//! Makes `tracing`'s macros work anywhere in the program.
//!
//! While the proxy runs, each event becomes a `diagnostic` line in the log's bounded queue. The
//! other commands write theirs to stderr.

use std::fmt;
use std::io::Write;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use arc_swap::ArcSwapOption;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing::{Subscriber, warn};
use tracing_subscriber::filter::{ParseError, Targets};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Registry, reload};

use super::format::{Line, LineFormat};
use crate::config::file::LogLevel;
use crate::telemetry::{Telemetry, clipped};

/// A `tracing` subscriber is global to the process, and so are these two.
static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();
static PROXY: ArcSwapOption<Telemetry> = ArcSwapOption::const_empty();

/// Call it once, first. A program that already has a subscriber keeps its own.
pub fn install() {
    let from_environment = rust_log().unwrap_or_default();
    let (filter, handle) = reload::Layer::new(filter(LogLevel::default(), from_environment));
    let subscriber = tracing_subscriber::registry().with(filter).with(Diagnostics);
    if tracing::subscriber::set_global_default(subscriber).is_ok() {
        let _ = FILTER.set(handle);
    }
}

pub fn send_to(telemetry: &Arc<Telemetry>) {
    PROXY.store(Some(telemetry.clone()));
}

pub fn set_level(level: LogLevel) {
    let from_environment = rust_log().unwrap_or_else(|_| {
        warn!("RUST_LOG is not a level or a list such as sordino=debug,h2=info; it is ignored");
        Targets::new()
    });
    if let Some(handle) = FILTER.get() {
        let _ = handle.reload(filter(level, from_environment));
    }
}

fn rust_log() -> Result<Targets, ParseError> {
    match std::env::var("RUST_LOG").unwrap_or_default().trim() {
        "" => Ok(Targets::new()),
        directives => directives.parse(),
    }
}

/// A bare level in `RUST_LOG` takes the place of the configured one, and applies to sordino alone.
///
/// Libraries log every request with its headers, so their events pass only if a directive names the
/// library.
fn filter(configured: LogLevel, from_environment: Targets) -> Targets {
    let own_level = from_environment.default_level().unwrap_or(match configured {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Trace => LevelFilter::TRACE,
    });
    Targets::new().with_target(env!("CARGO_CRATE_NAME"), own_level).with_targets(from_environment)
}

struct Diagnostics;

/// A line has the fields of the spans around it, so that it says whose connection it is about.
impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Diagnostics {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &tracing::Event<'_>, context: Context<'_, S>) {
        let line = || {
            let metadata = event.metadata();
            let mut fields = Fields(Map::from_iter([("target".into(), metadata.target().into())]));
            for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
                if let Some(of_span) = span.extensions().get::<Fields>() {
                    fields.0.extend(of_span.0.clone());
                }
            }
            event.record(&mut fields);
            for value in fields.0.values_mut() {
                if let Value::String(text) = value {
                    *text = clipped(text);
                }
            }
            Line { level: *metadata.level(), event: "diagnostic", fields: fields.0 }
        };
        match &*PROXY.load() {
            Some(telemetry) => telemetry.diagnostic(line),
            None => {
                let text = LineFormat::Text.render(SystemTime::now(), &line());
                let _ = std::io::stderr().write_all(text.as_bytes());
            }
        }
    }
}

#[derive(Default)]
pub struct Fields(pub Map<String, Value>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
