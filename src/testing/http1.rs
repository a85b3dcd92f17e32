//! Holds the hand-written client against hyper's. The unit tests and the fuzz target share it.

use std::future::poll_fn;
use std::io::{self, Cursor};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, ReadBuf};

use crate::config::settings::HeadLimits;
use crate::upstream::http1::connection::{Conditions, Connection};

pub const LIMITS: HeadLimits = HeadLimits { bytes: 128 << 10, lines: 100 };

/// What a client makes of a service's bytes.
#[derive(Debug, PartialEq)]
pub struct Read {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Absent if the body broke off.
    pub body: Option<Vec<u8>>,
    /// Whether the client would send another request.
    pub reusable: bool,
}

impl Read {
    fn new<B>(response: Response<B>, body: Option<Vec<u8>>, reusable: bool) -> Self {
        let (head, _) = response.into_parts();
        Self { status: head.status, headers: head.headers, body, reusable }
    }
}

/// Gives `wire` in parts of `size`, with a pause before each, and then ends.
struct Parts {
    wire: Cursor<Vec<u8>>,
    size: usize,
    paused: bool,
}

impl AsyncRead for Parts {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.paused = !self.paused;
        if self.paused {
            return Poll::Pending;
        }
        let room = buf.initialize_unfilled_to(self.size.min(buf.remaining()));
        let length = io::Read::read(&mut self.wire, room)?;
        buf.advance(length);
        Poll::Ready(Ok(()))
    }
}

fn socket(wire: &[u8], size: usize) -> tokio::io::Join<Parts, tokio::io::Sink> {
    tokio::io::join(
        Parts { wire: Cursor::new(wire.into()), size, paused: false },
        tokio::io::sink(),
    )
}

/// Nothing here waits for the outside world, so polling in a loop needs no runtime.
fn run<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return value;
        }
    }
}

/// Gives nothing if the head is refused.
pub fn read_with_own(wire: &[u8], size: usize, is_head: bool) -> Option<Read> {
    let mut connection = Connection::over(socket(wire, size), LIMITS);
    let conditions = Conditions { caller_has_closed: false, may_grow: true };
    let response =
        run(poll_fn(|cx| connection.poll_head(cx, &mut None, is_head, conditions))).ok()?;
    let mut body = Vec::new();
    while let Some(frame) = run(poll_fn(|cx| connection.poll_frame(cx, conditions))) {
        match frame {
            Ok(frame) => body.extend(frame.data_ref().into_iter().flatten()),
            Err(_) => return Some(Read::new(response, None, false)),
        }
    }
    Some(Read::new(response, Some(body), connection.make_idle()))
}

fn read_with_hyper(wire: &[u8], is_head: bool) -> Option<Read> {
    let mut builder = hyper::client::conn::http1::Builder::new();
    builder.allow_obsolete_multiline_headers_in_responses(true);
    builder.allow_spaces_after_header_name_in_responses(true).max_headers(LIMITS.lines);
    let handshake = builder.handshake(TokioIo::new(socket(wire, usize::MAX)));
    let (mut sender, connection) = run(handshake).ok()?;
    let mut request = Request::new(Empty::<Bytes>::new());
    *request.method_mut() = if is_head { Method::HEAD } else { Method::GET };
    let response = sender.send_request(request);
    let read = async {
        let mut response = response.await.ok()?;
        let body = response.body_mut().collect().await.ok().map(|body| body.to_bytes().into());
        Some(Read::new(response, body, false))
    };
    let drive = async {
        let _ = connection.await;
        drop(sender);
    };
    run(futures_util::future::join(read, drive)).0
}

/// Panics if the client's reading of `wire` depends on how it is split, or differs from hyper's.
pub fn check(wire: &[u8], size: usize, is_head: bool) {
    let own = read_with_own(wire, usize::MAX, is_head);
    let in_parts = read_with_own(wire, size.max(1), is_head);
    // Bytes behind the response end the reuse only once they have been read.
    let but_for_reuse = |read: Option<Read>| read.map(|read| Read { reusable: false, ..read });
    let own = but_for_reuse(own);
    assert_eq!(own, but_for_reuse(in_parts), "the result depends on the split");

    let (own, hyper) = match (own, read_with_hyper(wire, is_head)) {
        (None, None) => return,
        (None, Some(hyper)) => return assert!(is_refused_here(wire), "refused: {hyper:?}"),
        (Some(own), None) => return assert!(is_refused_by_hyper(&own, wire), "accepted: {own:?}"),
        (Some(own), Some(hyper)) => (own, hyper),
    };
    assert_eq!(own.status, hyper.status);
    assert_eq!(comparable(&own.headers), comparable(&hyper.headers));
    let mut codings = own.headers.get_all(TRANSFER_ENCODING).iter();
    match (&own.body, &hyper.body) {
        // RFC 9110 has an empty item of a list ignored, and hyper takes it for a coding.
        _ if codings.any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked")) => {}
        (Some(own), Some(hyper)) => assert_eq!(own, hyper),
        // The two differ on which chunk extensions and trailers they tolerate.
        _ if own.headers.contains_key(TRANSFER_ENCODING) => {}
        (own, hyper) => assert_eq!(own, hyper),
    }
}

/// Repeated and overridden lengths are dropped here, and folded values may be spaced otherwise.
fn comparable(headers: &HeaderMap) -> Vec<(&str, Vec<u8>)> {
    let kept = headers.iter().filter(|(name, _)| *name != CONTENT_LENGTH);
    let squeezed = |value: &[u8]| value.iter().copied().filter(|b| !b" \t".contains(b)).collect();
    let mut all: Vec<_> =
        kept.map(|(name, value)| (name.as_str(), squeezed(value.as_bytes()))).collect();
    all.sort_by_key(|(name, _)| *name);
    all
}

/// sordino passes a response on, so it refuses framing that the next hop could read another way:
/// any coding but one `chunked`, and a length that is not one plain number.
fn is_refused_here(wire: &[u8]) -> bool {
    let mut parser = httparse::ParserConfig::default();
    parser.allow_obsolete_multiline_headers_in_responses(true);
    parser.allow_spaces_after_header_name_in_responses(true);
    let mut room = [httparse::EMPTY_HEADER; LIMITS.lines];
    let mut head = httparse::Response::new(&mut room);
    let Ok(httparse::Status::Complete(length)) = parser.parse_response(&mut head, wire) else {
        return false;
    };
    if matches!(head.code, Some(100 | 102..200)) {
        return is_refused_here(&wire[length..]);
    }
    let values = |name: &'static str| {
        let named = head.headers.iter().filter(move |it| it.name.eq_ignore_ascii_case(name));
        named.map(|header| String::from_utf8_lossy(header.value).to_lowercase())
    };
    let number = |text: String| text.parse::<i64>().ok().filter(|_| !text.starts_with(['+', '-']));
    let lengths: Vec<_> = values("content-length").map(number).collect();
    let codings: Vec<_> = values("transfer-encoding").collect();
    !codings.is_empty() && codings != ["chunked"]
        || lengths.iter().any(|length| length.is_none() || *length != lengths[0])
}

/// hyper refuses chunks from an HTTP/1.0 server, and checks the interim heads that are skipped here.
fn is_refused_by_hyper(own: &Read, wire: &[u8]) -> bool {
    let has = |text: &[u8]| memchr::memmem::find(wire, text).is_some();
    own.headers.contains_key(TRANSFER_ENCODING) && has(b"HTTP/1.0")
        || own.status == StatusCode::SWITCHING_PROTOCOLS
}
