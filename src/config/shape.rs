//! Checks a document against the file's own schema, in words that say what would be valid.
//!
//! serde stops at its first error. This walk finds them all, and removes or mends each wrong
//! value so that the checks of meaning can run on the rest. It knows only the keywords that the
//! config's schema uses, and a test keeps the two in step.

use serde_json::{Map, Value};

use super::problem::{MAX_PROBLEMS, Problems, closest, unknown_key};
use super::units;

pub fn check(document: &mut Value, problems: &mut Problems) {
    walk(document, &super::schema(), &[], problems);
}

/// Returns whether the value can stay.
fn walk(value: &mut Value, schema: &Value, path: &[&str], problems: &mut Problems) -> bool {
    if let Err(message) = check_alone(value, schema) {
        problems.add_another(path, message);
        return false;
    }
    match value {
        Value::Object(members) if schema["type"] == "object" => {
            walk_members(members, schema, path, problems);
        }
        Value::Array(items) => {
            let mut positions = 0..;
            items.retain_mut(|item| {
                let position = positions.next().unwrap_or(0).to_string();
                walk(item, &schema["items"], &[path, &[&position]].concat(), problems)
            });
        }
        _ => {}
    }
    true
}

fn walk_members(
    members: &mut Map<String, Value>,
    schema: &Value,
    path: &[&str],
    problems: &mut Problems,
) {
    let Some(known) = schema["properties"].as_object() else {
        let each = &schema["additionalProperties"];
        for key in members.keys().filter(|key| key.contains('\u{a0}')) {
            let cause = "has a no-break space (U+00A0), which YAML takes for a part of the name";
            problems.warn_for(None, &[path, &[key]].concat(), cause.into());
        }
        return members.retain(|key, value| walk(value, each, &[path, &[key]].concat(), problems));
    };
    // A key with nothing after it, as when its children are commented out, is not set.
    members.retain(|key, value| !(value.is_null() && known.contains_key(key)));

    let keys = || known.keys().map(String::as_str);
    let (mut valid, unknown): (Map<_, _>, Map<_, _>) =
        std::mem::take(members).into_iter().partition(|(key, _)| known.contains_key(key));
    for (key, value) in unknown.into_iter().take(MAX_PROBLEMS) {
        problems.add_another(&[path, &[&key]].concat(), unknown_key(&key, keys()));
        if let Some(meant) = closest(&key, keys()) {
            valid.entry(meant).or_insert(value);
        }
    }
    *members = valid;
    for key in strings(&schema["required"]).filter(|key| !members.contains_key(*key)) {
        report_missing(&known[key], &[path, &[key]].concat(), problems);
    }
    members.retain(|key, value| walk(value, &known[key], &[path, &[key]].concat(), problems));
}

/// For a missing section, names the keys that it must have.
fn report_missing(schema: &Value, path: &[&str], problems: &mut Problems) {
    if schema.get("required").is_none() {
        let description = schema["description"].as_str().unwrap_or_default();
        return problems.add_another(path, format!("is required. {description}"));
    }
    for key in strings(&schema["required"]) {
        report_missing(&schema["properties"][key], &[path, &[key]].concat(), problems);
    }
}

/// Checks a value without looking at its members or items.
pub fn check_alone(value: &Value, schema: &Value) -> Result<(), String> {
    if let Some(title) = schema["title"].as_str()
        && let Some(result) = units::check(title, value)
    {
        return result;
    }
    check_choice(value, schema)?;
    check_type(value, schema)?;
    check_size(value, schema)
}

fn check_choice(value: &Value, schema: &Value) -> Result<(), String> {
    let Some(choices) = schema["enum"].as_array() else { return Ok(()) };
    if choices.contains(value) {
        return Ok(());
    }
    let mut hint = String::new();
    if let Some(text) = value.as_str() {
        if text.parse().is_ok_and(|unquoted| choices.contains(&unquoted)) {
            return Err(format!("{value} is text; remove the quotes"));
        }
        if let Some(meant) = closest(text, strings(&schema["enum"])) {
            hint = format!("; did you mean `{meant}`?");
        }
    }
    let choices: Vec<_> = choices.iter().map(shown).collect();
    Err(format!("{} is not one of {}{hint}", shown(value), choices.join(", ")))
}

