//! The client against bytes in memory. `tests/integration` has it against real sockets.

use std::future::poll_fn;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::io::{AsyncReadExt, duplex};

use super::writer::Writer;
use crate::config::{Config, Overrides};
use crate::net::Permits;
use crate::testing::http1::{check, read_with_own};
use crate::upstream::{ErrorKind, Request, RequestBody};

/// A response, its body, and whether its connection may be used again.
const VALID: [(&str, &str, bool); 16] = [
    ("HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi", "hi", true),
    ("HTTP/1.1 200\ncontent-length: 0\n\n", "", true),
    ("HTTP/1.1 200 OK\r\ncontent-length: 2\r\ncontent-length: 2\r\n\r\nhi", "hi", true),
    ("HTTP/1.1 200 OK\r\nx : a\r\n b\r\ncontent-length: 2\r\n\r\nhi", "hi", true),
    ("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi", "hi", true),
    ("HTTP/1.1 204 No Content\r\n\r\n", "", true),
    ("HTTP/1.1 304 Not Modified\r\ncontent-length: 9\r\n\r\n", "", true),
    ("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", "hi", true),
    ("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n0\r\na: 1\r\n\r\n", "", true),
    ("HTTP/1.0 200 OK\r\nconnection: Keep-Alive\r\ncontent-length: 2\r\n\r\nhi", "hi", true),
    ("HTTP/1.0 200 OK\r\ncontent-length: 2\r\n\r\nhi", "hi", false),
    ("HTTP/1.1 200 OK\r\nconnection: x, close\r\ncontent-length: 2\r\n\r\nhi", "hi", false),
    ("HTTP/1.1 200 OK\r\n\r\nuntil the end", "until the end", false),
    ("HTTP/1.1 500 Oops\r\ncontent-length: 2\r\n\r\nhi", "hi", false),
    ("HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi and more", "hi", false),
    (
        "HTTP/1.1 200 OK\r\ncontent-length: 9\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n",
        "",
        false,
    ),
];

#[test]
fn each_valid_response_gives_its_body_and_says_whether_its_connection_is_reusable() {
    for (wire, body, reusable) in VALID {
        let read = read_with_own(wire.as_bytes(), usize::MAX, false).unwrap();
        assert_eq!((read.body, read.reusable), (Some(body.into()), reusable), "{wire}");
    }
}

#[test]
fn a_response_to_head_has_no_body_whatever_its_head_says() {
    for framing in ["content-length: 9", "transfer-encoding: chunked", "x: 1"] {
        let wire = format!("HTTP/1.1 200 OK\r\n{framing}\r\n\r\n");
        let read = read_with_own(wire.as_bytes(), 1, true).unwrap();
        assert_eq!((read.body, read.reusable), (Some(Vec::new()), true), "{framing}");
    }
}

#[test]
fn a_framed_response_that_is_cut_anywhere_is_never_whole() {
    for (wire, ..) in VALID.iter().filter(|(.., reusable)| *reusable) {
        for length in 0..wire.len() {
            let read = read_with_own(&wire.as_bytes()[..length], 7, false);
            assert!(read.is_none_or(|read| read.body.is_none()), "{}", &wire[..length]);
        }
    }
}

#[test]
fn a_head_that_could_be_read_in_two_ways_or_is_past_a_limit_is_refused() {
    for headers in [
        "content-length: 2\r\ncontent-length: 3".into(),
        "content-length: 2, 2".into(),
        "content-length: -2".into(),
        "transfer-encoding: chunked, chunked".into(),
        "transfer-encoding: identity".into(),
        "x: 1\r\n".repeat(100) + "y: 1",
        format!("x: {}", "x".repeat(128 << 10)),
    ] {
        let wire = format!("HTTP/1.1 200 OK\r\n{headers}\r\n\r\nhi");
        assert_eq!(read_with_own(wire.as_bytes(), 50_000, false), None, "{headers:.50}");
    }
}

#[test]
fn mutated_responses_are_read_as_hyper_reads_them() {
    let mut random = fastrand::Rng::with_seed(48);
    for round in 0..20_000 {
        let mut wire = VALID[round % VALID.len()].0.as_bytes().to_vec();
        for _ in 0..random.usize(..3) {
            let (at, byte) = (random.usize(..wire.len()), random.choice(*b"\r\n :,;019aH\0"));
            wire.splice(at..at + random.usize(..2), byte.filter(|_| random.bool()));
        }
        check(&wire, random.usize(1..20), round % 7 == 0);
    }
}

