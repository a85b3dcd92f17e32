//! One JSON Schema of a description, with its references followed.

use serde_json::{Map, Value};

use crate::policy::Name;

/// References may go in a circle, and so may fields.
const MAX_PARTS: usize = 32;
const MAX_FIELDS: usize = 1024;
const MAX_DEPTH: usize = 6;

#[derive(Clone)]
pub struct Schema<'d> {
    document: &'d Value,
    /// A value has to fit them all: the schema itself, and what it refers to or extends.
    parts: Vec<&'d Map<String, Value>>,
}

/// The one alternative beside `null`, which is how an optional field is written.
fn optional(part: &Map<String, Value>) -> Option<&Value> {
    let alternatives = part.get("anyOf").or(part.get("oneOf"))?.as_array()?;
    let mut others = alternatives.iter().filter(|it| it["type"] != "null");
    others.next().filter(|_| others.next().is_none())
}

impl<'d> Schema<'d> {
    pub(super) fn new(document: &'d Value, node: &'d Value) -> Self {
        let (mut waiting, mut parts) = (vec![node], Vec::new());
        while let Some(node) = waiting.pop().filter(|_| parts.len() < MAX_PARTS) {
            let Some(part) = node.as_object() else { continue };
            let pointer = node["$ref"].as_str().and_then(|it| it.strip_prefix('#'));
            waiting.extend(pointer.and_then(|pointer| document.pointer(pointer)));
            waiting.extend(node["allOf"].as_array().into_iter().flatten().chain(optional(part)));
            parts.push(part);
        }
        Self { document, parts }
    }

    pub fn get(&self, keyword: &str) -> Option<&'d Value> {
        self.parts.iter().find_map(|part| part.get(keyword))
    }

    fn below(&self, keyword: &str) -> Option<Self> {
        Some(Self::new(self.document, self.get(keyword).filter(|it| it.is_object())?))
    }

    pub fn is(&self, kind: &str) -> bool {
        self.get("type").is_some_and(|it| {
            it == kind || it.as_array().is_some_and(|all| all.contains(&kind.into()))
        })
    }

    pub fn is_number(&self) -> bool {
        self.is("number") || self.is("integer")
    }

    /// Of an array.
    pub fn items(&self) -> Option<Self> {
        self.below("items")
    }

    /// Of a map.
    pub fn values(&self) -> Option<Self> {
        self.below("additionalProperties")
    }

    pub fn properties(&self) -> Vec<(&'d str, Self)> {
        let all =
            self.parts.iter().filter_map(|part| part.get("properties")?.as_object()).flatten();
        all.map(|(key, node)| (key.as_str(), Self::new(self.document, node))).collect()
    }

    pub fn requires(&self, key: &str) -> bool {
        self.parts
            .iter()
            .filter_map(|part| part.get("required")?.as_array())
            .flatten()
            .any(|it| it == key)
    }

    pub fn property(&self, key: &str) -> Option<Self> {
        let node = self.parts.iter().find_map(|part| part.get("properties")?.get(key));
        node.map(|node| Self::new(self.document, node))
    }

    /// The field at a dotted path. It is an error if an object on the way lists its keys without
    /// that one. Gives nothing where anything may be there.
    pub fn at(&self, path: &str) -> Result<Option<Self>, ()> {
        let mut schema = self.clone();
        for key in path.split('.').filter(|key| !key.is_empty()) {
            let field = if key == "*" { schema.items() } else { schema.property(key) };
            schema = match field.or_else(|| schema.values()) {
                Some(field) => field,
                None if schema.get("properties").is_none() => return Ok(None),
                None if schema.get("additionalProperties") == Some(&true.into()) => {
                    return Ok(None);
                }
                None => return Err(()),
            };
        }
        Ok(Some(schema))
    }

    /// Each field with its dotted path, the nearest first.
    pub fn fields(&self) -> Vec<(String, Self)> {
        let mut fields = vec![(String::new(), self.clone())];
        let mut next = 0;
        while let Some((path, parent)) =
            fields.get(next).filter(|_| fields.len() < MAX_FIELDS).cloned()
        {
            let parent_path = if path.is_empty() { path } else { path + "." };
            let children = parent
                .properties()
                .into_iter()
                .filter(|_| parent_path.matches('.').count() < MAX_DEPTH);
            fields.extend(children.map(|(key, field)| (format!("{parent_path}{key}"), field)));
            next += 1;
        }
        fields.split_off(1)
    }

    /// The names that it takes, if it takes only some.
    pub fn choices(&self) -> Vec<Name> {
        let listed = self.get("enum").and_then(Value::as_array).into_iter().flatten();
        let names =
            listed.chain(self.get("const")).map(|name| serde_json::from_value(name.clone()));
        names.flatten().collect()
    }

    /// The actions that posteriors of this schema may have, if it takes only some.
    pub fn actions(&self, action_key: &str) -> Vec<Name> {
        match (self.items(), self.below("propertyNames")) {
            (Some(entry), _) => entry.property(action_key).unwrap_or(entry).choices(),
            (None, Some(names)) => names.choices(),
            (None, None) => {
                self.properties().into_iter().map(|(key, _)| Name::Text(key.into())).collect()
            }
        }
    }

    /// Why a value does not fit it.
    pub fn refusal(&self, value: &Value) -> Option<String> {
        let is_old = self.document["openapi"].as_str().is_some_and(|it| it.starts_with("3.0"));
        let draft = if is_old { jsonschema::Draft::Draft4 } else { jsonschema::Draft::Draft202012 };
        // Each part is checked alone, which gives a plainer message than their sum would.
        self.parts.iter().find_map(|&part| {
            let mut alone = part.clone();
            let is_unwrapped =
                |key: &str| optional(part).is_some() && matches!(key, "anyOf" | "oneOf");
            alone.retain(|key, _| !matches!(key.as_str(), "$ref" | "allOf") && !is_unwrapped(key));
            alone.insert("components".into(), self.document["components"].clone());
            let validator = match jsonschema::options().with_draft(draft).build(&alone.into()) {
                Ok(validator) => validator,
                Err(error) => return Some(format!("its schema cannot be used: {error}")),
            };
            let error = validator.validate(value).err()?;
            Some(match error.instance_path().as_str() {
                "" => error.to_string(),
                place => format!("at {place}, {error}"),
            })
        })
    }
}
