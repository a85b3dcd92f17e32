//! What lies between a request's body and the message in it.

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, HeaderName};

use super::encoding::Encoding;
use super::{Protocol, media_type};
use crate::decision::codec::Format;
use crate::decision::policy::Uninspected;

static GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
const PROTOBUF_TYPES: [&str; 5] = [
    "application/protobuf",
    "application/proto",
    "application/x-protobuf",
    "application/grpc",
    "application/grpc+proto",
];
/// gRPC puts a flag for compression, and a length of four bytes, before each message.
const GRPC_PREFIX: usize = 5;

#[derive(Debug, Clone, Copy)]
pub struct Framing {
    pub format: Format,
    is_grpc: bool,
    /// In gRPC this is only what a compressed message would use, until the message has been opened.
    encoding: Encoding,
}

/// A body without its framing.
#[derive(Debug, Clone)]
pub struct Message {
    pub bytes: Bytes,
    /// How it came, and so how an edited copy has to be wrapped.
    pub framing: Framing,
}

impl Framing {
    /// What the head says. Without a schema, every body is taken for JSON.
    pub fn of(headers: &HeaderMap, has_schema: bool) -> Result<Self, Uninspected> {
        let media_type = media_type(headers);
        let is_protobuf = has_schema
            && PROTOBUF_TYPES.iter().any(|name| media_type.eq_ignore_ascii_case(name.as_bytes()));
        let format = if is_protobuf { Format::Protobuf } else { Format::Json };
        match Protocol::of_media_type(media_type) {
            Protocol::Grpc if is_protobuf => {
                // An unknown compression matters only if the message turns out to use it.
                let encoding = Encoding::of(headers, &GRPC_ENCODING).unwrap_or(Encoding::Identity);
                Ok(Self { format, is_grpc: true, encoding })
            }
            Protocol::Grpc | Protocol::ConnectStream { .. } => Err(Uninspected::Grpc),
            _ => {
                let encoding = Encoding::of(headers, &CONTENT_ENCODING)?;
                Ok(Self { format, is_grpc: false, encoding })
            }
        }
    }

    /// The header that names the compression of a body with these headers.
    pub fn encoding_header(headers: &HeaderMap) -> HeaderName {
        if Protocol::of(headers) == Protocol::Grpc {
            GRPC_ENCODING.clone()
        } else {
            CONTENT_ENCODING
        }
    }

    /// Takes the message out of a body, and inflates it to at most `limit` bytes.
    pub fn open(mut self, body: &Bytes, limit: usize) -> Result<Message, Uninspected> {
        if !self.is_grpc {
            return Ok(Message { bytes: self.encoding.decode(body, limit)?, framing: self });
        }
        if body.is_empty() {
            return Err(Uninspected::EmptyBody);
        }
        let Some(&[flag, ref length @ ..]) = body.first_chunk::<GRPC_PREFIX>() else {
            return Err(Uninspected::InvalidProtobuf);
        };
        if flag > 1 || u32::from_be_bytes(*length) as usize != body.len() - GRPC_PREFIX {
            return Err(Uninspected::InvalidProtobuf);
        }
        if flag == 0 {
            self.encoding = Encoding::Identity;
        } else if self.encoding == Encoding::Identity {
            return Err(Uninspected::Encoding);
        }
        Ok(Message {
            bytes: self.encoding.decode(&body.slice(GRPC_PREFIX..), limit)?,
            framing: self,
        })
    }

    /// Whether opening this body means inflating it.
    pub fn is_compressed(self, body: &[u8]) -> bool {
        self.encoding == Encoding::Gzip && (!self.is_grpc || body.first() == Some(&1))
    }

    /// Whether the body is the message itself.
    pub fn is_bare(self) -> bool {
        !self.is_grpc && self.encoding == Encoding::Identity
    }

    /// The body for a message of about `length` bytes that `write` appends to a buffer.
    pub fn wrap(self, length: usize, write: impl FnOnce(&mut Vec<u8>)) -> Bytes {
        let prefix = if self.is_grpc { GRPC_PREFIX } else { 0 };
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
