//! What each field of the bodies holds, counted in bounded space.

use indexmap::IndexMap;
use jiter::JsonValue;
use serde_json::Value;

use super::checks::EntryValues;
use super::keys::{
    MAX_ENTRY_KEYS, MAX_TEXT_BYTES, is_given, is_state, last_key, member, members, neutral_number,
};
use crate::decision::codec::INPUTS;
use crate::decision::codec::json::BOM;
use crate::decision::policy::fold;
use crate::numbers::grouped;
use crate::tools::traffic::Skip;

const MAX_DEPTH: usize = 8;
const MAX_FIELDS: usize = 256;
/// An object with more members is data, not structure, and only its telling keys are followed.
const MAX_MEMBERS: usize = 64;
pub const MAX_VALUES: usize = 512;
/// The entries of a field from which the form of a prior is taken.
const PRIOR_SAMPLES: u64 = 500;

/// A key with one of these is surveyed even after junk has used up the room.
const TELLING: [&str; 5] = ["variant", "policy", "posterior", "segment", "request"];

/// How often each text was seen, in the order of first sight.
#[derive(Debug, Default)]
pub struct Counts {
    pub seen: IndexMap<String, u64>,
    pub total: u64,
}

impl Counts {
    fn add(&mut self, text: &str) {
        self.total += 1;
        if let Some(count) = self.seen.get_mut(text) {
            *count += 1;
        } else if self.seen.len() < MAX_VALUES && text.len() <= MAX_TEXT_BYTES {
            self.seen.insert(text.to_owned(), 1);
        }
    }

    /// The commonest text comes first.
    pub fn ranked(&self) -> Vec<(&str, u64)> {
        let mut ranked: Vec<_> =
            self.seen.iter().map(|(text, &count)| (text.as_str(), count)).collect();
        ranked.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        ranked
    }
}

/// Counts the values that could be names, which are strings and integers.
#[derive(Debug, Default)]
pub struct Names {
    pub counts: Counts,
    integers: u64,
}

impl Names {
    fn add(&mut self, value: &JsonValue<'_>) {
        if let Some(name) = name(value) {
            self.counts.add(&name);
            self.integers += u64::from(matches!(value, JsonValue::Int(_)));
        }
    }

    pub fn are_integers(&self) -> bool {
        self.integers * 2 > self.counts.total
    }
}

pub fn name<'v>(value: &'v JsonValue<'_>) -> Option<std::borrow::Cow<'v, str>> {
    match value {
        JsonValue::Str(text) => Some(text.as_ref().into()),
        JsonValue::Int(number) => Some(number.to_string().into()),
        _ => None,
    }
}

/// A field as a map or a list of entries.
#[derive(Debug, Default)]
pub struct Entries {
    /// Bodies in which it has any.
    pub bodies: u64,
    pub entries: u64,
    /// Entries that hold a number and are not one themselves.
    pub numeric: u64,
    /// Entries as JSON, with neutral values in place of the callers'.
    pub forms: Counts,
    pub values: EntryValues,
}

impl Entries {
    fn add<'v, 'j: 'v>(&mut self, entries: impl Iterator<Item = &'v JsonValue<'j>>) {
        self.bodies += 1;
        let is_number =
            |value: &JsonValue<'_>| matches!(value, JsonValue::Int(_) | JsonValue::Float(_));
        for entry in entries {
            self.entries += 1;
            self.values.add(entry);
            self.numeric += u64::from(match entry {
                JsonValue::Object(members) => members.iter().any(|(_, value)| is_number(value)),
                JsonValue::Array(items) => items.iter().any(is_number),
                _ => false,
            });
            if self.forms.total < PRIOR_SAMPLES {
                self.forms.add(&neutral("", entry).to_string());
            }
        }
    }
}

fn neutral(key: &str, value: &JsonValue<'_>) -> Value {
    let number = || neutral_number(key);
    match value {
        JsonValue::Null => Value::Null,
        JsonValue::Bool(_) => false.into(),
        JsonValue::Str(text) if text.parse::<f64>().is_ok() => number().to_string().into(),
        JsonValue::Str(_) => "".into(),
        JsonValue::Array(items) => items.iter().map(|item| neutral(key, item)).collect(),
        JsonValue::Object(members) => {
            members.iter().map(|(k, v)| (k.to_string(), neutral(k, v))).collect()
        }
        _ => number().into(),
    }
}

