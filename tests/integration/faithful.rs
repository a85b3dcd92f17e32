//! A caller and a service cannot tell that sordino is there.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixListener;
use std::sync::mpsc;

use parking_lot::Mutex;
use serde_json::json;

use crate::support::*;

const CHUNKED: &str = "transfer-encoding: chunked";

fn pair() -> (Upstream, Sordino) {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    (upstream, sordino)
}

fn answering_with(response: &'static str) -> (Upstream, Sordino) {
    let upstream = Upstream::answering(move |_, wire| {
        wire.send(response);
    });
    let sordino = Sordino::before(upstream.address);
    (upstream, sordino)
}

#[test]
fn a_chunked_request_split_at_any_byte_is_judged() {
    let (upstream, sordino) = pair();
    let (a, b) = FIXED.split_at(9);
    let request = format!(
        "POST {PATH} HTTP/1.1\r\nhost: t\r\n{CHUNKED}\r\n\r\n9;x=y\r\n{a}\r\n{:x}\r\n{b}\r\n0\r\n\r\n",
        b.len()
    );
    for split in 1..request.len() {
        let mut wire = sordino.connect();
        wire.send(&request[..split]);
        // A whole exchange on the same worker shows that the first part has been read alone.
        sordino.call(GET);
        assert_eq!(wire.call(&request[split..]).status(), 200);
        assert_eq!(upstream.take()[1].text(), FILLED, "split at {split}");
    }
}

#[test]
fn expect_100_continue_is_answered_before_the_body_is_sent() {
    let (upstream, sordino) = pair();
    for (path, forwarded) in [(PATH, FILLED), ("/upload", FIXED)] {
        let mut wire = sordino.connect();
        let head = format!(
            "POST {path} HTTP/1.1\r\nhost: t\r\nexpect: 100-continue\r\ncontent-length: {}\r\n\r\n",
            FIXED.len()
        );
        assert_eq!(wire.call(head).status(), 100);
        assert_eq!(wire.call(FIXED).status(), 200);
        assert_eq!(upstream.one().text(), forwarded);
    }
}

#[test]
fn content_type_is_neither_needed_nor_changed() {
    let (upstream, sordino) = pair();
    for content_type in [None, Some("application/json; charset=UTF-8"), Some("text/plain")] {
        sordino.call(post(
            &content_type.map(|t| format!("content-type: {t}\r\n")).unwrap_or_default(),
            FIXED,
        ));
        let got = upstream.one();
        assert_eq!((got.text(), got.header("content-type")), (FILLED, content_type));
    }
}

#[test]
fn http_1_0_is_judged_and_gets_no_chunks() {
    let (upstream, sordino) =
        answering_with("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n");
    let response = sordino
        .call(format!("POST {PATH} HTTP/1.0\r\ncontent-length: {}\r\n\r\n{FIXED}", FIXED.len()));
    assert_eq!(
        (response.text(), response.header("transfer-encoding"), response.complete),
        ("ok", None, true)
    );
    let got = upstream.one();
    assert_eq!((got.text(), got.header("host")), (FILLED, Some(&*upstream.address.to_string())));
}

#[test]
fn pipelined_requests_are_answered_in_order_after_a_half_close() {
    let upstream = Upstream::answering(|request, wire| {
        wire.send(format!(
            "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{}",
            request.body.len(),
            request.text()
        ));
    });
    let sordino = Sordino::with(upstream.address, json!({"upstream": {"idle_timeout": "1h"}}));
    let mut wire = sordino.connect();
    wire.send([post("", FIXED), GET.into(), post("", LOST)].concat());
    wire.stream().shutdown(Shutdown::Write).unwrap();
    assert_eq!(
        [wire.response().text(), wire.response().text(), wire.response().text()],
        [FILLED, "", LOST]
    );
    assert_eq!(upstream.accepted(), 1, "the upstream connection is reused");
}

#[test]
fn hundreds_of_headers_and_large_cookies_pass_both_ways() {
    let many: String = (0..600).map(|n| format!("x-{}: {n}\r\n", n % 400)).collect();
    let response = format!(
        "HTTP/1.1 200 OK\r\n{many}set-cookie: a=1\r\nset-cookie: b=2\r\ncontent-length: 0\r\n\r\n"
    );
    let (upstream, sordino) = answering_with(response.leak());
    let cookie = "c".repeat(60_000);
    let response = sordino.call(post(&format!("{many}cookie: {cookie}\r\n"), FIXED));
    let got = upstream.one();
    assert_eq!(
        (got.text(), got.header("cookie"), got.all("x-7")),
        (FILLED, Some(&*cookie), vec!["7", "407"])
    );
    assert_eq!((response.headers.len(), response.all("set-cookie")), (604, vec!["a=1", "b=2"]));
}

