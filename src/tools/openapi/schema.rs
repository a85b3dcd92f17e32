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

/// A dotted path leads through an object that lists its keys, and the next key is not among them.
pub struct NoSuchField;

/// The members of a part's `anyOf` or `oneOf`, other than `null`.
fn union_of(part: &Map<String, Value>) -> Option<Vec<&Value>> {
    let members = part.get("anyOf").or(part.get("oneOf"))?.as_array()?;
    Some(members.iter().filter(|member| member["type"] != "null").collect())
}

impl<'d> Schema<'d> {
    pub fn new(document: &'d Value, node: &'d Value) -> Self {
        let mut parts = Vec::new();
        let mut pending = vec![node];
        while parts.len() < MAX_PARTS
            && let Some(node) = pending.pop()
        {
            let Some(part) = node.as_object() else { continue };
            if let Some(reference) = node["$ref"].as_str()
                && let Some(pointer) = reference.strip_prefix('#')
            {
                pending.extend(document.pointer(pointer));
            }
            if let Value::Array(extended) = &node["allOf"] {
                pending.extend(extended);
            }
            // An optional field is written as a union of its type and `null`.
            if let Some([only]) = union_of(part).as_deref() {
                pending.push(only);
            }
            parts.push(part);
        }
        Self { document, parts }
    }

    pub fn get(&self, keyword: &str) -> Option<&'d Value> {
        self.parts.iter().find_map(|part| part.get(keyword))
    }

    /// The members of its union. It has none if it is no union, or only that of an optional field.
    fn members(&self) -> Vec<&'d Value> {
        for part in &self.parts {
            if let Some(mut members) = union_of(part)
                && members.len() != 1
            {
                members.truncate(MAX_PARTS);
                return members;
            }
        }
        Vec::new()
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
        match self.get("type") {
            Some(Value::Array(types)) => types.contains(&kind.into()),
            Some(only) => only == kind,
            None => false,
        }
    }

    pub fn is_number(&self) -> bool {
        self.is("number") || self.is("integer")
    }

    /// The schema of an array's items.
    pub fn items(&self) -> Option<Self> {
        self.below("items")
    }

    /// The schema of a map's values.
    pub fn values(&self) -> Option<Self> {
        self.below("additionalProperties")
    }

    pub fn properties(&self) -> Vec<(&'d str, Self)> {
        let mut properties = Vec::new();
        for part in &self.parts {
            let Some(Value::Object(listed)) = part.get("properties") else { continue };
            for (key, node) in listed {
                properties.push((key.as_str(), Self::new(self.document, node)));
            }
        }
        properties
    }

    pub fn requires(&self, key: &str) -> bool {
        self.parts.iter().any(|part| match part.get("required") {
            Some(Value::Array(required)) => required.contains(&key.into()),
            _ => false,
        })
    }

    pub fn property(&self, key: &str) -> Option<Self> {
        let node = self.parts.iter().find_map(|part| part.get("properties")?.get(key));
        node.map(|node| Self::new(self.document, node))
    }

    /// The field at a dotted path. Gives nothing if the schema allows it but does not describe it.
    pub fn at(&self, path: &str) -> Result<Option<Self>, NoSuchField> {
        let mut schema = self.clone();
        for key in path.split('.').filter(|key| !key.is_empty()) {
            let takes_any_key = |it: &Self| {
                it.get("properties").is_none()
                    || it.get("additionalProperties") == Some(&true.into())
            };
            schema = match schema.child(key) {
                Some(field) => field,
                None if schema.alternatives().iter().any(takes_any_key) => return Ok(None),
                None => return Err(NoSuchField),
            };
        }
        Ok(Some(schema))
    }

    /// The field at a dotted path, if the schema describes it.
    pub fn described_at(&self, path: &str) -> Option<Self> {
        self.at(path).unwrap_or(None)
    }

    /// Each field with its dotted path, the nearest first.
    pub fn fields(&self) -> Vec<(String, Self)> {
        let mut fields = vec![(String::new(), self.clone())];
        let mut next = 0;
        while next < fields.len() && fields.len() < MAX_FIELDS {
            let (path, parent) = fields[next].clone();
            next += 1;
            let prefix = if path.is_empty() { path } else { path + "." };
            if prefix.matches('.').count() >= MAX_DEPTH {
                continue;
            }
            for alternative in parent.alternatives() {
                for (key, field) in alternative.properties() {
                    fields.push((format!("{prefix}{key}"), field));
                }
            }
        }
        fields.split_off(1)
    }

    /// The names that it takes, if it takes only some.
    pub fn choices(&self) -> Vec<Name> {
        let mut values = Vec::new();
        if let Some(Value::Array(listed)) = self.get("enum") {
            values.extend(listed);
        }
        values.extend(self.get("const"));
        values.into_iter().filter_map(|value| serde_json::from_value(value.clone()).ok()).collect()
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
