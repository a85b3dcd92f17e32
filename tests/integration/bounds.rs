//! Bad input, and what happens at each limit.

use std::io::{self, Read, Write};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use serde_json::json;

use crate::support::*;

fn chunked(body: &[u8]) -> Vec<u8> {
    let mut request =
        format!("POST {PATH} HTTP/1.1\r\nhost: t\r\ntransfer-encoding: chunked\r\n\r\n")
            .into_bytes();
    for chunk in body.chunks(50_000).chain([&[][..]]) {
        request.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    request
}

#[test]
fn what_cannot_be_read_is_forwarded_byte_for_byte_counted_and_not_logged() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let utf16 = |bom: &str| {
        format!("{bom}{FIXED}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()
    };
    let gzipped = "content-encoding: gzip\r\n";
    let bodies: [(&str, &str, Vec<u8>); 12] = [
        ("invalid_json", "", b"{\"policy_variant\":".into()),
        ("invalid_json", "", format!("{FIXED}{FIXED}").into()),
        ("invalid_json", "", utf16("")),
        ("not_utf8", "", utf16("\u{feff}")),
        ("not_utf8", "", b"{\"policy_variant\":\"fixed_v1\",\"city\":\"K\xf6ln\"}".into()),
        ("empty_body", "", vec![]),
        ("not_an_object", "", b"[{}]".into()),
        (
            "too_deep",
            "",
            format!("{{\"a\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000)).into(),
        ),
        ("too_large", "", padded((1 << 20) + 1).into()),
        ("too_large", gzipped, gzip(padded((1 << 20) + 1))),
        ("encoding", gzipped, FIXED.into()),
        ("encoding", "content-encoding: br\r\n", FIXED.into()),
    ];
    for (reason, headers, body) in bodies {
        let count = || sordino.metric("uninspected_total", &[&format!("reason={reason}")]);
        let before = count();
        assert_eq!(sordino.call(post(headers, &body)).status(), 200, "{reason}");
        let got = upstream.one();
        assert!(got.body == body && got.own_headers().is_empty(), "{reason}");
        assert_eq!(count(), before + 1, "{reason}");
    }
    let log = sordino.stop();
    assert_eq!(log.iter().map(|line| &line["event"]).collect::<Vec<_>>(), ["draining", "stopped"]);
}

#[test]
fn the_inspection_limit_is_exact_with_a_length_and_in_chunks() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    for size in [1 << 20, (1 << 20) + 1, 3 << 20] {
        let body = padded(size);
        let filled = format!("{}{}", &body[..size - 1], &FILLED[FIXED.len() - 1..]);
        for request in [post("", &body), chunked(body.as_bytes())] {
            assert_eq!(sordino.call(request).status(), 200);
            assert!(
                upstream.one().text() == if size == 1 << 20 { &filled } else { &body },
                "{size}"
            );
        }
    }
}

#[test]
fn a_gibibyte_upload_streams_through_at_the_pace_of_the_service() {
    const SIZE: u64 = 1 << 30;
    let may_read = Arc::new(Barrier::new(2));
    let gate = may_read.clone();
    let upstream = Upstream::raw(move |mut wire| {
        let Some(_) = wire.head() else { return };
        gate.wait();
        let received = io::copy(&mut wire.0.by_ref().take(SIZE), &mut io::sink()).unwrap();
        wire.send(format!("HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\n{received}"));
    });
    let sordino = Sordino::before(upstream.address);
    let mut wire = sordino.connect();
    wire.send(format!("POST {PATH} HTTP/1.1\r\nhost: t\r\ncontent-length: {SIZE}\r\n\r\n"));

    // While the service does not read, a proxy that holds nothing has to stop reading too.
    let (block, mut sent) = (vec![b' '; 1 << 20], 0);
    wire.stream().set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    while let Ok(written) = wire.stream().write(&block) {
        sent += written;
        assert!(sent < 256 << 20, "more was taken than the kernel's buffers can hold");
    }
    wire.stream().set_write_timeout(None).unwrap();
    may_read.wait();
    wire.send(&block[sent % block.len()..]);
    (sent / block.len() + 1..1024).for_each(|_| _ = wire.send(&block));
    assert_eq!(wire.response().text(), SIZE.to_string());
}

#[test]
fn a_head_past_its_limits_gets_431() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    for headers in [format!("cookie: {}\r\n", "c".repeat(500_000)), "x: 1\r\n".repeat(1001)] {
        assert_eq!(sordino.call(post(&headers, FIXED)).status(), 431);
    }
    until("both are counted", || {
        sordino.metric("caller_errors_total", &["reason=head_too_large"]) == 2
    });
}

