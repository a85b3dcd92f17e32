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
use tracing_subscriber::filter::Targets;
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
    let (filter, handle) = reload::Layer::new(filter(LogLevel::default()).unwrap_or_else(|f| f));
    let subscriber = tracing_subscriber::registry().with(filter).with(Diagnostics);
    if tracing::subscriber::set_global_default(subscriber).is_ok() {
        let _ = FILTER.set(handle);
    }
}

pub fn send_to(telemetry: &Arc<Telemetry>) {
    PROXY.store(Some(telemetry.clone()));
}

pub fn set_level(level: LogLevel) {
    let filter = filter(level).unwrap_or_else(|fallback| {
        warn!("RUST_LOG is not a level or a list such as sordino=debug,h2=info; it is ignored");
        fallback
    });
    if let Some(handle) = FILTER.get() {
        let _ = handle.reload(filter);
    }
}

/// What `RUST_LOG` says, or else `level`. The error is `level` in place of an unusable variable.
///
/// Libraries write for every request and show its headers, so only a directive that names one lets
/// it through.
fn filter(level: LogLevel) -> Result<Targets, Targets> {
    let own = |level: LevelFilter| Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let configured = own(match level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Trace => LevelFilter::TRACE,
    });
    match std::env::var("RUST_LOG").unwrap_or_default().trim() {
        "" => Ok(configured),
        directives => match directives.parse::<Targets>() {
            Ok(given) => Ok(given.default_level().map_or(configured, own).with_targets(given)),
            Err(_) => Err(configured),
        },
    }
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
                fields.0.extend(
                    span.extensions().get::<Fields>().into_iter().flat_map(|it| it.0.clone()),
                );
            }
            event.record(&mut fields);
            for value in fields.0.values_mut() {
                *value = value.as_str().map_or_else(|| value.clone(), |text| clipped(text).into());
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