#[test]
fn hop_by_hop_headers_stop_here_and_no_hop_is_added_to_forwarded_for() {
    let (upstream, sordino) = answering_with(
        "HTTP/1.1 200 Fine\r\nconnection: x-a\r\nconnection: x-b\r\nx-a: 1\r\nx-b: 1\r\nkeep-alive: timeout=5\r\ncontent-length: 0\r\n\r\n",
    );
    let headers = "connection: Upgrade, HTTP2-Settings\r\nconnection: x-hop\r\nupgrade: h2c\r\nhttp2-settings: AA\r\n\
                   x-hop: 1\r\nx-forwarded-for: 192.0.2.1\r\nx-forwarded-for: 192.0.2.2\r\n";
    let mut wire = sordino.connect();
    for request in
        [post(headers, FIXED), format!("GET /x HTTP/1.1\r\nhost: test\r\n{headers}\r\n").into()]
    {
        let response = wire.call(request);
        assert_eq!((&*response.first_line, response.headers.len()), ("HTTP/1.1 200 Fine", 2));
        let got = upstream.one();
        assert!(
            ["connection", "upgrade", "http2-settings", "x-hop"]
                .iter()
                .all(|name| got.header(name).is_none())
        );
        assert_eq!(got.all("x-forwarded-for"), ["192.0.2.1", "192.0.2.2"]);
        assert_eq!(got.header("host"), Some("test"));
    }
    assert_eq!(sordino.metric("requests_total", &["treatment=fill"]), 1);
}

#[test]
fn gzip_is_forwarded_as_it_came_or_compressed_again() {
    let (upstream, sordino) = pair();
    sordino.call(post("content-encoding: gzip\r\n", gzip(LOST)));
    let got = upstream.one();
    assert_eq!((&got.body, got.header("sordino-posteriors")), (&gzip(LOST), Some("absent")));
    sordino.call(post("content-encoding: GZIP\r\n", gzip(FIXED)));
    let got = upstream.one();
    assert_eq!((&*gunzip(&got.body), got.header("content-encoding")), (FILLED, Some("GZIP")));
}

#[test]
fn responses_without_a_body_keep_their_headers_and_the_connection() {
    let upstream = Upstream::answering(|request, wire| {
        wire.send(match request.target() {
            "/204" => "HTTP/1.1 204 No Content\r\nx: 1\r\n\r\n",
            "/304" => "HTTP/1.1 304 Not Modified\r\ncontent-length: 50\r\n\r\n",
            "/chunked" => "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n",
            _ => "HTTP/1.1 200 OK\r\ncontent-length: 50\r\n\r\n",
        });
    });
    let sordino = Sordino::with(upstream.address, json!({"upstream": {"idle_timeout": "1h"}}));
    let mut wire = sordino.connect();
    for (line, status, length) in [
        ("HEAD /", 200, Some("50")),
        ("HEAD /chunked", 200, None),
        ("GET /204", 204, None),
        ("GET /304", 304, Some("50")),
        ("GET /204", 204, None),
    ] {
        let response = wire.send(format!("{line} HTTP/1.1\r\nhost: t\r\n\r\n")).head().unwrap();
        assert_eq!(
            (response.status(), response.header("content-length")),
            (status, length),
            "{line}"
        );
    }
    assert_eq!(upstream.accepted(), 1);
}

#[test]
fn trailers_pass_both_ways_but_for_sordinos_own() {
    let (upstream, sordino) = answering_with(
        "HTTP/1.1 200 OK\r\ntrailer: x-sum\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nx-sum: 7\r\n\r\n",
    );
    for (line, body) in [(format!("POST {PATH}"), FILLED), ("GET /x".into(), FIXED)] {
        let head = format!(
            "{line} HTTP/1.1\r\nhost: t\r\nte: trailers\r\ntrailer: x-a, sordino-policy\r\n{CHUNKED}"
        );
        let response = sordino.call(format!(
            "{head}\r\n\r\n{:x}\r\n{FIXED}\r\n0\r\nx-a: 1\r\nsordino-policy: x\r\n\r\n",
            FIXED.len()
        ));
        assert_eq!(response.trailers, [("x-sum".into(), "7".into())]);
        let got = upstream.one();
        assert_eq!((got.text(), &got.trailers[..]), (body, &[("x-a".into(), "1".into())][..]));
    }
}

#[test]
fn a_stream_is_passed_on_as_it_arrives() {
    let (proceed, wait) = mpsc::channel();
    let wait = Mutex::new(wait);
    let upstream = Upstream::answering(move |_, wire| {
        for part in
            ["HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n", "3\r\none\r\n", "0\r\n\r\n"]
        {
            wire.send(part);
            let _ = wait.lock().recv();
        }
    });
    let sordino = Sordino::before(upstream.address);
    let mut wire = sordino.connect();
    assert_eq!(wire.send(GET).head().unwrap().status(), 200);
    for part in ["3\r\none\r\n", "0\r\n\r\n"] {
        proceed.send(()).unwrap();
        assert_eq!(wire.exactly(part.len()), part.as_bytes());
    }
}

