//! Renders a `tracing` event as one line of JSON, or of text for a terminal.
//!
//! The stock JSON formatter cannot put an array in a field.

use std::fmt;

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

/// A field that is a list. Its `Debug` form is JSON.
pub(super) struct List<'a>(pub(super) &'a [String]);

impl fmt::Debug for List<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Value::from(self.0))
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum LineFormat {
    Json,
    Text,
}

const LEADING: [&str; 3] = ["timestamp", "level", "event"];

impl<S, N> FormatEvent<S, N> for LineFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut fields = Fields(LEADING.iter().map(|&key| (key.into(), Value::Null)).collect());
        fields.0["level"] = event.metadata().level().as_str().into();
        event.record(&mut fields);
        if let Self::Json = self {
            return writeln!(line, "{}", Value::Object(fields.0));
        }
        let [timestamp, level, name] = LEADING.map(|key| fields.0[key].as_str().unwrap_or("-"));
        write!(line, "{timestamp} {level:5} {name}")?;
        for (key, value) in fields.0.iter().skip(LEADING.len()) {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.:/".contains(c);
            match value.as_str() {
                Some(text) if text.chars().all(is_plain) => write!(line, " {key}={text}")?,
                // `Debug` escapes whatever a terminal would act on.
                Some(text) => write!(line, " {key}={text:?}")?,
                None => write!(line, " {key}={value}")?,
            }
        }
        writeln!(line)
    }
}

struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let text = format!("{value:?}");
        self.0.insert(field.name().into(), serde_json::from_str(&text).unwrap_or(text.into()));
    }
}
