//! Renders one line, as JSON or as text for a terminal.

use std::fmt::Write;
use std::time::SystemTime;

use serde_json::{Map, Value};
use tracing::Level;

use crate::telemetry::timestamp;

/// What a line says, but for its time.
#[derive(Clone)]
pub struct Line {
    pub level: Level,
    pub event: &'static str,
    /// Fields that are null are left out of the line.
    pub fields: Map<String, Value>,
}

#[derive(Debug, Clone, Copy)]
pub enum LineFormat {
    Json,
    Text,
}

impl LineFormat {
    pub fn render(self, time: SystemTime, line: &Line) -> String {
        let Line { level, event, fields } = line;
        let (timestamp, level) = (timestamp(time), level.as_str());
        let fields = fields.iter().filter(|(_, value)| !value.is_null());
        if let Self::Json = self {
            let leading = [("timestamp", &*timestamp), ("level", level), ("event", event)];
            let mut all: Map<_, _> =
                leading.map(|(k, v)| (k.into(), v.into())).into_iter().collect();
            for (key, value) in fields {
                all.entry(key).or_insert_with(|| value.clone());
            }
            return format!("{}\n", Value::Object(all));
        }
        let mut text = format!("{timestamp} {level:5} {event}");
        for (key, value) in fields {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.:/".contains(c);
            let _ = match value.as_str() {
                Some(plain) if plain.chars().all(is_plain) => write!(text, " {key}={plain}"),
                // `Debug` escapes whatever a terminal would act on.
                Some(other) => write!(text, " {key}={other:?}"),
                None => write!(text, " {key}={value}"),
            };
        }
        text + "\n"
    }
}
