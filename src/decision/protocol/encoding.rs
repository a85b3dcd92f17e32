//! The content encodings that sordino can see through.

use std::io::{Read, Write};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use flate2::{Compression, Crc};
use http::{HeaderMap, HeaderName};

use super::header_list;
use crate::decision::policy::Uninspected;

/// What is allocated at most before a body has shown how large it is.
const MAX_PRESIZED_BYTES: usize = 64 << 10;
/// RFC 1952: the magic number, deflate, no flags, no time, and an unknown operating system.
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];
/// RFC 1951: the first byte of a block that is stored, and that is the last one.
const LAST_STORED_BLOCK: u8 = 1;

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
        // gzip ends with the inflated length. It is only a claim, so it counts within bounds.
        let claimed = body.last_chunk().map_or(0, |&length| u32::from_le_bytes(length) as usize);
        let mut text = Vec::with_capacity(claimed.min(limit).min(MAX_PRESIZED_BYTES) + 1);
        match MultiGzDecoder::new(&body[..]).take(limit as u64 + 1).read_to_end(&mut text) {
            Ok(length) if length > limit => Err(Uninspected::TooLarge),
            Ok(_) => Ok(text.into()),
            Err(_) => Err(Uninspected::Encoding),
        }
    }

    /// Appends `text` to `start`, as gzip.
    ///
    /// The next hop is loopback, and compressing would cost more than all else that is done to a
    /// request. So a text that fits one stored block is only wrapped. A larger one is compressed,
    /// because the service may limit the bytes that it receives.
    pub fn gzip(text: &[u8], start: Vec<u8>) -> Vec<u8> {
        if let Ok(length) = u16::try_from(text.len()) {
            return stored(text, length, start);
        }
        let mut encoder = GzEncoder::new(start, Compression::fast());
        let written = encoder.write_all(text).and_then(|()| encoder.finish());
        written.expect("writing to memory cannot fail")
    }
}

/// flate2 can write this too, but it first clears some 300 KB of tables that it then does not use.
fn stored(text: &[u8], length: u16, mut gzip: Vec<u8>) -> Vec<u8> {
    let mut crc = Crc::new();
    crc.update(text);
    gzip.reserve(text.len() + 32);
    gzip.extend(GZIP_HEADER);
    gzip.push(LAST_STORED_BLOCK);
    gzip.extend(length.to_le_bytes());
    gzip.extend((!length).to_le_bytes());
    gzip.extend_from_slice(text);
    gzip.extend(crc.sum().to_le_bytes());
    gzip.extend(crc.amount().to_le_bytes());
    gzip
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gzip_inflates_to_its_text_on_both_sides_of_the_largest_stored_block() {
        for length in [0, 1, 65_535, 65_536] {
            let text = vec![b'a'; length];
            let gzip = Bytes::from(Encoding::gzip(&text, Vec::new()));
            assert_eq!(Encoding::Gzip.decode(&gzip, length).unwrap(), text);
            assert_eq!(gzip.len() < length, length > 65_535);
        }
    }
}
