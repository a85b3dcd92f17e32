//! Durations and sizes, as people write them.

use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

const DURATION_PATTERN: &str = "^([0-9]+(\\.[0-9]+)? ?[a-z]+ ?)+$";

/// A duration that may be zero.
pub type Delay = Time<true>;
/// A duration above zero.
pub type Timeout = Time<false>;
/// How long ago something may have been.
pub type Age = Time<false, 36_500>;

/// No time-out needs more than 30 days, and any instant plus that fits in the clock.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Time<const MAY_BE_ZERO: bool, const MAX_DAYS: u64 = 30>(pub Duration);

impl<const MAY_BE_ZERO: bool, const MAX_DAYS: u64> Time<MAY_BE_ZERO, MAX_DAYS> {
    const TITLE: &str = match (MAY_BE_ZERO, MAX_DAYS) {
        (true, _) => "delay",
        (false, 30) => "time-out",
        (false, _) => "age",
    };

    pub fn secs(secs: u64) -> Self {
        Self(Duration::from_secs(secs))
    }

    pub fn millis(millis: u64) -> Self {
        Self(Duration::from_millis(millis))
    }
}

impl<const MAY_BE_ZERO: bool, const MAX_DAYS: u64> TryFrom<Value> for Time<MAY_BE_ZERO, MAX_DAYS> {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = as_text(&value);
        match humantime::parse_duration(&text) {
            Err(_) => Err(format!("`{text}` is not a duration; write it as 500ms, 5s or 2m")),
            Ok(time) if time > Duration::from_hours(24 * MAX_DAYS) => {
                Err(format!("must be at most {MAX_DAYS} days"))
            }
            Ok(time) if !MAY_BE_ZERO && time.as_millis() == 0 => Err("must be 1ms or more".into()),
            Ok(time) => Ok(Self(time)),
        }
    }
}

impl<const MAY_BE_ZERO: bool, const MAX_DAYS: u64> Serialize for Time<MAY_BE_ZERO, MAX_DAYS> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(self.0))
    }
}

impl<const MAY_BE_ZERO: bool, const MAX_DAYS: u64> JsonSchema for Time<MAY_BE_ZERO, MAX_DAYS> {
    fn schema_name() -> Cow<'static, str> {
        Self::TITLE.into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"title": Self::TITLE, "type": "string", "pattern": DURATION_PATTERN})
    }
}

/// A delay, or `auto` for one that sordino works out.
#[derive(Debug, Clone, Copy, PartialEq, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct DelayOrAuto(pub Option<Delay>);

impl DelayOrAuto {
    const TITLE: &str = "delay or auto";
}

impl TryFrom<Value> for DelayOrAuto {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        if value == "auto" {
            return Ok(Self(None));
        }
        match Delay::try_from(value) {
            Ok(delay) => Ok(Self(Some(delay))),
            Err(problem) => Err(format!("{problem}, or write `auto`")),
        }
    }
}

impl Serialize for DelayOrAuto {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Some(delay) => delay.serialize(serializer),
            None => serializer.serialize_str("auto"),
        }
    }
}

impl JsonSchema for DelayOrAuto {
    fn schema_name() -> Cow<'static, str> {
        Self::TITLE.into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let pattern = format!("^auto$|{DURATION_PATTERN}");
        json_schema!({"title": Self::TITLE, "type": "string", "pattern": pattern})
    }
}

/// A number of bytes.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Size(pub usize);

impl Size {
    const TITLE: &str = "size";
    const MAX: usize = 1 << 31;
    const UNITS: [(&str, usize); 10] = [
        ("GiB", 1 << 30),
        ("MiB", 1 << 20),
        ("KiB", 1 << 10),
        ("B", 1),
        ("", 1),
        ("Gi", 1 << 30),
        ("Mi", 1 << 20),
        ("Ki", 1 << 10),
        ("MB", 1_000_000),
        ("kB", 1_000),
    ];
}

impl TryFrom<Value> for Size {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = as_text(&value);
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = text[..text.len() - unit.len()].parse::<usize>().ok();
        let scale = Self::UNITS.iter().find(|(name, _)| *name == unit.trim_start());
        let (Some(number), Some((_, scale))) = (number, scale) else {
            return Err(format!("`{text}` is not a size; write it as 65536, 64KiB or 1MiB"));
        };
        match number.saturating_mul(*scale) {
            bytes @ 1..=Self::MAX => Ok(Self(bytes)),
            _ => Err("must be from 1 byte to 2GiB".into()),
        }
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let unit = Self::UNITS.iter().find(|(_, scale)| self.0.is_multiple_of(*scale));
        let (name, scale) = unit.unwrap_or(&("B", 1));
        serializer.collect_str(&format_args!("{}{name}", self.0 / scale))
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        Self::TITLE.into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "title": Self::TITLE,
            "type": ["string", "integer"],
            "pattern": "^[0-9]+ ?([KMG]iB?|kB|MB|B)?$",
            "minimum": 1,
        })
    }
}

/// A string without its quotes, or any other value as JSON.
pub fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Checks a value whose schema has the title of one of these units.
pub fn check(title: &str, value: &Value) -> Option<Result<(), String>> {
    let value = value.clone();
    match title {
        Delay::TITLE => Some(Delay::try_from(value).map(drop)),
        DelayOrAuto::TITLE => Some(DelayOrAuto::try_from(value).map(drop)),
        Timeout::TITLE => Some(Timeout::try_from(value).map(drop)),
        Age::TITLE => Some(Age::try_from(value).map(drop)),
        Size::TITLE => Some(Size::try_from(value).map(drop)),
        _ => None,
    }
}
