//! Every way in which an HTTP/1 service may frame a response, rightly or not.

use std::net::Shutdown;

use serde_json::json;

use crate::support::*;

/// A service that answers `/` with `response`, and anything else with a plain 200.
fn answering_with(response: String, then_closes: bool) -> (Upstream, Sordino) {
    let upstream = Upstream::answering(move |request, wire| {
        if request.target() != "/" {
            wire.send(OK);
            return;
        }
        wire.send(&response);
        if then_closes {
            wire.stream().shutdown(Shutdown::Write).unwrap();
        }
    });
    let sordino = Sordino::with(upstream.address, json!({"upstream": {"idle_timeout": "1h"}}));
    (upstream, sordino)
}

#[test]
fn each_valid_form_arrives_whole_and_its_connection_is_reused_only_if_that_is_safe() {
    for (response, then_closes, connections) in [
        ("HTTP/1.1 200\r\ncontent-length: 2\r\ncontent-length: 2\r\n\r\nhi", false, 1),
        (
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nlink: a\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi",
            false,
            1,
        ),
        ("HTTP/1.1 200 OK\ncontent-length: 2\n\nhi", false, 1),
        (
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n1;a=b\r\nh\r\n1\r\ni\r\n0\r\n\r\n",
            false,
            1,
        ),
        ("HTTP/1.0 200 OK\r\nconnection: keep-alive\r\ncontent-length: 2\r\n\r\nhi", false, 1),
        ("HTTP/1.0 200 OK\r\ncontent-length: 2\r\n\r\nhi", false, 2),
        (
            "HTTP/1.1 200 OK\r\nconnection: a\r\nconnection: Close\r\ncontent-length: 2\r\n\r\nhi",
            false,
            2,
        ),
        ("HTTP/1.1 200 OK\r\n\r\nhi", true, 2),
        (
            "HTTP/1.1 200 OK\r\ncontent-length: 9\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
            false,
            2,
        ),
        // What follows the response must not become the answer to the next request.
        (
            "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhiHTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nno",
            false,
            2,
        ),
    ] {
        let (upstream, sordino) = answering_with(response.into(), then_closes);
        let mut wire = sordino.connect();
        let first = wire.call(GET);
        assert_eq!((first.status(), first.text(), first.complete), (200, "hi", true), "{response}");
        assert_eq!(first.header("connection") == Some("close"), response.contains("Close"));
        if response.contains("Close") {
            wire = sordino.connect();
        }
        assert_eq!(
            (wire.call(post("", FIXED)).text(), upstream.accepted()),
            ("ok", connections),
            "{response}"
        );
    }
}

#[test]
fn a_folded_header_is_put_on_one_line() {
    let (_upstream, sordino) =
        answering_with("HTTP/1.1 204 No Content\r\nx : a\r\n\t b\r\n\r\n".into(), false);
    assert_eq!(sordino.call(GET).all("x"), ["a b"]);
}

#[test]
fn a_head_that_is_ambiguous_or_too_large_gives_502() {
    for headers in [
        "content-length: 2\r\ncontent-length: 3".into(),
        "content-length: +2".into(),
        "content-length: 18446744073709551615".into(),
        "transfer-encoding: gzip, chunked".into(),
        "transfer-encoding:".into(),
        "x: 1\r\n".repeat(1000) + "y: 1",
        format!("x: {}", "x".repeat(200_000)),
    ] {
        let (_upstream, sordino) =
            answering_with(format!("HTTP/1.1 200 OK\r\n{headers}\r\n\r\nhi"), false);
        assert_eq!(
            (sordino.call(GET).status(), sordino.decide(FIXED).status()),
            (502, 200),
            "{headers:.50}"
        );
        assert_eq!(sordino.metric("upstream_errors_total", &["reason=protocol"]), 1);
    }
    let (_upstream, sordino) =
        answering_with("HTTP/1.1 101 Switching Protocols\r\n\r\n".into(), false);
    assert_eq!(sordino.call(GET).status(), 502, "nobody asked to switch");
}

#[test]
fn an_upload_goes_on_during_and_after_an_early_response() {
    let (heard, rest) = std::sync::mpsc::channel();
    let upstream = Upstream::raw(move |mut wire| {
        wire.head().unwrap();
        wire.send("HTTP/1.1 202 Accepted\r\ncontent-length: 3\r\n\r\n");
        let first = wire.exactly(3);
        heard.send(wire.send(first).exactly(3)).unwrap();
    });
    let sordino = Sordino::before(upstream.address);
    let mut wire = sordino.connect();
    assert_eq!(
        wire.send("PUT / HTTP/1.1\r\nhost: t\r\ncontent-length: 6\r\n\r\n")
            .head()
            .unwrap()
            .status(),
        202
    );
    assert_eq!(wire.send("one").exactly(3), b"one");
    wire.send("two");
    assert_eq!(rest.recv_timeout(PATIENCE).unwrap(), b"two");
}
