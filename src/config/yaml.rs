//! From the bytes of a file to a JSON value, and the line of each key.

use std::fmt;
use std::io::{self, Read};
use std::path::Path;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::problem::{Invalid, KeyPath, Lines};

/// As large as a ConfigMap can be.
const MAX_FILE_BYTES: u64 = 1 << 20;

pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut text)?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(text)
}

pub(super) fn parse(bytes: &[u8]) -> Result<(Value, Lines), Invalid> {
    let text = decode(bytes)?;
    let document = match from_yaml(&text)? {
        Value::Null => Value::Object(serde_json::Map::new()),
        document @ Value::Object(_) => document,
        _ => return Err(Invalid::whole("must be a map of keys such as `upstream:`".into())),
    };
    let mut lines = Lines::new();
    if let Ok(outline) = from_yaml::<Outline>(&text) {
        outline.list(&mut KeyPath::new(), &mut lines);
    }
    Ok((document, lines))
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

/// UTF-8, or UTF-16 with a BOM as Windows tools write it.
fn decode(bytes: &[u8]) -> Result<String, Invalid> {
    let mut builder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let mut decoded = Vec::new();
    let read = builder.utf8_passthru(true).strip_bom(true).build(bytes).read_to_end(&mut decoded);
    read.map_err(|error| Invalid::whole(error.to_string()))?;
    String::from_utf8(decoded).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count() as u64;
        Invalid::at_line(Some(line), "is not UTF-8; save the file as UTF-8".into())
    })
}

fn from_yaml<T: de::DeserializeOwned>(text: &str) -> Result<T, Invalid> {
    // Without strict booleans, an action named `no` or `off` would turn into `false`.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let line = error.location().map(|location| location.line());
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        Invalid::at_line(line, format!("is not valid YAML: {message}"))
    })
}

/// A document's keys and list items, each with its line.
struct Outline(Vec<(String, u64, Outline)>);

impl Outline {
    fn list(self, path: &mut KeyPath, lines: &mut Lines) {
        for (key, line, below) in self.0 {
            path.push(key);
            lines.insert(path.clone(), line);
            below.list(path, lines);
            path.pop();
        }
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Outline(Vec::new()))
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
            self.0.push((self.0.len().to_string(), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((key, below)) = members.next_entry::<Spanned<String>, Self>()? {
            self.0.push((key.value, key.referenced.line(), below));
        }
        Ok(self)
    }
}
