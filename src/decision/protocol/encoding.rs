//! The content encodings that sordino can see through.

use std::io::{Read, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use http::{HeaderMap, HeaderName};

use super::header_list;
use crate::decision::policy::Uninspected;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Identity,
    Gzip,
}

impl Encoding {
    pub fn of(headers: &HeaderMap, name: &HeaderName) -> Result<Self, Uninspected> {
        let codings = header_list(headers, name);
        let mut codings = codings.filter(|coding| !coding.eq_ignore_ascii_case(b"identity"));
        let is_gzip = |coding: &[u8]| {
            coding.eq_ignore_ascii_case(b"gzip") || coding.eq_ignore_ascii_case(b"x-gzip")
        };
        match codings.next() {
            None => Ok(Self::Identity),
            Some(coding) if is_gzip(coding) && codings.next().is_none() => Ok(Self::Gzip),
            Some(_) => Err(Uninspected::Encoding),
        }
    }

    /// Inflates no more than `limit` bytes, however well the body compresses.
    pub fn decode(self, body: &Bytes, limit: usize) -> Result<Bytes, Uninspected> {
        if self == Self::Identity {
            return Ok(body.clone());
        }
        let mut text = Vec::new();
        match MultiGzDecoder::new(&body[..]).take(limit as u64 + 1).read_to_end(&mut text) {
            Ok(length) if length > limit => Err(Uninspected::TooLarge),
            Ok(_) => Ok(text.into()),
            Err(_) => Err(Uninspected::Encoding),
        }
    }

    /// Appends the compressed `text` to `start`.
    pub fn gzip(text: &[u8], start: Vec<u8>) -> Vec<u8> {
        // The next hop is loopback, so time matters and size does not.
        let mut encoder = GzEncoder::new(start, Compression::fast());
        let written = encoder.write_all(text).and_then(|()| encoder.finish());
        written.expect("writing to memory cannot fail")
    }
}
