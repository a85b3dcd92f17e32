//! Rewrites a description's schemas as JSON Schema 2020-12.
//!
//! Generators mix the keywords of OpenAPI 3.0 and 3.1 whichever version they declare, so each
//! keyword is told by the type of its value.

use serde_json::{Map, Value, json};

/// Takes the place of a `$ref` to another file or host.
pub const UNFOLLOWED: &str = "x-unfollowed-ref";

pub fn modernise(node: &mut Value) {
    match node {
        Value::Array(items) => items.iter_mut().for_each(modernise),
        Value::Object(keywords) => {
            keywords.values_mut().for_each(modernise);
            set_aside_foreign_reference(keywords);
            rewrite_bound(keywords, "exclusiveMinimum", "minimum");
            rewrite_bound(keywords, "exclusiveMaximum", "maximum");
            rewrite_tuple(keywords);
            rewrite_nullable(keywords);
        }
        _ => {}
    }
}

fn set_aside_foreign_reference(keywords: &mut Map<String, Value>) {
    let target = keywords.get("$ref").and_then(Value::as_str);
    if target.is_some_and(|target| !target.starts_with('#'))
        && let Some(target) = keywords.remove("$ref")
    {
        keywords.insert(UNFOLLOWED.into(), target);
    }
}

fn rewrite_bound(keywords: &mut Map<String, Value>, exclusive: &str, inclusive: &str) {
    let Some(&Value::Bool(is_exclusive)) = keywords.get(exclusive) else { return };
    keywords.remove(exclusive);
    if is_exclusive && let Some(bound) = keywords.remove(inclusive) {
        keywords.insert(exclusive.into(), bound);
    }
}

fn rewrite_tuple(keywords: &mut Map<String, Value>) {
    let is_array = keywords.get("type").is_some_and(|kind| kind == "array");
    if is_array
        && keywords.get("items").is_some_and(Value::is_array)
        && let Some(items) = keywords.remove("items")
    {
        keywords.insert("prefixItems".into(), items);
    }
}

fn rewrite_nullable(keywords: &mut Map<String, Value>) {
    if keywords.get("nullable") == Some(&Value::Bool(true)) {
        keywords.remove("nullable");
        let schema = std::mem::take(keywords);
        keywords.insert("anyOf".into(), json!([schema, {"type": "null"}]));
    }
}
