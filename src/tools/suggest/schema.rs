//! What a protobuf schema tells of the posteriors, also where no request has any.

use std::collections::VecDeque;
use std::path::Path;

use prost_reflect::{DescriptorPool, FieldDescriptor, Kind, MessageDescriptor};
use serde_json::Value;

use super::keys::{ACTION_KEY_HINTS, is_parameter, neutral_number};
use crate::config::protobuf_schema;
use crate::decision::codec::Scalar;
use crate::decision::policy::fold;
use crate::tools::traffic::Error;

/// The messages in which the posteriors are looked for.
const MAX_MESSAGES: usize = 256;
/// An enum's value that ends in one of these is no action.
const PLACEHOLDERS: [&str; 4] = ["UNSPECIFIED", "UNKNOWN", "INVALID", "UNSET"];

pub struct Schema {
    pub pool: DescriptorPool,
    /// An absolute path, which holds wherever the config is put.
    pub file: String,
    /// Its text, if that is all of it.
    pub source: Option<String>,
}

impl Schema {
    pub fn load(path: &Path) -> Result<Self, Error> {
        let wrong = |why: String| Error::Usage(format!("--proto: {why}"));
        let path = std::path::absolute(path).map_err(|error| wrong(error.to_string()))?;
        let pool = protobuf_schema::of_file(&path).map_err(wrong)?;
        let own_files = pool.files().filter(|file| !file.name().starts_with("google/protobuf/"));
        let is_whole = own_files.count() == 1 && path.extension().is_some_and(|it| it == "proto");
        let source = if is_whole { std::fs::read_to_string(&path).ok() } else { None };
        Ok(Self { pool, file: path.display().to_string(), source })
    }
}

/// The field at a dotted path, in any spelling.
pub fn field_at(kind: &MessageDescriptor, path: &str) -> Option<FieldDescriptor> {
    let (key, rest) = path.split_once('.').unwrap_or((path, ""));
    let field = kind.fields().find(|field| fold(field.name()) == fold(key))?;
    if rest.is_empty() { Some(field) } else { field_at(field.kind().as_message()?, rest) }
}

/// A field that can hold posteriors.
pub struct Declared {
    /// In the schema's spelling.
    pub path: String,
    /// The field that names an entry's action, if the entries are a list.
    pub action_key: Option<String>,
    /// Empty unless an enum names them.
    pub actions: Vec<String>,
    pub prior: Value,
    looks_like_them: bool,
}

impl Declared {
    /// The field at the folded path `wanted`, or else the nearest that looks like posteriors.
    pub fn find(request: &MessageDescriptor, wanted: Option<&str>) -> Option<Self> {
        let mut waiting = VecDeque::from([(String::new(), request.clone())]);
        let mut found = Vec::new();
        for _ in 0..MAX_MESSAGES {
            let Some((parent, kind)) = waiting.pop_front() else { break };
            for field in kind.fields() {
                let path = format!("{parent}{}", field.name());
                match field.kind() {
                    Kind::Message(inner) if inner.package_name() == "google.protobuf" => {}
                    Kind::Message(entry) if field.is_list() || field.is_map() => {
                        found.extend(Self::of(path, &entry));
                    }
                    Kind::Message(inner) => waiting.push_back((path + ".", inner)),
                    _ => {}
                }
            }
        }
        let is_named = |it: &Self| fold(&it.path).contains("posterior");
        let position = match wanted {
            Some(wanted) => found.iter().position(|it| fold(&it.path) == wanted),
            None => {
                found.iter().position(is_named).or(found.iter().position(|it| it.looks_like_them))
            }
        };
        Some(found.swap_remove(position?))
    }

    fn of(path: String, entry: &MessageDescriptor) -> Option<Self> {
        let (key, value) = if entry.is_map_entry() {
            (entry.map_entry_key_field(), entry.map_entry_value_field().kind())
        } else {
            (action_key(entry)?, Kind::Message(entry.clone()))
        };
        let is_number = |kind: &Kind| {
            !matches!(
                kind,
                Kind::String | Kind::Bytes | Kind::Bool | Kind::Enum(_) | Kind::Message(_)
            )
        };
        let fields = value.as_message().into_iter().flat_map(MessageDescriptor::fields);
        let numbers: Vec<_> = fields
            .filter(|it| *it != key && !it.is_list() && is_number(&it.kind()))
            .filter(|it| it.containing_oneof().is_none_or(|oneof| oneof.fields().len() == 1))
            .map(|it| it.name().to_owned())
            .collect();
        let prior = match value.as_message() {
            Some(_) => numbers.iter().map(|name| (name.clone(), neutral_number(name))).collect(),
            None if is_number(&value) => 1.into(),
            None => return None,
        };
        let values = key
            .kind()
            .as_enum()
            .map(|it| it.values().map(|it| it.name().to_owned()).collect::<Vec<_>>());
        let mut actions = values.unwrap_or_default();
        actions.retain(|name| !PLACEHOLDERS.iter().any(|word| name.ends_with(word)));
        Some(Self {
            path,
            action_key: if entry.is_map_entry() { None } else { Some(key.name().to_owned()) },
            actions,
            prior,
            looks_like_them: numbers.iter().any(|name| is_parameter(&fold(name))),
        })
    }
}

/// The field that is named most like an action; an enum before others.
fn action_key(entry: &MessageDescriptor) -> Option<FieldDescriptor> {
    let names = entry.fields().filter(|field| {
        let is_name = Scalar::of(&field.kind()).is_some();
        is_name && !field.is_list() && !is_parameter(&fold(field.name()))
    });
    names.min_by_key(|field| {
        let hint = ACTION_KEY_HINTS.iter().position(|word| field.name().contains(word));
        (hint.is_none(), field.kind().as_enum().is_none(), hint)
    })
}
