//! Builds one document's value from the parser's events.

use std::collections::HashMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::{VERBATIM, may_have_a_type, string, write::quoted};

const MAX_DEPTH: usize = 128;
/// Aliases are expanded, so that an edit in one place never shows in another.
const MAX_COPIED_BYTES: usize = 16 << 20;

/// A value takes up to about 250 bytes of memory, however short its text is.
const MAX_VALUES: usize = 3_000_000;

/// What the documents of one stream have used of the limits.
#[derive(Default)]
pub struct Budget {
    copied_bytes: usize,
    values: usize,
}

impl Budget {
    fn take(&mut self, values: usize) -> Result<(), String> {
        self.values += values;
        if self.values > MAX_VALUES {
            return Err(format!(
                "they have more than {MAX_VALUES} values; pass them in several parts"
            ));
        }
        Ok(())
    }
}

/// The error has the line, counted from 1, and the cause.
pub fn read(text: &str) -> Result<Value, (usize, String)> {
    read_within(text, &mut Budget::default())
}

pub fn read_within(text: &str, budget: &mut Budget) -> Result<Value, (usize, String)> {
    let parser = Parser::new_from_str(text);
    let mut reader = Reader { parser, line: 1, anchors: HashMap::new(), budget };
    reader.document().map_err(|cause| (reader.line, cause))
}

struct Reader<'t> {
    parser: Parser<'t, StrInput<'t>>,
    line: usize,
    anchors: HashMap<usize, Value>,
    budget: &'t mut Budget,
}

impl<'t> Reader<'t> {
    /// The next event that begins or ends a value.
    fn next(&mut self) -> Result<Option<Event<'t>>, String> {
        for event in self.parser.by_ref() {
            let (event, span) = event.map_err(|error| {
                self.line = error.marker().line();
                error.info()
            })?;
            self.line = span.start.line();
            if event.is_node()
                || matches!(event, Event::SequenceEnd { .. } | Event::MappingEnd { .. })
            {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// The next item, key or value of a collection.
    fn next_inside(&mut self) -> Result<Option<Event<'t>>, String> {
        Ok(self.next()?.filter(Event::is_node))
    }

    fn document(&mut self) -> Result<Value, String> {
        self.budget.take(1)?;
        let Some(event) = self.next()? else { return Ok(Value::Null) };
        let value = self.value(event, 0)?;
        if self.next()?.is_some() {
            return Err("a second document needs a `---` line".into());
        }
        Ok(value)
    }

    fn value(&mut self, event: Event<'t>, depth: usize) -> Result<Value, String> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let anchor = event.anchor_id();
        let value = match event {
            Event::Scalar { value, style, tag, .. } => scalar(value.into(), style, tag.as_deref()),
            Event::SequenceStart { .. } => {
                let mut items = Vec::new();
                while let Some(event) = self.next_inside()? {
                    self.budget.take(1)?;
                    items.push(self.value(event, depth + 1)?);
                }
                items.shrink_to_fit();
                items.into()
            }
            Event::MappingStart { .. } => self.members(depth)?.into(),
            alias => {
                let aliased = alias.alias_id().and_then(|id| self.anchors.get(&id));
                let aliased = aliased.ok_or("an alias is inside its own anchor")?;
                copy(aliased, depth, self.budget)?
            }
        };
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, copy(&value, depth, self.budget)?);
        }
        Ok(value)
    }

    /// As in Kubernetes, the last of two equal keys wins, also if it comes from a merge.
    fn members(&mut self, depth: usize) -> Result<Map<String, Value>, String> {
        let mut members = Map::new();
        while let Some(key) = self.next_inside()? {
            self.budget.take(1)?;
            let is_merge = matches!(key.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let key = match self.value(key, depth + 1)? {
                Value::String(key) => key,
                Value::Array(_) | Value::Object(_) => return Err("a key must be a scalar".into()),
                other => format!("{VERBATIM}{other}"),
            };
            let event = self.next_inside()?.ok_or("a key has no value")?;
            let value = self.value(event, depth + 1)?;
            if !is_merge {
                members.insert(key, value);
                continue;
            }
            let merged = match value {
                Value::Array(maps) => maps,
                map => vec![map],
            };
            for map in merged.into_iter().rev() {
                let Value::Object(map) = map else { return Err("`<<` takes only maps".into()) };
                members.extend(map);
            }
        }
        Ok(members)
    }
}

fn scalar(text: String, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    let typed = tag.and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
    let is_type = |name: &str| name != "str" && name.chars().all(|c| c.is_ascii_lowercase());
    if let Some(name) = typed.filter(|name| !name.is_empty() && is_type(name)) {
        return format!("{VERBATIM}!!{name} {}", quoted(&text)).into();
    }
    let ScalarStyle::Plain { implicit, .. } = style else { return string(text).into() };
    if tag.is_some() {
        return string(if implicit { String::new() } else { text }).into();
    }
    if let Ok(number) = text.parse::<i64>()
        && number.to_string() == text
    {
        return number.into();
    }
    match text.as_str() {
        "" | "~" | "null" => Value::Null,
        "true" => true.into(),
        "false" => false.into(),
        other if may_have_a_type(other) => format!("{VERBATIM}{text}").into(),
        _ => string(text).into(),
    }
}

/// Copies an anchor's value, if the limits allow that.
fn copy(value: &Value, depth: usize, budget: &mut Budget) -> Result<Value, String> {
    let text = value.to_string();
    budget.copied_bytes += text.len();
    // Each value but the outermost follows one of these.
    budget
        .take(text.matches([',', '[', '{']).count())
        .map_err(|_| format!("its aliases expand to more than {MAX_VALUES} values"))?;
    if budget.copied_bytes > MAX_COPIED_BYTES {
        return Err(format!("its aliases expand to more than {} MiB", MAX_COPIED_BYTES >> 20));
    }
    if depth + height(value) > MAX_DEPTH { Err(too_deep()) } else { Ok(value.clone()) }
}

fn height(value: &Value) -> usize {
    let tallest = match value {
        Value::Array(items) => items.iter().map(|item| 1 + height(item)).max(),
        Value::Object(members) => members.values().map(|member| 1 + height(member)).max(),
        _ => None,
    };
    tallest.unwrap_or(0)
}

fn too_deep() -> String {
    format!("it is nested more than {MAX_DEPTH} levels deep")
}
