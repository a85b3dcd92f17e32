//! A small request that is made up from a schema, so that an edit can be tried on a whole body.

use serde_json::{Value, json};

use super::Schema;
use crate::decision::codec::EACH;

/// Required fields may go in a circle.
const MAX_DEPTH: usize = 12;
const MAX_VALUES: usize = 4096;

#[derive(Clone)]
pub struct SampleRequest(pub Value);

impl SampleRequest {
    /// It has only what the schema requires. Its values have the right types, but may break other
    /// rules, such as a pattern.
    pub fn of(schema: &Schema<'_>) -> Self {
        let mut values_left = MAX_VALUES;
        Self(made_up(schema, 0, &mut values_left))
    }

    /// Adds the field at a dotted path and what leads to it, as a caller would have sent them.
    pub fn include(&mut self, schema: &Schema<'_>, path: &str) {
        let (mut value, mut schema) = (&mut self.0, Some(schema.clone()));
        for key in path.split('.') {
            schema = schema.and_then(|parent| parent.child(key));
            value = child_of(value, key);
            if value.is_null()
                && let Some(schema) = &schema
            {
                *value = Self::of(schema).0;
            }
        }
    }

    /// Creates its parents empty, as sordino does.
    pub fn set(&mut self, path: &str, new: Value) {
        *path.split('.').fold(&mut self.0, child_of) = new;
    }

    pub fn remove(&mut self, path: &str) {
        let mut keys = path.split('.');
        let last = keys.next_back().unwrap_or_default();
        if let Value::Object(parent) = keys.fold(&mut self.0, child_of) {
            parent.shift_remove(last);
        }
    }
}

/// It is null if it was not there. Of an array, the first item stands for all.
fn child_of<'v>(parent: &'v mut Value, key: &str) -> &'v mut Value {
    if key == EACH {
        if parent.get(0).is_none() {
            *parent = json!([null]);
        }
        return &mut parent[0];
    }
    if !parent.is_object() {
        *parent = json!({});
    }
    &mut parent[key]
}

fn made_up(schema: &Schema<'_>, depth: usize, values_left: &mut usize) -> Value {
    if depth > MAX_DEPTH || *values_left == 0 {
        return Value::Null;
    }
    *values_left -= 1;
    let schema = schema.alternatives().swap_remove(0);
    let listed = schema.get("enum").and_then(|values| values.get(0));
    if let Some(value) = schema.get("const").or(listed) {
        return value.clone();
    }
    if schema.is("string") {
        return json!("a");
    }
    if schema.is_number() {
        return schema.get("minimum").cloned().unwrap_or(json!(1));
    }
    if schema.is("boolean") {
        return json!(false);
    }
    if schema.is("array") {
        return json!([]);
    }
    let mut object = json!({});
    for (key, field) in schema.properties() {
        if schema.requires(key) {
            object[key] = made_up(&field, depth + 1, values_left);
        }
    }
    object
}