#[derive(Debug, Default)]
pub struct Field {
    /// Its paths as they were written.
    pub spellings: Counts,
    pub names: Names,
    pub map: Entries,
    pub map_keys: Counts,
    pub list: Entries,
    /// What each key of a list's entries holds.
    pub list_keys: IndexMap<String, Names>,
    /// How many of a list's entries have a value under each key.
    pub list_given: Counts,
    /// The lengths of the arrays of numbers that it has held.
    pub columns: Counts,
    /// How often it has been an array of strings or integers.
    pub name_lists: u64,
}

impl Field {
    fn add(&mut self, spelling: &str, value: &JsonValue<'_>, has_schema: bool) {
        self.spellings.add(spelling);
        self.names.add(value);
        match value {
            JsonValue::Object(members) if !members.is_empty() => {
                self.map.add(members.iter().map(|(_, entry)| entry));
                for (key, _) in members.iter() {
                    self.map_keys.add(key);
                }
            }
            JsonValue::Array(items) if matches!(items.first(), Some(JsonValue::Object(_))) => {
                self.list.add(items.iter());
                for (key, value) in items.iter().flat_map(members) {
                    if is_given(value, has_schema) {
                        self.list_given.add(key);
                    }
                    let has_room =
                        self.list_keys.len() < MAX_ENTRY_KEYS && key.len() <= MAX_TEXT_BYTES;
                    match self.list_keys.get_mut(key.as_ref()) {
                        Some(names) => names.add(value),
                        None if has_room => {
                            self.list_keys.entry(key.to_string()).or_default().add(value)
                        }
                        None => {}
                    }
                }
            }
            JsonValue::Array(items) if !items.is_empty() => {
                self.name_lists += u64::from(items.iter().all(|item| name(item).is_some()));
                if items.iter().all(|item| {
                    matches!(only_element(item), JsonValue::Int(_) | JsonValue::Float(_))
                }) {
                    self.columns.add(&items.len().to_string());
                }
            }
            _ => {}
        }
    }

    /// The spelling that most requests have.
    pub fn spelling(&self) -> &str {
        match self.spellings.ranked().first() {
            Some((spelling, _)) => spelling,
            None => "",
        }
    }

    /// The spellings that are not typing errors, because they are at least 5% as common as the first.
    pub fn usual_spellings(&self) -> Vec<(&str, u64)> {
        let mut ranked = self.spellings.ranked();
        let Some(&(_, most)) = ranked.first() else { return ranked };
        ranked.retain(|&(_, count)| count * 20 >= most);
        ranked.truncate(4);
        ranked
    }
}

pub fn parse(body: &[u8]) -> Result<JsonValue<'_>, Skip> {
    let body = body.strip_prefix(BOM).unwrap_or(body);
    match JsonValue::parse(body, true) {
        Ok(body @ (JsonValue::Object(_) | JsonValue::Array(_))) => Ok(body),
        Ok(_) => Err(Skip::BadRecord("not a JSON object".into())),
        Err(_) if str::from_utf8(body).is_err() => {
            Err(Skip::BadRecord("the body is not UTF-8".into()))
        }
        Err(error) => Err(Skip::BadRecord(format!("not valid JSON: {}", error.error_type))),
    }
}

/// Visits each member whose path a config could name, with that path and whether its object is large.
pub fn walk<'v, 'j>(
    object: &'v JsonValue<'j>,
    path: &mut String,
    visit: &mut impl FnMut(&str, &'v JsonValue<'j>, bool),
) {
    let (parent, members) = (path.len(), members(object));
    for (key, value) in members {
        if key.is_empty() || key.contains(['.', ':']) || parent + key.len() > MAX_TEXT_BYTES {
            continue;
        }
        path.push_str(key);
        visit(path, value, members.len() > MAX_MEMBERS);
        if matches!(value, JsonValue::Object(_)) && path.matches('.').count() < MAX_DEPTH {
            path.push('.');
            walk(value, path, visit);
        }
        path.truncate(parent);
    }
}

/// One decision request, with all that a config could name a field in.
pub struct Decision<'d> {
    pub item: &'d JsonValue<'d>,
    /// The body that it is an item of.
    pub batch: Option<&'d JsonValue<'d>>,
    pub outside: &'d [(String, JsonValue<'d>)],
}

