//! Checks a document against the file's own schema, in words that say what would be valid.
//!
//! serde stops at its first error. This walk finds them all, and removes or mends each wrong
//! value so that the checks of meaning can run on the rest.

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

/// Checks a value without looking at what it holds.
pub fn check_alone(value: &Value, schema: &Value) -> Result<(), String> {
    if let Some(result) = schema["title"].as_str().and_then(|title| units::check(title, value)) {
        return result;
    }
    if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.contains(value)) {
        if value.as_str().and_then(|text| text.parse().ok()).is_some_and(|it| choices.contains(&it))
        {
            return Err(format!("{value} is text; remove the quotes"));
        }
        let hint = value.as_str().and_then(|typed| closest(typed, strings(&schema["enum"])));
        let hint = hint.map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default();
        let choices: Vec<_> = choices.iter().map(shown).collect();
        return Err(format!("{} is not one of {}{hint}", shown(value), choices.join(", ")));
    }
    let types: Vec<_> = strings(&schema["type"]).collect();
    if !types.is_empty() && !types.iter().any(|name| has_type(value, name)) {
        let unquoted = value.as_str().and_then(|text| text.trim().parse::<Value>().ok());
        if unquoted.is_some_and(|it| types.iter().any(|name| has_type(&it, name))) {
            return Err(format!(
                "must be {}, and {value} is text; remove the quotes",
                type_in_words(types[0])
            ));
        }
        let wanted: Vec<_> = types.into_iter().map(type_in_words).collect();
        let description = schema["description"].as_str().unwrap_or_default();
        let message =
            format!("must be {}, not {}. {description}", wanted.join(" or "), shown(value));
        return Err(message.trim_end().into());
    }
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
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str)
}
