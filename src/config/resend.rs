//! The values of `safeguard.resend`.

use std::borrow::Cow;

use http::StatusCode;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum Resend {
    #[default]
    Auto,
    /// It is written as `true`.
    Always,
    /// It is written as `false`.
    Never,
}

impl Resend {
    /// Whether the original may follow an edit that got this status. `auto` has more conditions.
    pub fn covers(self, status: StatusCode) -> bool {
        match self {
            Self::Auto => matches!(status.as_u16(), 400 | 413 | 422),
            Self::Always => matches!(status.as_u16(), 400 | 401 | 403 | 413 | 422),
            Self::Never => false,
        }
    }
}

impl TryFrom<Value> for Resend {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::Bool(true) => Ok(Self::Always),
            Value::Bool(false) => Ok(Self::Never),
            Value::String(word) if word == "auto" => Ok(Self::Auto),
            _ => Err("must be `auto`, `true` or `false`"),
        }
    }
}

impl From<Resend> for Value {
    fn from(resend: Resend) -> Self {
        match resend {
            Resend::Auto => "auto".into(),
            Resend::Always => true.into(),
            Resend::Never => false.into(),
        }
    }
}

impl JsonSchema for Resend {
    fn schema_name() -> Cow<'static, str> {
        "resend".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["boolean", "string"], "enum": ["auto", true, false]})
    }
}