/// A tensor's data may be nested as its shape is.
fn only_element<'v, 'j>(value: &'v JsonValue<'j>) -> &'v JsonValue<'j> {
    match value {
        JsonValue::Array(items) if items.len() == 1 => only_element(&items[0]),
        _ => value,
    }
}

impl<'d> Decision<'d> {
    /// Its inputs by their names, if it is a request of the Open Inference Protocol.
    fn tensors(&self) -> impl Iterator<Item = (&'d str, &'d JsonValue<'d>)> + use<'d> {
        let inputs = match member(self.item, INPUTS) {
            Some(JsonValue::Array(inputs)) => &inputs[..],
            _ => &[],
        };
        inputs.iter().filter_map(|tensor| {
            match (member(tensor, "name")?, member(tensor, "datatype")?) {
                (JsonValue::Str(name), _) if name.len() <= MAX_TEXT_BYTES => {
                    Some((&**name, tensor))
                }
                _ => None,
            }
        })
    }

    /// As [`walk`], with the paths written as in a config.
    pub fn walk(&self, visit: &mut impl FnMut(&str, &'d JsonValue<'d>, bool)) {
        walk(self.item, &mut String::new(), visit);
        for (name, tensor) in self.tensors() {
            if let Some(data) = member(tensor, "data") {
                visit(&format!("tensor:{name}"), only_element(data), false);
            }
        }
        if let Some(batch) = self.batch {
            // A config can read only a name from the batch's root. Leaving out the rest also keeps
            // the whole batch from being surveyed again for each of its items.
            walk(batch, &mut "$.".into(), &mut |path, value, is_large| {
                if name(value).is_some() {
                    visit(path, value, is_large);
                }
            });
        }
        for (path, value) in self.outside {
            if path.len() <= MAX_TEXT_BYTES {
                visit(path, value, false);
            }
        }
    }
}

#[derive(Debug)]
pub struct Survey {
    pub bodies: u64,
    /// Each field, by its path without case and separators.
    pub fields: IndexMap<String, Field>,
    /// For the tensors that sound like state: the datatype and the shape, as a config has them.
    pub tensors: Counts,
    pub has_schema: bool,
}

impl Survey {
    /// The fields in `wanted` have room, whatever else the bodies hold.
    pub fn new(wanted: [&Option<String>; 2], has_schema: bool) -> Self {
        let fields = wanted.into_iter().flatten().map(|path| (fold(path), Field::default()));
        Self { bodies: 0, fields: fields.collect(), tensors: Counts::default(), has_schema }
    }

    /// Words such as "30 of 1,200", for a count of the surveyed requests.
    pub fn of_all(&self, count: u64) -> String {
        format!("{} of {}", grouped(count), grouped(self.bodies))
    }

    pub fn add(&mut self, decision: &Decision<'_>) {
        decision.walk(&mut |path, value, in_large_object| {
            let folded = fold(path);
            if let Some(field) = self.fields.get_mut(&folded) {
                return field.add(path, value, self.has_schema);
            }
            let room = if TELLING.iter().any(|word| last_key(&folded).contains(word)) {
                MAX_FIELDS * 2
            } else if in_large_object {
                0
            } else {
                MAX_FIELDS
            };
            if self.fields.len() < room {
                self.fields.entry(folded).or_default().add(path, value, self.has_schema);
            }
        });
        for (_, tensor) in decision.tensors().filter(|(name, _)| is_state(&fold(name))) {
            let (Some(JsonValue::Str(datatype)), Some(JsonValue::Array(sizes))) =
                (member(tensor, "datatype"), member(tensor, "shape"))
            else {
                continue;
            };
            let sizes: Vec<_> = sizes
                .iter()
                .map(|it| if matches!(it, JsonValue::Int(1)) { 1 } else { -1 })
                .collect();
            if sizes.iter().filter(|&&size| size < 0).count() == 1
                && datatype.chars().all(char::is_alphanumeric)
            {
                self.tensors.add(&format!("{{datatype: {datatype}, shape: {sizes:?}}}"));
            }
        }
        self.bodies += 1;
    }
}

/// Whether one folded path is the other, or lies inside it.
pub fn overlap(a: &str, b: &str) -> bool {
    a.split('.').zip(b.split('.')).all(|(a, b)| a == b)
}
