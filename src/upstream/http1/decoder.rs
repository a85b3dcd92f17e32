//! Undoes the framing of a response's body. It does no I/O.

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderName, HeaderValue};
use http_body::Frame;
use httparse::{EMPTY_HEADER, Header, Status};

use crate::config::settings::HeadLimits;

/// What comes next. Each count is of the bytes that are left, and is not zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decoder {
    Length(u64),
    UntilClosed,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
    Done,
}

pub enum Step {
    Frame(Frame<Bytes>),
    NeedsMore,
    End,
}

impl Decoder {
    pub fn step(
        &mut self,
        unread: &mut BytesMut,
        limits: HeadLimits,
    ) -> Result<Step, &'static str> {
        // Only a chunk's first line, or the trailers, can pile up.
        let partial = |unread: &BytesMut| {
            if unread.len() > limits.bytes {
                return Err("chunk framing larger than limits.max_header_bytes");
            }
            Ok(Step::NeedsMore)
        };
        loop {
            *self = match *self {
                Self::Done => return Ok(Step::End),
                _ if unread.is_empty() => return Ok(Step::NeedsMore),
                Self::UntilClosed => return Ok(Step::Frame(Frame::data(unread.split().freeze()))),
                Self::Length(left) => return Ok(self.data(unread, left, Self::Length, Self::Done)),
                Self::Chunk(left) => {
                    return Ok(self.data(unread, left, Self::Chunk, Self::ChunkEnd));
                }
                // httparse would read a line with no digit as the last chunk.
                Self::ChunkSize if !unread[0].is_ascii_hexdigit() => {
                    return Err("a chunk with no size");
                }
                Self::ChunkSize => {
                    match httparse::parse_chunk_size(unread).map_err(|_| "an invalid chunk size")? {
                        Status::Partial => return partial(unread),
                        Status::Complete((line, size)) => {
                            unread.advance(line);
                            if size == 0 { Self::Trailers } else { Self::Chunk(size) }
                        }
                    }
                }
                Self::ChunkEnd | Self::Trailers if unread.starts_with(b"\r\n") => {
                    unread.advance(2);
                    if *self == Self::ChunkEnd { Self::ChunkSize } else { Self::Done }
                }
                Self::ChunkEnd if unread[..] == *b"\r" => return Ok(Step::NeedsMore),
                Self::ChunkEnd => return Err("a chunk longer than its size"),
                Self::Trailers => {
                    let mut room = vec![EMPTY_HEADER; limits.lines];
                    let parsed = httparse::parse_headers(unread, &mut room)
                        .map_err(|_| "invalid trailers")?;
                    let Status::Complete((length, fields)) = parsed else { return partial(unread) };
                    let trailers = fields.iter().filter_map(field).collect();
                    unread.advance(length);
                    *self = Self::Done;
                    return Ok(Step::Frame(Frame::trailers(trailers)));
                }
            };
        }
    }

    /// Takes up to `left` bytes. The next state is `after` if that was all of them, and else `more`.
    fn data(
        &mut self,
        unread: &mut BytesMut,
        left: u64,
        more: fn(u64) -> Self,
        after: Self,
    ) -> Step {
        let taken = left.min(unread.len() as u64);
        *self = if taken == left { after } else { more(left - taken) };
        Step::Frame(Frame::data(unread.split_to(taken as usize).freeze()))
    }
}

/// One line of a head or of trailers. A folded value is put on one line.
pub fn field(header: &Header<'_>) -> Option<(HeaderName, HeaderValue)> {
    let name = HeaderName::from_bytes(header.name.as_bytes()).ok()?;
    if let Ok(value) = HeaderValue::from_bytes(header.value) {
        return Some((name, value));
    }
    let lines: Vec<_> = header.value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).collect();
    Some((name, HeaderValue::from_bytes(&lines.join(&b' ')).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::http1::LIMITS;

    /// Feeds `wire` in parts of `size`. Gives the data, the trailers' count and what is left over.
    fn decode(wire: &[u8], size: usize) -> Result<(Vec<u8>, usize, usize), &'static str> {
        let (mut decoder, mut unread, mut parts) =
            (Decoder::ChunkSize, BytesMut::new(), wire.chunks(size));
        let (mut data, mut trailers) = (Vec::new(), 0);
        loop {
            match decoder.step(&mut unread, LIMITS)? {
                Step::Frame(frame) => {
                    data.extend(frame.data_ref().into_iter().flatten());
                    trailers += frame.trailers_ref().map_or(0, http::HeaderMap::len);
                }
                Step::NeedsMore => unread.extend(parts.next().ok_or("cut short")?),
                Step::End => return Ok((data, trailers, unread.len() + parts.flatten().count())),
            }
        }
    }

    #[test]
    fn chunks_decode_alike_however_they_are_split() {
        for (end, trailers) in [("", 0), ("a: 1\r\nb: 2\r\n", 2)] {
            let wire = format!("4;x=y\r\n0\r\n\r\r\nA \r\n0123456789\r\n000\r\n{end}\r\nnext");
            for size in 1..=wire.len() {
                assert_eq!(
                    decode(wire.as_bytes(), size),
                    Ok((b"0\r\n\r0123456789".into(), trailers, 4))
                );
            }
        }
    }

    #[test]
    fn no_broken_or_cut_framing_decodes_to_an_end() {
        let whole = b"2\r\nok\r\n0\r\na: 1\r\n\r\n";
        let cut = (0..whole.len()).map(|length| &whole[..length]);
        let endless = [b"1;".as_slice(), &[b'x'; 200_000]].concat();
        let broken: [&[u8]; 5] = [
            b"\r\n\r\n",
            b"1\r\nok\r\n0\r\n\r\n",
            b"-1\r\n",
            b"fffffffffffffffff\r\n",
            b"0\r\n:\r\n\r\n",
        ];
        assert!(cut.chain(broken).all(|wire| decode(wire, 3).is_err()));
        assert!(decode(&endless, 50_000).is_err_and(|error| error.contains("max_header_bytes")));
    }
}
