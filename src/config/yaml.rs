//! From the bytes of a file to a JSON value, and the line of each key.

use serde::de;
use serde_json::Value;

use super::outline::Outline;
use super::problem::Invalid;
use super::text::{NOT_UTF8, decode};

/// Any YAML or JSON document.
pub fn parse_document(bytes: &[u8]) -> Result<Value, String> {
    let text = decode(bytes).map_err(|line| format!("line {line} {NOT_UTF8}"))?;
    // JSON is YAML too, but a large document is past the budget of a config.
    serde_json::from_str(&text)
        .or_else(|_| from_yaml(&text).map_err(|it| it.in_file("the document".into()).to_string()))
}

pub fn parse(bytes: &[u8]) -> Result<(Value, Outline), Invalid> {
    let text = decode(bytes).map_err(|line| Invalid::at_line(Some(line), NOT_UTF8.into()))?;
    let document = match from_yaml(&text)? {
        Value::Null => Value::Object(serde_json::Map::new()),
        document @ Value::Object(_) => document,
        _ => return Err(Invalid::whole("must be a map of keys such as `upstream:`".into())),
    };
    Ok((document, from_yaml(&text).unwrap_or_default()))
}

/// Text pasted from a web page may have no-break spaces. They look like spaces, and the errors
/// that they cause make no sense without them.
pub fn with_invisible_causes(invalid: Invalid, bytes: &[u8]) -> Invalid {
    let text = decode(bytes).unwrap_or_default();
    let has_one = |line: &str| line.split('#').next().is_some_and(|code| code.contains('\u{a0}'));
    let Some((line, _)) = (1..).zip(text.lines()).find(|(_, line)| has_one(line)) else {
        return invalid;
    };
    let cause = "has a no-break space (U+00A0), which YAML does not take for a space";
    Invalid::at_line(Some(line), cause.into()).followed_by(invalid)
}

fn from_yaml<T: de::DeserializeOwned>(text: &str) -> Result<T, Invalid> {
    // Without strict booleans, an action named `no` or `off` would turn into `false`.
    // Many rules may alias one anchor. What aliases expand to is bounded by the other budgets.
    let budget = serde_saphyr::budget! {
        enforce_alias_anchor_ratio: false,
        max_total_scalar_bytes: 8 << 20,
    };
    let options =
        serde_saphyr::options! { strict_booleans: true, with_snippet: false, budget: budget };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let line = error.location().map(|location| location.line());
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        Invalid::at_line(line, format!("is not valid YAML: {message}"))
    })
}
