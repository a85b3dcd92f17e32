//! The codec of protobuf's wire format.

mod frames;
mod scalar;
mod scan;
mod values;
mod wire;

use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use prost_reflect::{Cardinality, DynamicMessage, FieldDescriptor, MessageDescriptor};
use serde_json::{Value, json};

pub(super) use frames::{FrameId, Frames};
pub use scalar::Scalar;
pub(super) use scan::scan;
pub(super) use wire::WireField;

use super::findings::{Findings, Found, Target};
use super::{Entry, Shape, Splice};
use crate::policy::Name;

/// The message of one action's entry. `prior` is in ProtoJSON, and `kind` is the entry's type.
pub fn entry(
    kind: &MessageDescriptor,
    shape: &Shape,
    action: &Name,
    prior: &Value,
) -> Result<Vec<u8>, String> {
    let mut members = if shape.is_list { prior.clone() } else { json!({"value": prior}) };
    members[&shape.action.key] = action.to_string().into();
    let entry = DynamicMessage::deserialize(kind.clone(), members);
    let entry = entry.map_err(|error| error.to_string())?;
    lacking_required(&entry).map_or(Ok(entry.encode_to_vec()), |name| {
        Err(format!("it lacks the required field `{name}`"))
    })
}

/// A proto2 parser refuses a whole request for one of these.
fn lacking_required(message: &DynamicMessage) -> Option<String> {
    let is_lacking = |field: &FieldDescriptor| {
        field.cardinality() == Cardinality::Required && !message.has_field(field)
    };
    let kind = prost_reflect::ReflectMessage::descriptor(message);
    let own = kind.fields().find(is_lacking).map(|field| field.name().to_owned());
    own.or_else(|| message.fields().find_map(|(_, value)| lacking_required(value.as_message()?)))
}

/// Puts the entries behind the last one, or at the end of the deepest parent that the body has.
///
/// Appending a second copy of the parent would need no lengths mended, but some parsers replace a
/// message where they should merge.
pub(super) fn fill<'e>(
    findings: &Findings<'_>,
    target: &Target<'_>,
    entries: impl Iterator<Item = &'e Entry>,
    frames: &mut Frames,
) -> Splice {
    let (site, path) = match target {
        Target::Existing(node, site) => (site, std::slice::from_ref(node)),
        Target::New { parent, path } => match &findings.found[*parent] {
            Found::Object { tail, .. } => (tail, *path),
            _ => unreachable!("the schema has only messages above the posteriors"),
        },
    };
    let mut numbers = path.iter().rev().filter_map(|&node| Some(findings.tree[node].wire?.number));
    let posteriors = numbers.next().expect("the route has a schema");
    let mut insert = Vec::with_capacity(256);
    for entry in entries {
        put_message(posteriors, &entry.protobuf, &mut insert);
    }
    for parent in numbers {
        put_message(parent, &std::mem::take(&mut insert), &mut insert);
    }
    frames.resize(site.frame, insert.len(), 0);
    Splice { remove: site.range.clone(), insert }
}

fn put_message(number: u32, message: &[u8], wire: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, wire);
    encode_varint(message.len() as u64, wire);
    wire.extend_from_slice(message);
}
