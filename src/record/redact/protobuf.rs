//! Redacts a decoded message. Decoding has already dropped the occurrences that a later one beats.

use prost_reflect::{DynamicMessage, MapKey, ReflectMessage, Value};

use super::{STAND_IN, below};

/// Says whether there was a value at `path`. Gives nothing if the path cannot be followed.
pub(super) fn redact(message: &mut DynamicMessage, path: &str) -> Option<bool> {
    let kind = message.descriptor();
    let field = kind.fields().find_map(|field| {
        let rest = below(path, field.name()).or_else(|| below(path, field.json_name()))?;
        Some((field, rest))
    });
    match field {
        // `Struct` and `Any` hold fields that no schema shows.
        _ if kind.package_name() == "google.protobuf" => None,
        Some((field, rest)) if message.has_field(&field) => {
            within(message.get_field_mut(&field), rest)
        }
        Some(_) => Some(false),
        // A schema may declare only some fields, and the value could be among the others.
        None => message.unknown_fields().next().is_none().then_some(false),
    }
}

fn within(value: &mut Value, path: &str) -> Option<bool> {
    match value {
        _ if path.is_empty() => {
            replace(value);
            Some(true)
        }
        Value::Message(message) => redact(message, path),
        Value::List(items) => {
            items.iter_mut().try_fold(false, |found, item| Some(within(item, path)? || found))
        }
        Value::Map(entries) => entries.iter_mut().try_fold(false, |found, (key, value)| {
            let MapKey::String(key) = key else { return None };
            Some(below(path, key).map_or(Some(false), |rest| within(value, rest))? || found)
        }),
        // The path may go on in what these hold.
        Value::String(_) | Value::Bytes(_) => None,
        _ => Some(false),
    }
}

fn replace(value: &mut Value) {
    match value {
        Value::String(text) => *text = STAND_IN.into(),
        Value::Bytes(bytes) => *bytes = STAND_IN.into(),
        Value::Message(message) => *message = DynamicMessage::new(message.descriptor()),
        Value::List(items) => items.clear(),
        Value::Map(entries) => entries.clear(),
        Value::Bool(flag) => *flag = false,
        Value::I32(number) | Value::EnumNumber(number) => *number = 0,
        Value::I64(number) => *number = 0,
        Value::U32(number) => *number = 0,
        Value::U64(number) => *number = 0,
        Value::F32(number) => *number = 0.0,
        Value::F64(number) => *number = 0.0,
    }
}
