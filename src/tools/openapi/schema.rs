//! One JSON Schema of a description, with its references followed.

use serde_json::{Map, Value};

use super::dialect::UNFOLLOWED;
use super::fault::Fault;
use crate::decision::codec::EACH;
use crate::decision::policy::Name;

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
    pub fn new(document: &'d Value, node: &'d Value) -> Self {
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

    /// The members of its union, if it is one with more than `null` beside them.
    fn members(&self) -> Vec<&'d Value> {
        let unions = self.parts.iter().filter(|part| optional(part).is_none());
        let mut members = unions.filter_map(|it| it.get("anyOf").or(it.get("oneOf"))?.as_array());
        let members = members.next().into_iter().flatten();
        members.filter(|member| member["type"] != "null").take(MAX_PARTS).collect()
    }

    /// Each kind of value that it takes: one for each member of a union, or else itself.
    pub fn alternatives(&self) -> Vec<Self> {
        let mut alternatives = Vec::new();
        for member in self.members() {
            let mut alternative = Self::new(self.document, member);
            alternative.parts.extend(&self.parts);
            alternatives.push(alternative);
        }
        if alternatives.is_empty() {
            alternatives.push(self.clone());
        }
        alternatives
    }

    /// The field of that key, or with `*` an item, in the first alternative that has one.
    pub fn child(&self, key: &str) -> Option<Self> {
        let alternatives = self.alternatives();
        if key == EACH {
            return alternatives.iter().find_map(Self::items);
        }
        let listed = alternatives.iter().find_map(|it| it.property(key));
        listed.or_else(|| alternatives.iter().find_map(Self::values))
    }

    /// A reference to another file or host that some part of `value` would have to fit.
    pub fn unfollowed(&self, value: &Value) -> Option<&'d str> {
        if let Some(target) = self.alternatives().iter().find_map(|it| it.get(UNFOLLOWED)) {
            return target.as_str();
        }
        match value {
            Value::Array(items) => items.iter().find_map(|it| self.child(EACH)?.unfollowed(it)),
            Value::Object(members) => {
                members.iter().find_map(|(key, member)| self.child(key)?.unfollowed(member))
            }
            _ => None,
        }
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
            let takes_any_key = |it: &Self| {
                it.get("properties").is_none()
                    || it.get("additionalProperties") == Some(&true.into())
            };
            schema = match schema.child(key) {
                Some(field) => field,
                None if schema.alternatives().iter().any(takes_any_key) => return Ok(None),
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
                .alternatives()
                .into_iter()
                .flat_map(|alternative| alternative.properties())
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

    pub fn takes(&self, value: &Value) -> bool {
        self.faults(value).is_ok_and(|faults| faults.is_empty())
    }

    /// Why a value does not fit it. The error says why the schema cannot be used.
    pub fn faults(&self, value: &Value) -> Result<Vec<Fault>, String> {
        let whole = serde_json::json!({
            "allOf": self.parts.iter().map(|part| self.without_chosen_union(part)).collect::<Value>(),
            "components": self.document["components"],
        });
        let validator = jsonschema::draft202012::new(&whole)
            .map_err(|error| format!("its schema cannot be used: {error}"))?;
        let mut faults = Vec::new();
        for error in validator.iter_errors(value) {
            Fault::collect(&error, &mut faults);
        }
        Ok(faults)
    }

    /// What a part asks by itself. What it refers to, and the member of its union that has been
    /// chosen, are among the other parts.
    fn without_chosen_union(&self, part: &Map<String, Value>) -> Value {
        let is_a_part = |member: &Value| {
            member.as_object().is_some_and(|it| self.parts.iter().any(|&own| std::ptr::eq(own, it)))
        };
        let mut alone = part.clone();
        alone.remove("$ref");
        alone.remove("allOf");
        for keyword in ["anyOf", "oneOf"] {
            let members = part.get(keyword).and_then(Value::as_array);
            if members.is_some_and(|members| members.iter().any(is_a_part)) {
                alone.remove(keyword);
            }
        }
        alone.into()
    }
}
