//! YAML as a JSON value that can be written again with the meaning that it had.
//!
//! Kubernetes reads YAML 1.1, in which `yes` and `0755` are a boolean and a number unless they are
//! quoted. A serde round trip would have to guess each reader's rules. Here a scalar whose type
//! depends on the reader is kept *verbatim*: as its YAML text, in a string that begins with NUL.

mod read;
mod write;

use serde_json::Value;

pub use read::{Budget, read, read_within};
pub use write::{flow, scalar, write};

const VERBATIM: char = '\0';

/// A string's text, or that of a scalar such as `1.2.3` which only looks like a number.
pub fn text(value: &Value) -> Option<&str> {
    value.as_str().map(|text| text.strip_prefix(VERBATIM).unwrap_or(text))
}

/// A scalar as it was written, whatever its type.
pub fn spelling(value: &Value) -> String {
    match text(value) {
        Some(text) => text.to_owned(),
        None => value.to_string(),
    }
}

/// Makes a value that was not read here safe to write: none of its strings passes for verbatim.
pub fn literal(value: Value) -> Value {
    match value {
        Value::String(text) => string(text).into(),
        Value::Array(items) => items.into_iter().map(literal).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(key, value)| (string(key), literal(value))).collect()
        }
        other => other,
    }
}

fn string(text: String) -> String {
    if text.starts_with(VERBATIM) { format!("{VERBATIM}{}", write::quoted(&text)) } else { text }
}

/// Whether some version of YAML may read this, unquoted, as anything but a string.
fn may_have_a_type(text: &str) -> bool {
    const WORDS: [&str; 17] = [
        "y", "n", "yes", "no", "on", "off", "true", "false", "null", "~", ".inf", "+.inf", "-.inf",
        ".nan", "inf", "infinity", "nan",
    ];
    let is_numeric = |c: char| c.is_ascii_hexdigit() || "xXoO_.:+-tTZ ".contains(c);
    let looks_like_a_number_or_a_time = text.chars().all(is_numeric)
        && text.contains(|c: char| c.is_ascii_digit())
        && text
            .trim_start_matches(['+', '-'])
            .starts_with(|c: char| c.is_ascii_digit() || matches!(c, '.' | '_'))
        && !text.ends_with(':');
    looks_like_a_number_or_a_time || WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}