fn request(line: &str, body: RequestBody) -> Box<Request> {
    let config = include_bytes!("../../../config/minimal.yaml");
    let settings = Config::parse(config, &Overrides::default()).unwrap().upstream;
    let (method, target) = line.split_once(' ').unwrap();
    let head = http::Request::builder().method(method).uri(target).header("content-length", "0");
    Request::new(head.body(()).unwrap().into_parts().0, body, settings)
}

fn streamed(frames: Vec<Result<Frame<Bytes>, crate::upstream::Error>>) -> RequestBody {
    let unread = Box::pin(StreamBody::new(futures_util::stream::iter(frames)));
    RequestBody { unread: Some(unread), ..RequestBody::default() }
}

/// Writes through a pipe that takes `size` bytes at a time.
async fn written(writer: &mut Writer, size: usize) -> (Result<(), ErrorKind>, String) {
    let (mut near, mut far) = duplex(size);
    let write = async move { poll_fn(|cx| writer.poll(cx, &mut near)).await };
    let mut wire = String::new();
    let (outcome, _) = tokio::join!(write, far.read_to_string(&mut wire));
    (outcome.map_err(|error| error.kind), wire)
}

#[tokio::test]
async fn a_body_in_pieces_is_written_whole_with_its_own_length_and_frees_its_permit() {
    let (large, permits) = ("x".repeat(20_000), Permits::default());
    for size in [1, 999, 1 << 20] {
        let pieces = [large.clone().into(), "".into(), "end".into()].into();
        let body = RequestBody { pieces, permit: permits.acquire(9, 9), ..RequestBody::default() };
        let mut request = request("POST /a?b", body);
        request.more_headers.push(("x-more", "1".into()));
        let mut writer = Writer::new(&mut request);
        assert_eq!(permits.in_use(), 9);
        let head = "POST /a?b HTTP/1.1\r\nx-more: 1\r\ncontent-length: 20003\r\n\r\n";
        assert_eq!(written(&mut writer, size).await, (Ok(()), format!("{head}{large}end")));
        assert_eq!((permits.in_use(), writer.is_whole(), writer.rewind()), (0, true, false));
    }
}

#[tokio::test]
async fn a_stream_is_chunked_with_no_empty_chunk_and_no_framing_among_its_trailers() {
    let large = "x".repeat(0x4000);
    let trailers: HeaderMap = [("x-sum", "7"), ("content-length", "1"), ("host", "other")]
        .into_iter()
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        .collect();
    for size in [3, 1 << 20] {
        let data = ["a".into(), "".into(), large.clone().into(), "b".into()].map(Frame::data);
        let frames = data.into_iter().chain([Frame::trailers(trailers.clone())]).map(Ok).collect();
        let mut writer = Writer::new(&mut request("PUT /", streamed(frames)));
        let expected = format!(
            "PUT / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n\
             1\r\na\r\n4000\r\n{large}\r\n1\r\nb\r\n0\r\nx-sum: 7\r\n\r\n"
        );
        assert_eq!(written(&mut writer, size).await, (Ok(()), expected));
    }
}

#[tokio::test]
async fn a_stream_that_fails_is_never_ended() {
    let broken = ErrorKind::RequestBody.because("gone");
    let frames = vec![Ok(Frame::data("x".repeat(9000).into())), Err(broken)];
    let mut writer = Writer::new(&mut request("PUT /", streamed(frames)));
    let (outcome, wire) = written(&mut writer, 64).await;
    assert_eq!((outcome, writer.is_whole()), (Err(ErrorKind::RequestBody), false));
    assert!(wire.ends_with("xxx\r\n"));
}

#[tokio::test]
async fn only_a_safe_request_with_no_body_or_an_unwritten_one_is_rewound() {
    for (line, body, repeats) in
        [("GET /", "", true), ("GET /", "x", false), ("POST /", "", false), ("DELETE /", "", false)]
    {
        let mut writer = Writer::new(&mut request(line, RequestBody::whole(body.into())));
        let (mut closed, _) = duplex(1);
        let failed = poll_fn(|cx| writer.poll(cx, &mut closed)).await;
        assert_eq!((failed.unwrap_err().kind, writer.rewind()), (ErrorKind::Closed, true));
        let first = written(&mut writer, 5).await;
        assert!(first.1.starts_with(line) && first.1.ends_with(&format!("\r\n\r\n{body}")));
        assert_eq!(writer.rewind(), repeats, "{line} {body}");
        if repeats {
            assert_eq!(written(&mut writer, 5).await, first);
        }
    }
}
