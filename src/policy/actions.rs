//! The actions that a service knows, and the priors that stand in for them.

use std::fmt;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The most required actions that a config may have.
pub const MAX_ACTIONS: usize = 256;

/// A string or an integer. Names compare as text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(transform = string_or_integer)]
pub enum Name {
    Text(String),
    Integer(i64),
}

fn string_or_integer(schema: &mut schemars::Schema) {
    *schema = schemars::json_schema!({"type": ["string", "integer"]});
}

impl Name {
    /// Whether an action of this name can be listed in the `sordino-missing` header.
    pub fn is_fit_for_action(name: &str) -> bool {
        !name.is_empty()
            && name.trim() == name
            && !name.contains(|c: char| c == ',' || c.is_control())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Integer(number) => number.fmt(f),
        }
    }
}

/// How entries are laid out inside the posteriors member.
#[derive(Debug)]
pub enum Shape {
    /// `{"pod_1": {...}}`
    Map,
    /// `[{"action": "pod_1", ...}]`
    List { action_key: String, default_action: Option<String> },
}

/// Some of the required actions, by their position in the config.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ActionSet([u64; MAX_ACTIONS / 64]);

impl ActionSet {
    pub(super) fn insert(&mut self, index: usize) {
        self.0[index / 64] |= 1 << (index % 64);
    }

    pub(super) fn contains(&self, index: usize) -> bool {
        self.0[index / 64] & (1 << (index % 64)) != 0
    }
}

/// What the config says of an action's name.
#[derive(Debug, Clone, Copy)]
pub(super) enum Known {
    Required(usize),
    Optional,
}

#[derive(Debug)]
pub struct Actions {
    pub(super) shape: Shape,
    required: Vec<String>,
    all: String,
    known: hashbrown::HashMap<String, Known>,
}

impl Actions {
    /// `required` has at most [`MAX_ACTIONS`] names, none with a comma or a control character.
    pub fn new(shape: Shape, required: &[Name], optional: &[Name]) -> Self {
        let required: Vec<String> = required.iter().map(Name::to_string).collect();
        let known = (required.iter().cloned().zip((0..).map(Known::Required)))
            .chain(optional.iter().map(|name| (name.to_string(), Known::Optional)))
            .collect();
        Self { shape, all: required.join(","), required, known }
    }

    pub(super) fn find(&self, name: &str) -> Option<Known> {
        self.known.get(name).copied()
    }

    /// Every required action, joined by commas.
    pub(super) fn all(&self) -> &str {
        &self.all
    }

    /// The required actions that are not in `given`, joined by commas.
    pub(super) fn missing(&self, given: &ActionSet) -> String {
        let mut missing = String::new();
        for (_, name) in self.required.iter().enumerate().filter(|(at, _)| !given.contains(*at)) {
            if !missing.is_empty() {
                missing.push(',');
            }
            missing.push_str(name);
        }
        missing
    }
}

/// What `fill` writes, already serialised.
#[derive(Debug)]
pub struct Priors {
    /// One entry for each required action, in config order.
    pub(super) entries: Vec<String>,
    /// The value of a posteriors member that has every entry.
    pub(super) whole: Bytes,
}

impl Priors {
    /// `priors` has every required action, in config order. For a list, each prior is an object.
    pub fn new<'a>(shape: &Shape, priors: impl Iterator<Item = (&'a Name, &'a Value)>) -> Self {
        let entry = |(action, prior): (&Name, &Value)| match shape {
            Shape::Map => format!("{}:{prior}", Value::from(action.to_string())),
            Shape::List { action_key, .. } => {
                let mut entry = Map::from_iter([(action_key.clone(), serde_json::json!(action))]);
                entry.extend(prior.as_object().cloned().unwrap_or_default());
                Value::Object(entry).to_string()
            }
        };
        let entries: Vec<String> = priors.map(entry).collect();
        let whole = match shape {
            Shape::Map => format!("{{{}}}", entries.join(",")),
            Shape::List { .. } => format!("[{}]", entries.join(",")),
        };
        Self { entries, whole: whole.into() }
    }
}
