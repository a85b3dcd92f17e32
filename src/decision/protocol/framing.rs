//! What lies between a request's body and the message in it.

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, HeaderName};

use super::encoding::Encoding;
use super::{Protocol, media_type};
use crate::decision::codec::Format;
use crate::decision::policy::Uninspected;

static GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
const BARE_PROTOBUF: [&str; 3] =
    ["application/protobuf", "application/proto", "application/x-protobuf"];

#[derive(Debug, Clone, Copy)]
pub struct Framing {
    pub format: Format,
    /// The message comes behind gRPC's flag and length.
    is_grpc: bool,
    encoding: Encoding,
}

impl Framing {
    /// What the head says. Without a schema, every body is taken for JSON.
    pub fn of(headers: &HeaderMap, has_schema: bool) -> Result<Self, Uninspected> {
        let media_type = media_type(headers);
        let is = |name: &&str| media_type.eq_ignore_ascii_case(name.as_bytes());
        let protocol = Protocol::of_media_type(media_type);
        if let Protocol::ConnectStream { .. } = protocol {
            return Err(Uninspected::Grpc);
        }
        let is_grpc = protocol == Protocol::Grpc;
        let is_protobuf = has_schema
            && (BARE_PROTOBUF.iter().chain(&["application/grpc", "application/grpc+proto"]))
                .any(is);
        let encoding = match is_grpc {
            true if !is_protobuf => return Err(Uninspected::Grpc),
            // Each message says for itself whether it is compressed.
            true => Encoding::Identity,
            false => Encoding::of(headers, &CONTENT_ENCODING)?,
        };
        let format = if is_protobuf { Format::Protobuf } else { Format::Json };
        Ok(Self { format, is_grpc, encoding })
    }

    /// The header that names the compression of a body with these headers.
    pub fn encoding_header(headers: &HeaderMap) -> HeaderName {
        if Protocol::of(headers) == Protocol::Grpc {
            GRPC_ENCODING.clone()
        } else {
            CONTENT_ENCODING
        }
    }

    /// The message, inflated to at most `limit` bytes. [`Framing::wrap`] then undoes this.
    pub fn unwrap(
        &mut self,
        headers: &HeaderMap,
        body: &Bytes,
        limit: usize,
    ) -> Result<Bytes, Uninspected> {
        if !self.is_grpc {
            return self.encoding.decode(body, limit);
        }
        let is_whole = |length: &[u8; 4]| u32::from_be_bytes(*length) as usize == body.len() - 5;
        self.encoding = match body.first_chunk::<5>() {
            None if body.is_empty() => return Err(Uninspected::EmptyBody),
            Some([0, length @ ..]) if is_whole(length) => Encoding::Identity,
            Some([1, length @ ..]) if is_whole(length) => {
                match Encoding::of(headers, &GRPC_ENCODING) {
                    Ok(Encoding::Gzip) => Encoding::Gzip,
                    _ => return Err(Uninspected::Encoding),
                }
            }
            _ => return Err(Uninspected::InvalidProtobuf),
        };
        self.encoding.decode(&body.slice(5..), limit)
    }

    /// Whether it begins as gzip does, alone or behind gRPC's prefix.
    pub fn may_be_compressed(body: &[u8]) -> bool {
        matches!(body, [0x1f, 0x8b, ..] | [1, _, _, _, _, 0x1f, 0x8b, ..])
    }

    /// Whether neither the body nor the message in it is longer than `limit`.
    pub fn is_at_most(headers: &HeaderMap, body: &Bytes, limit: usize) -> bool {
        let message = || Self::of(headers, true)?.unwrap(headers, body, limit);
        body.len() <= limit && message() != Err(Uninspected::TooLarge)
    }

    /// Whether the body is the message itself.
    pub fn is_bare(self) -> bool {
        !self.is_grpc && self.encoding == Encoding::Identity
    }

    /// The body for a message of about `length` bytes that `write` appends to a buffer.
    pub fn wrap(self, length: usize, write: impl FnOnce(&mut Vec<u8>)) -> Bytes {
        let prefix = if self.is_grpc { 5 } else { 0 };
        let mut body = Vec::with_capacity(prefix + length);
        body.resize(prefix, 0);
        write(&mut body);
        if self.encoding == Encoding::Gzip {
            body = Encoding::gzip(&body[prefix..], vec![1; prefix]);
        }
        if self.is_grpc {
            let length = (body.len() - prefix) as u32;
            body[1..prefix].copy_from_slice(&length.to_be_bytes());
        }
        body.into()
    }
}
