//! Encodes the config's priors and defaults, once, when it is loaded.

use prost::Message;
use prost_reflect::{
    Cardinality, DynamicMessage, FieldDescriptor, MessageDescriptor, ReflectMessage, Value as Field,
};
use serde_json::{Value, json};

use crate::decision::codec::wire::WireRecord;

/// Some fields of a message, given in ProtoJSON. With `is_whole` it must have all that it requires,
/// and the messages inside it must in any case: a proto2 parser refuses the whole request otherwise.
pub fn message(
    kind: &MessageDescriptor,
    members: Value,
    is_whole: bool,
) -> Result<Vec<u8>, String> {
    let message =
        DynamicMessage::deserialize(kind.clone(), members).map_err(|error| error.to_string())?;
    let lacking = if is_whole { lacking_in(&message) } else { lacking_below(&message) };
    match lacking {
        Some(name) => Err(format!("it lacks the required field `{name}`")),
        None => Ok(message.encode_to_vec()),
    }
}

/// One number of a repeated field, as it is among packed ones.
pub fn element(field: &FieldDescriptor, number: &Value) -> Result<Vec<u8>, String> {
    let wire = message(field.parent_message(), json!({field.name(): [number]}), false)?;
    let record = WireRecord::read(&wire, &mut (0..wire.len())).map_err(|_| "it is not a number")?;
    Ok(wire[if field.is_packed() { record.content } else { record.value() }].into())
}

fn lacking_in(message: &DynamicMessage) -> Option<String> {
    let is_lacking = |field: &FieldDescriptor| {
        field.cardinality() == Cardinality::Required && !message.has_field(field)
    };
    let own = message.descriptor().fields().find(is_lacking).map(|field| field.name().to_owned());
    own.or_else(|| lacking_below(message))
}

fn lacking_below(message: &DynamicMessage) -> Option<String> {
    let inside = |value: &Field| lacking_in(value.as_message()?);
    message.fields().find_map(|(_, value)| match value {
        Field::List(items) => items.iter().find_map(inside),
        Field::Map(entries) => entries.values().find_map(inside),
        _ => inside(value),
    })
}
