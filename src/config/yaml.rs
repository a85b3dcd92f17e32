//! From the bytes of a file to a JSON value, and the line of each key.

use std::collections::HashMap;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::problem::Invalid;
use super::text::{NOT_UTF8, decode};

pub(super) fn parse(bytes: &[u8]) -> Result<(Value, Outline), Invalid> {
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
pub(super) fn with_invisible_causes(invalid: Invalid, bytes: &[u8]) -> Invalid {
    let text = decode(bytes).unwrap_or_default();
    let Some((line, _)) = (1..).zip(text.lines()).find(|(_, line)| line.contains('\u{a0}')) else {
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

/// A document's keys and list items, each with its line.
#[derive(Debug, Default)]
pub(super) struct Outline(HashMap<String, (u64, Outline)>);

impl Outline {
    /// What is below `key`.
    pub(super) fn take(&mut self, key: &str) -> Self {
        self.0.remove(key).map(|(_, below)| below).unwrap_or_default()
    }

    /// The line of the last key of `path` that the document has.
    pub(super) fn line(&self, path: &[&str]) -> Option<u64> {
        let (line, below) = self.0.get(*path.first()?)?;
        below.line(&path[1..]).or(Some(*line))
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Outline::default())
    }
}

macro_rules! scalars {
    ($($visit:ident($($value:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $value)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML")
    }

    scalars!(visit_unit(), visit_none(), visit_bool(bool), visit_str(&str));
    scalars!(visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.insert(self.0.len().to_string(), (item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((key, below)) = members.next_entry::<Spanned<String>, Self>()? {
            self.0.insert(key.value, (key.referenced.line(), below));
        }
        Ok(self)
    }
}