#[test]
fn idle_and_slow_callers_are_let_go() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(
        upstream.address,
        json!({"limits": {"idle_timeout": "1s", "caller_timeout": "300ms"}}),
    );
    let (mut silent, mut mid_head, mut idle) =
        (sordino.connect(), sordino.connect(), sordino.connect());
    mid_head.send("POST /v1/decide HTTP/1.1\r\nhost");
    idle.call(post("", FIXED));
    for path in [PATH, "/upload"] {
        let response =
            sordino.call(format!("POST {path} HTTP/1.1\r\nhost: t\r\ncontent-length: 9\r\n\r\n{{"));
        assert_eq!((response.status(), response.header("connection")), (408, Some("close")));
    }
    assert!(
        [silent.until_closed(), mid_head.until_closed(), idle.until_closed()]
            .iter()
            .all(Vec::is_empty)
    );
    assert_eq!(sordino.metric("caller_errors_total", &["reason=body_timeout"]), 2);
    assert_eq!(sordino.metric("upstream_errors_total", &[]), 0);
}

#[test]
fn a_caller_that_does_not_read_is_let_go_with_its_upstream_connection() {
    let upstream = Upstream::answering(|_, wire| {
        wire.send("HTTP/1.1 200 OK\r\ncontent-length: 999999999999\r\n\r\n");
        let _ = io::copy(&mut io::repeat(0), &mut wire.stream());
    });
    let sordino = Sordino::with(upstream.address, json!({"limits": {"caller_timeout": "200ms"}}));
    let mut wire = sordino.connect();
    wire.send(post("", FIXED));
    upstream.one();
    until("both connections close", || {
        upstream.open() == 0 && sordino.metric("connections", &[]) == 0
    });
}

#[test]
fn a_silent_response_or_tunnel_ends_at_the_stream_timeout() {
    let upstream = Upstream::answering(|request, wire| {
        wire.send(match request.header("upgrade") {
            Some(_) => {
                "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: x\r\n\r\n"
            }
            None => "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n",
        });
    });
    let sordino = Sordino::with(upstream.address, json!({"limits": {"stream_timeout": "200ms"}}));
    assert!(!sordino.decide(FIXED).complete);
    let mut wire = sordino.connect();
    assert_eq!(
        wire.call("GET / HTTP/1.1\r\nhost: t\r\nconnection: upgrade\r\nupgrade: x\r\n\r\n")
            .status(),
        101
    );
    assert_eq!(wire.until_closed(), b"");
    until("the upstream connections close", || upstream.open() == 0);
}

#[test]
fn large_bodies_are_judged_beside_the_worker_as_small_ones_are_on_it() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let (body, strict) = (padded(300_000), padded(300_000).replace("fixed_v1", "thompson_strict"));
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                sordino.connect().send(post("", &strict));
                assert_eq!(sordino.decide(&strict).status(), 422);
                assert_eq!(sordino.decide(&body).status(), 200);
                assert_eq!(
                    sordino.call(post("content-encoding: gzip\r\n", gzip(&body))).status(),
                    200
                );
            });
        }
    });
    let arrived = upstream.take();
    assert!(
        arrived.len() == 8
            && arrived.iter().all(|it| it.header("sordino-treatment") == Some("fill"))
    );
    until("a caller that left holds nothing", || sordino.metric("requests_in_flight", &[]) == 0);
}

#[cfg(target_os = "linux")]
#[test]
fn a_small_body_that_inflates_to_a_large_one_is_judged_beside_the_worker_whatever_it_claims() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    // The worker starts a helper thread only when it has work for one.
    let helpers = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", sordino.pid())).unwrap();
        let niceness =
            |stat: String| stat.rsplit_once(") ").unwrap().1.split(' ').nth(16).unwrap().to_owned();
        let stats =
            threads.filter_map(|it| std::fs::read_to_string(it.ok()?.path().join("stat")).ok());
        stats.map(niceness).collect::<std::collections::BTreeSet<_>>().len() - 1
    };
    // The last member says that the body inflates to nothing.
    for (body, is_beside) in [(gzip(FIXED), 0), ([gzip(padded(1 << 20)), gzip("")].concat(), 1)] {
        assert_eq!(sordino.call(post("content-encoding: gzip\r\n", body)).status(), 200);
        assert_eq!(
            (upstream.one().header("sordino-treatment"), helpers()),
            (Some("fill"), is_beside)
        );
    }
}
