//! Reads a request's or an answer's body as JSON, whatever its protocol and its encoding.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::HeaderMap;
use prost_reflect::{
    DeserializeOptions, DynamicMessage, MessageDescriptor, ReflectMessage, SerializeOptions,
    Value as Field,
};
use serde_json::Value;

use crate::decision::codec::Format;
use crate::decision::policy::Uninspected;
use crate::decision::protocol::Framing;

const MAX_INFLATED_BYTES: usize = 32 << 20;

/// With a `kind`, the JSON has one spelling: the schema's names, and every default written out.
/// What the schema does not declare is kept: by its key in JSON, and as `#NUMBER` in protobuf.
pub fn as_json(
    headers: &HeaderMap,
    body: &Bytes,
    kind: Option<MessageDescriptor>,
) -> Result<Bytes, String> {
    let describe = |reason: Uninspected| reason.describe().to_owned();
    let framing = Framing::of(headers, true).map_err(describe)?;
    let message = framing.open(body, MAX_INFLATED_BYTES).map_err(describe)?.bytes;
    let decoded = match (kind, framing.format) {
        (None, Format::Json) => return Ok(message),
        (None, Format::Protobuf) => {
            return Err("it is protobuf, and --proto has no such RPC".into());
        }
        (Some(kind), Format::Protobuf) => {
            DynamicMessage::decode(kind, message.clone()).map_err(|error| error.to_string())?
        }
        (Some(kind), Format::Json) => {
            let options = DeserializeOptions::new().deny_unknown_fields(false);
            let mut json = serde_json::Deserializer::from_slice(&message);
            DynamicMessage::deserialize_with_options(kind, &mut json, &options)
                .map_err(|error| error.to_string())?
        }
    };
    let options = SerializeOptions::new()
        .use_proto_field_name(true)
        .skip_default_fields(false)
        .stringify_64_bit_integers(false);
    let json = decoded.serialize_with_options(serde_json::value::Serializer, &options);
    let mut json = json.map_err(|error| error.to_string())?;
    let sent = serde_json::from_slice(&message).ok().filter(|_| framing.format == Format::Json);
    keep_undeclared(&decoded, &sent.unwrap_or_default(), &mut json);
    Ok(json.to_string().into())
}

/// Adds to `json` what decoding left out of `message`. `sent` is the JSON that it was decoded from.
fn keep_undeclared(message: &DynamicMessage, sent: &Value, json: &mut Value) {
    let kind = message.descriptor();
    // A well-known type has a JSON form of its own, with no room for more.
    if kind.package_name() == "google.protobuf" || !json.is_object() {
        return;
    }
    for field in message.unknown_fields() {
        let mut wire = Vec::new();
        field.encode(&mut wire);
        let copies = &mut json[format!("#{}", field.number())];
        let before = copies.as_str().unwrap_or_default();
        *copies = format!("{before}{}", BASE64_STANDARD.encode(wire)).into();
    }
    for (key, value) in sent.as_object().into_iter().flatten() {
        if kind.get_field_by_name(key).or_else(|| kind.get_field_by_json_name(key)).is_none() {
            json[key] = value.clone();
        }
    }
    for (field, value) in message.fields() {
        let sent = sent.get(field.json_name()).unwrap_or(&sent[field.name()]);
        if let Some(json) = json.get_mut(field.name()) {
            keep_undeclared_below(value, sent, json);
        }
    }
}

fn keep_undeclared_below(value: &Field, sent: &Value, json: &mut Value) {
    match (value, json) {
        (Field::Message(message), json) => keep_undeclared(message, sent, json),
        (Field::List(items), Value::Array(json)) => {
            for (at, (item, json)) in items.iter().zip(json).enumerate() {
                keep_undeclared_below(item, &sent[at], json);
            }
        }
        (Field::Map(entries), json) => {
            for (key, entry) in entries {
                let key = match key.as_str() {
                    Some(key) => key.to_owned(),
                    None => Field::from(key.clone()).to_string(),
                };
                if let Some(json) = json.get_mut(&key) {
                    keep_undeclared_below(entry, &sent[&key], json);
                }
            }
        }
        _ => {}
    }
}
