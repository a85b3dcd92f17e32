//! Reads a request's or an answer's body as JSON, whatever its protocol and its encoding.

use bytes::Bytes;
use http::HeaderMap;
use prost_reflect::{DeserializeOptions, DynamicMessage, MessageDescriptor, SerializeOptions};

use crate::codec::Format;
use crate::policy::Uninspected;
use crate::protocol::Framing;

const MAX_INFLATED_BYTES: usize = 32 << 20;

/// With a `kind`, the JSON has one spelling: the schema's names, and every default written out.
pub(super) fn as_json(
    headers: &HeaderMap,
    body: &Bytes,
    kind: Option<MessageDescriptor>,
) -> Result<Bytes, String> {
    let describe = |reason: Uninspected| reason.describe().to_owned();
    let mut framing = Framing::of(headers, true).map_err(describe)?;
    let message = framing.unwrap(headers, body, MAX_INFLATED_BYTES).map_err(describe)?;
    let decoded = match (kind, framing.format) {
        (None, Format::Json) => return Ok(message),
        (None, Format::Protobuf) => {
            return Err("it is protobuf, and --proto has no such RPC".into());
        }
        (Some(kind), Format::Protobuf) => {
            DynamicMessage::decode(kind, message).map_err(|error| error.to_string())?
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
    let mut json = serde_json::Serializer::new(Vec::new());
    decoded.serialize_with_options(&mut json, &options).map_err(|error| error.to_string())?;
    Ok(json.into_inner().into())
}