#[test]
fn a_response_that_breaks_off_never_looks_complete() {
    for framing in
        ["content-length: 10\r\n\r\nhalf", "transfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n"]
    {
        let upstream = Upstream::answering(move |_, wire| {
            wire.send(format!("HTTP/1.1 200 OK\r\n{framing}"))
                .stream()
                .shutdown(Shutdown::Both)
                .unwrap();
        });
        let sordino = Sordino::before(upstream.address);
        let response = sordino.call(GET);
        assert_eq!((response.text(), response.complete), ("half", false));
        assert!(!sordino.call("GET /x HTTP/1.0\r\n\r\n").complete, "{framing}");
        assert_eq!(sordino.metric("upstream_errors_total", &["reason=body"]), 2);
    }
}

#[test]
fn a_websocket_is_tunnelled_with_its_early_bytes_and_its_half_close() {
    let upstream = Upstream::raw(|mut wire| {
        let request = wire.head().unwrap();
        assert_eq!(
            (request.header("upgrade"), request.header("connection")),
            (Some("websocket"), Some("upgrade"))
        );
        wire.send("HTTP/1.1 101 Switching Protocols\r\nconnection: Upgrade\r\nupgrade: websocket\r\nsec-websocket-accept: x\r\n\r\nhi");
        let heard = wire.until_closed();
        wire.send(heard);
    });
    let sordino = Sordino::before(upstream.address);
    let mut wire = sordino.connect();
    let response = wire.call("GET /ws HTTP/1.1\r\nhost: t\r\nconnection: keep-alive, Upgrade\r\nupgrade: websocket\r\n\r\nearly ");
    assert_eq!(
        (response.status(), response.header("upgrade"), response.headers.len()),
        (101, Some("websocket"), 4)
    );
    assert_eq!(wire.exactly(2), b"hi");
    wire.send("late").stream().shutdown(Shutdown::Write).unwrap();
    assert_eq!(wire.until_closed(), b"early late");
}

#[test]
fn the_upstream_may_be_a_unix_socket() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("service.sock");
    let listener = UnixListener::bind(&path).unwrap();
    let sordino = Sordino::with(
        unused_address().0,
        json!({"upstream": {"url": format!("unix:{}", path.display())}}),
    );
    let mut wire = sordino.connect();
    wire.send(post("", FIXED));
    // The first connection is sordino's probe.
    let mut stream = listener.incoming().nth(1).unwrap().unwrap();
    let mut request = Vec::new();
    while !request.ends_with(FILLED.as_bytes()) {
        request.push(std::io::Read::bytes(&stream).next().unwrap().unwrap());
    }
    stream.write_all(OK.as_bytes()).unwrap();
    assert_eq!(wire.response().text(), "ok");
}

#[test]
fn ambiguous_framing_is_refused_and_the_service_sees_no_whole_request() {
    let (upstream, sordino) = pair();
    let smuggled = "0\r\n\r\nGET /smuggled HTTP/1.1\r\nhost: t\r\n\r\n";
    for path in [PATH, "/other"] {
        for (headers, body, status) in [
            ("content-length: 5\r\ncontent-length: 6", smuggled, 400),
            ("content-length: +5", smuggled, 400),
            ("content-length: 5\r\nhost: second", smuggled, 400),
            ("transfer-encoding: chunked, identity", smuggled, 400),
            ("transfer-encoding : chunked", smuggled, 400),
            ("x: 1\r\n transfer-encoding: chunked", smuggled, 400),
            ("transfer-encoding: gzip, chunked", smuggled, 501),
            ("transfer-encoding: chunked\r\ntransfer-encoding: chunked", smuggled, 501),
            (CHUNKED, "zz\r\nab\r\n0\r\n\r\n", 400),
            (CHUNKED, "2\nab\n0\n\n", 400),
        ] {
            let mut wire = sordino.connect();
            let response =
                wire.call(format!("POST {path} HTTP/1.1\r\nhost: t\r\n{headers}\r\n\r\n{body}"));
            assert_eq!(
                (response.status(), wire.until_closed()),
                (status, vec![]),
                "{headers} {body}"
            );
        }
    }
    assert!(upstream.take().iter().all(|request| !request.complete));
    assert_eq!(sordino.metric("upstream_errors_total", &[]), 0);
}

#[test]
fn framing_that_can_be_normalised_reaches_the_service_as_one_plain_request() {
    let (upstream, sordino) = pair();
    for (headers, body) in [
        ("content-length: 3\r\ntransfer-encoding: chunked", "2\r\nab\r\n0\r\n\r\n"),
        ("content-length: 2\r\ncontent-length: 2", "ab"),
        ("connection: content-length\r\ncontent-length: 2", "ab"),
        ("connection: transfer-encoding\r\ntransfer-encoding: chunked", "2\r\nab\r\n0\r\n\r\n"),
    ] {
        assert_eq!(
            sordino.call(format!("GET /x HTTP/1.1\r\nhost: t\r\n{headers}\r\n\r\n{body}")).status(),
            200
        );
        let got = upstream.one();
        assert_eq!(
            (got.text(), got.all("content-length").len() + got.all("transfer-encoding").len()),
            ("ab", 1)
        );
    }
}
