//! Parses a response's head, and works out where its body ends (RFC 9112, section 6.3).

use std::mem::MaybeUninit;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, Response, StatusCode};
use httparse::{ParserConfig, Status};
use hyper::ext::ReasonPhrase;

use super::decoder::{Decoder, field};
use crate::config::settings::HeadLimits;
use crate::decision::protocol::{has_other_coding, lists};
use crate::upstream::{Error, ErrorKind, keep_alive};

/// Room on the stack. A head with more is parsed again, with room on the heap.
const USUAL_HEADERS: usize = 32;

pub struct Head {
    pub response: Response<()>,
    pub decoder: Decoder,
    pub ending: Ending,
    /// How long the connection may be idle, if the service has said when it closes one.
    pub stated_reuse: Option<Duration>,
}

/// Whether the connection ends with this response.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    None,
    /// The response's version or framing lets nothing follow it.
    Unannounced,
    /// By `Connection: close`.
    Announced,
}

/// Takes a whole head from `unread`, if one is there, and skips interim ones other than 101.
/// The response is given the allocation of `spare`.
pub fn parse(
    unread: &mut BytesMut,
    spare: &mut Option<HeaderMap>,
    is_head: bool,
    limits: HeadLimits,
) -> Result<Option<Head>, Error> {
    let mut parser = ParserConfig::default();
    parser
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true);
    loop {
        let (mut usual, mut many) = ([MaybeUninit::uninit(); USUAL_HEADERS], Vec::new());
        let mut parsed = httparse::Response::new(&mut []);
        let mut status = parser.parse_response_with_uninit_headers(&mut parsed, unread, &mut usual);
        if status == Err(httparse::Error::TooManyHeaders) {
            many.resize(limits.lines, MaybeUninit::uninit());
            status = parser.parse_response_with_uninit_headers(&mut parsed, unread, &mut many);
        }
        let length = match status.map_err(|error| ErrorKind::Protocol.because(error))? {
            Status::Complete(length) if length <= limits.bytes => length,
            Status::Partial if unread.len() <= limits.bytes => return Ok(None),
            _ => {
                return Err(ErrorKind::Protocol
                    .because("response headers larger than limits.max_header_bytes"));
            }
        };
        let is_interim = matches!(parsed.code, Some(100 | 102..200));
        if is_interim {
            unread.advance(length);
            continue;
        }
        let head = read(&parsed, spare.take().unwrap_or_default(), is_head);
        unread.advance(length);
        return head.map(Some).map_err(|cause| ErrorKind::Protocol.because(cause));
    }
}

fn read(
    parsed: &httparse::Response<'_, '_>,
    mut headers: HeaderMap,
    is_head: bool,
) -> Result<Head, &'static str> {
    let status =
        StatusCode::from_u16(parsed.code.unwrap_or_default()).map_err(|_| "an invalid status")?;
    let (mut length, mut chunked, mut has_connection) = (None, false, false);
    let mut has_keep_alive = false;
    for header in parsed.headers.iter() {
        let (name, value) = field(header).ok_or("an invalid header")?;
        if name == CONTENT_LENGTH {
            let stated = content_length(header.value).ok_or("an invalid Content-Length")?;
            match length.replace(stated) {
                Some(earlier) if earlier != stated => return Err("two different lengths"),
                Some(_) => continue,
                None => {}
            }
        }
        chunked |= name == TRANSFER_ENCODING;
        has_connection |= name == CONNECTION;
        has_keep_alive |= name.as_str() == "keep-alive";
        headers.append(name, value);
    }
    if chunked && (has_other_coding(&headers) || !lists(&headers, &TRANSFER_ENCODING, "chunked")) {
        return Err("a Transfer-Encoding other than chunked");
    }
    let is_ambiguous = chunked && headers.remove(CONTENT_LENGTH).is_some();

    let decoder = match (status.as_u16(), length) {
        _ if is_head => Decoder::Done,
        (101 | 204 | 304, _) => Decoder::Done,
        _ if chunked => Decoder::ChunkSize,
        (_, Some(0)) => Decoder::Done,
        (_, Some(length)) => Decoder::Length(length),
        (_, None) => Decoder::UntilClosed,
    };
    let says = |option| has_connection && lists(&headers, &CONNECTION, option);
    let keeps_alive = (parsed.version == Some(1) || says("keep-alive"))
        && !(is_ambiguous || decoder == Decoder::UntilClosed)
        && status != StatusCode::SWITCHING_PROTOCOLS;
    let ending = if says("close") {
        Ending::Announced
    } else if keeps_alive {
        Ending::None
    } else {
        Ending::Unannounced
    };
    let stated_reuse = if has_keep_alive { keep_alive::stated(&headers) } else { None };

    let mut response = Response::new(());
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    if let Some(reason) = parsed.reason.filter(|&reason| Some(reason) != status.canonical_reason())
    {
        response
            .extensions_mut()
            .insert(ReasonPhrase::try_from(reason.as_bytes()).map_err(|_| "an invalid reason")?);
    }
    Ok(Head { response, decoder, ending, stated_reuse })
}

/// Digits alone, and few enough for hyper, which keeps the largest lengths for its own marks.
fn content_length(value: &[u8]) -> Option<u64> {
    let is_plain = value.iter().all(u8::is_ascii_digit);
    let length: i64 = str::from_utf8(value).ok().filter(|_| is_plain)?.parse().ok()?;
    length.try_into().ok()
}