fn check_type(value: &Value, schema: &Value) -> Result<(), String> {
    let types: Vec<_> = strings(&schema["type"]).collect();
    let fits = |value: &Value| types.iter().any(|name| has_type(value, name));
    if types.is_empty() || fits(value) {
        return Ok(());
    }
    if let Some(text) = value.as_str()
        && let Ok(unquoted) = text.trim().parse()
        && fits(&unquoted)
    {
        let wanted = type_in_words(types[0]);
        return Err(format!("must be {wanted}, and {value} is text; remove the quotes"));
    }
    let wanted: Vec<_> = types.into_iter().map(type_in_words).collect();
    let description = schema["description"].as_str().unwrap_or_default();
    let message = format!("must be {}, not {}. {description}", wanted.join(" or "), shown(value));
    Err(message.trim_end().into())
}

fn check_size(value: &Value, schema: &Value) -> Result<(), String> {
    let (size, least, most, unit) = match value {
        Value::Number(number) => (number.as_f64().unwrap_or(0.0), "minimum", "maximum", ""),
        Value::Array(items) => (items.len() as f64, "minItems", "maxItems", " entries"),
        Value::Object(members) => {
            (members.len() as f64, "minProperties", "maxProperties", " entries")
        }
        _ => return Ok(()),
    };
    match (schema[least].as_f64(), schema[most].as_f64()) {
        (Some(least), _) if size < least && !unit.is_empty() => Err("must not be empty".into()),
        (Some(least), _) if size < least => Err(format!("must be at least {least}")),
        (_, Some(most)) if size > most => Err(format!("must be at most {most}{unit}")),
        _ => Ok(()),
    }
}

fn has_type(value: &Value, name: &str) -> bool {
    match name {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "integer" => value.is_i64(),
        "number" => value.is_number(),
        "boolean" => value.is_boolean(),
        _ => false,
    }
}

fn type_in_words(name: &str) -> &'static str {
    match name {
        "object" => "a map such as {key: value}",
        "array" => "a list such as [a, b]",
        "integer" => "an integer",
        "number" => "a number",
        "boolean" => "true or false",
        "null" => "nothing",
        _ => "a string",
    }
}

fn shown(value: &Value) -> String {
    match value {
        Value::Null => "nothing".into(),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a map".into(),
        Value::String(text) => format!("`{}`", text.escape_debug()),
        _ => format!("`{value}`"),
    }
}

/// A string, or each string of a list.
fn strings(value: &Value) -> impl Iterator<Item = &str> {
    let items = match value {
        Value::Array(items) => items.as_slice(),
        _ => std::slice::from_ref(value),
    };
    items.iter().filter_map(Value::as_str)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHECKED: [&str; 12] = [
        "type",
        "enum",
        "properties",
        "additionalProperties",
        "required",
        "items",
        "minimum",
        "maximum",
        "minItems",
        "maxItems",
        "minProperties",
        "maxProperties",
    ];
    const ANNOTATIONS: [&str; 5] = ["$schema", "title", "description", "default", "format"];

    fn unchecked_keywords(schema: &Value, path: &str, found: &mut Vec<String>) {
        let Some(keywords) = schema.as_object() else { return };
        // A duration or a size is checked by parsing it.
        if units::check(schema["title"].as_str().unwrap_or_default(), &Value::Null).is_some() {
            return;
        }
        for keyword in keywords.keys().map(String::as_str) {
            if !CHECKED.contains(&keyword) && !ANNOTATIONS.contains(&keyword) {
                found.push(format!("{path}: {keyword}"));
            }
        }
        for (key, member) in schema["properties"].as_object().into_iter().flatten() {
            unchecked_keywords(member, &format!("{path}.{key}"), found);
        }
        for keyword in ["items", "additionalProperties"] {
            unchecked_keywords(&schema[keyword], &format!("{path}.*"), found);
        }
    }

    #[test]
    fn the_schema_uses_no_keyword_that_the_check_would_ignore() {
        let mut found = Vec::new();
        unchecked_keywords(&crate::config::schema(), "", &mut found);
        assert_eq!(found, [""; 0]);
    }
}
