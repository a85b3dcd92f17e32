//! Redacts a decoded message. Decoding has already dropped the occurrences that a later one beats.

use std::str::FromStr;

use prost_reflect::{DynamicMessage, MapKey, ReflectMessage, Value};

use super::json::redact_string;
use super::secrets;
use super::walk::{SecretPair, Walk};
use crate::decision::codec::INPUTS;

/// Gives nothing if a path cannot be followed.
pub fn redact(message: &mut DynamicMessage, walk: &mut Walk<'_>) -> Option<()> {
    let kind = message.descriptor();
    match kind.full_name() {
        // What it packs has a schema of its own.
        "google.protobuf.Any" if !walk.replaces() => return walk.skip(),
        "google.protobuf.Any" => {
            walk.has_replaced = true;
            message.clear_field_by_name("value");
            return Some(());
        }
        // A `Struct`'s keys are not where a path expects them.
        _ if kind.package_name() == "google.protobuf" && walk.leads_on(None) => return None,
        _ => {}
    }
    if walk.replaces() {
        walk.has_replaced |= message.take_unknown_fields().count() > 0;
    } else if message.unknown_fields().next().is_some() {
        // A schema may declare only some fields, and a place could be among the others.
        walk.has_skipped = true;
        let names = kind.fields().flat_map(|it| [it.name().to_owned(), it.json_name().to_owned()]);
        if walk.leads_past(&names.collect::<Vec<_>>()) {
            return None;
        }
    }
    if has_raw_secret_tensor(message) {
        return None;
    }
    let pair = if has_secret_name(message) { Some(SecretPair) } else { None };
    for (field, value) in message.fields_mut() {
        let name =
            if walk.leads_on(Some(field.json_name())) { field.json_name() } else { field.name() };
        walk.below_member(name, pair, |walk| within(value, walk))?;
    }
    Some(())
}

fn has_secret_name(message: &DynamicMessage) -> bool {
    message.fields().any(|(field, value)| {
        secrets::is_name_of_pair(field.name()) && value.as_str().is_some_and(secrets::is_named_by)
    })
}

/// KServe's gRPC may carry the tensors' data apart from their names, in a layout of its own.
fn has_raw_secret_tensor(message: &DynamicMessage) -> bool {
    if !message.has_field_by_name("raw_input_contents") {
        return false;
    }
    let Some(inputs) = message.get_field_by_name(INPUTS) else { return false };
    let tensors = inputs.as_list().unwrap_or_default();
    tensors.iter().filter_map(Value::as_message).any(has_secret_name)
}

fn within(value: &mut Value, walk: &mut Walk<'_>) -> Option<()> {
    match value {
        Value::Message(message) => redact(message, walk)?,
        Value::List(items) => items.iter_mut().try_for_each(|item| within(item, walk))?,
        Value::Map(entries) => {
            for (mut key, mut value) in std::mem::take(entries) {
                let name = match &mut key {
                    MapKey::String(name) => {
                        let stand_in = walk.stand_in_key(name).unwrap_or_else(|| name.clone());
                        std::mem::replace(name, stand_in)
                    }
                    MapKey::Bool(flag) => flag.to_string(),
                    MapKey::I32(number) => replace(number, walk)?,
                    MapKey::I64(number) => replace(number, walk)?,
                    MapKey::U32(number) => replace(number, walk)?,
                    MapKey::U64(number) => replace(number, walk)?,
                };
                walk.below(&name, |walk| within(&mut value, walk))?;
                entries.insert(key, value);
            }
        }
        // The path may go on in what these hold.
        Value::String(_) | Value::Bytes(_) if !walk.replaces() && walk.leads_on(None) => {
            return None;
        }
        Value::String(text) => {
            if let Some(redacted) = redact_string(text, walk, 0)? {
                *text = redacted;
            }
        }
        Value::I64(number) => drop(replace(number, walk)?),
        Value::U64(number) => drop(replace(number, walk)?),
        Value::Bytes(bytes) if !walk.replaces() => {
            if let Ok(text) = str::from_utf8(bytes)
                && let Some(redacted) = redact_string(text, walk, 0)?
            {
                *bytes = redacted.into();
            }
        }
        _ if !walk.replaces() => {}
        Value::Bytes(bytes) => *bytes = walk.stand_in_bytes(bytes).into(),
        Value::Bool(flag) => walk.has_replaced |= std::mem::take(flag),
        // No other number is sure to be one of its values.
        Value::EnumNumber(number) => walk.has_replaced |= std::mem::take(number) != 0,
        Value::I32(number) => drop(replace(number, walk)?),
        Value::U32(number) => drop(replace(number, walk)?),
        Value::F32(number) => drop(replace(number, walk)?),
        Value::F64(number) => drop(replace(number, walk)?),
    }
    Some(())
}

/// Gives the number as it was. Its stand-in is the one that it would have in JSON, which fits every
/// type of integer that it fits itself.
fn replace<N: ToString + FromStr>(number: &mut N, walk: &mut Walk<'_>) -> Option<String> {
    let text = number.to_string();
    if text.ends_with(|last: char| last.is_ascii_digit())
        && let Some(stand_in) = walk.stand_in_number(&text)
    {
        *number = stand_in.parse().ok()?;
    }
    Some(text)
}
