//! What callers can make sordino hold, and what happens past that.

use http::Request;
use serde_json::json;

use crate::support::*;

/// It never answers a request that has `x-hold`.
fn holding() -> Upstream {
    Upstream::answering(|request, wire| {
        wire.send(if request.header("x-hold").is_some() { "" } else { OK });
    })
}

#[track_caller]
fn assert_judged(sordino: &Sordino, upstream: &Upstream, size: usize) {
    let (request, mut wire) = (post("x-small: 1\r\n", padded(size)), sordino.connect());
    // In two parts, so that it has to be gathered.
    let (first, last) = request.split_at(request.len() - 9);
    wire.send(first);
    sordino.call(GET);
    assert_eq!(wire.call(last).status(), 200);
    let arrived = upstream.take().into_iter().find(|request| request.header("x-small").is_some());
    assert_eq!(arrived.unwrap().header("sordino-treatment"), Some("fill"), "{size}");
}

#[test]
fn uploads_that_pause_use_up_the_buffers_for_large_bodies_only() {
    let upstream = holding();
    let sordino = Sordino::before(upstream.address);
    let request = post("", padded(1 << 20));
    let mut paused: Vec<_> = (0..64).map(|_| sordino.connect()).collect();
    paused.iter_mut().for_each(|wire| _ = wire.send(&request[..600_000]));
    until("a quarter of them are streamed", || {
        sordino.metric("uninspected_total", &["reason=buffer_full"]) >= 16
    });
    assert_judged(&sordino, &upstream, 300);
    assert_judged(&sordino, &upstream, 100_000);
    assert_eq!(sordino.decide(r#"{"policy_variant":"thompson_strict"}"#).status(), 422);
    assert!(paused.iter_mut().all(|wire| wire.call(&request[600_000..]).status() == 200));
    assert_judged(&sordino, &upstream, 1 << 20);
}

#[test]
fn with_no_resends_a_body_that_has_been_written_frees_its_share_of_the_buffers() {
    let upstream = holding();
    let limits = json!({"max_body_bytes": "64KiB", "max_buffered_bytes": "64KiB"});
    let sordino =
        Sordino::with(upstream.address, json!({"limits": limits, "safeguard": {"resend": false}}));
    let mut waiting: Vec<_> = (0..20).map(|_| sordino.connect()).collect();
    for wire in &mut waiting {
        wire.send(post("x-hold: 1\r\n", padded(64_000)));
        assert_eq!(upstream.one().header("sordino-treatment"), Some("fill"));
        // The service can have the last byte before the worker is back from writing it.
        sordino.call(GET);
        upstream.one();
    }
}

#[test]
fn an_idle_connection_gives_its_buffers_back_and_works_again() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let before = sordino.metric("memory_bytes", &[]);
    let large = post(&format!("x: {}\r\n", "x".repeat(50_000)), padded(200 << 10));
    let mut wires: Vec<_> = (0..100).map(|_| sordino.connect()).collect();
    let (start, rest) = GET.split_at(20);
    for (number, wire) in wires.iter_mut().enumerate() {
        assert_eq!(wire.call(&large).status(), 200);
        wire.send(if number < 5 { start } else { "" });
    }
    until("each holds less than one of hyper's buffers", || {
        sordino.metric("memory_bytes", &[]) < before + 100 * 8192
    });
    for (number, wire) in wires.iter_mut().enumerate() {
        assert_eq!(wire.call(if number < 5 { rest } else { GET }).text(), "ok");
    }
}

#[test]
fn as_memory_fills_large_heads_get_503_and_small_requests_are_still_judged() {
    let upstream = holding();
    let sordino = Sordino::with(upstream.address, json!({"limits": {"max_memory_bytes": "16MiB"}}));
    let large = format!("x: {}\r\n", "x".repeat(100 << 10));
    let refused = || sordino.metric("requests_refused_total", &["reason=memory_limit"]);
    let mut waiting = Vec::new();
    while refused() == 0 {
        assert!(waiting.len() < 200, "nothing is refused");
        waiting.push_mut(sordino.connect()).send(post(&format!("x-hold: 1\r\n{large}"), FIXED));
        until("it is forwarded or refused", || !upstream.take().is_empty() || refused() > 0);
    }
    let response = waiting.last_mut().unwrap().response();
    assert_eq!((response.status(), response.header("retry-after")), (503, Some("1")));
    assert_eq!(sordino.logged("overloaded")["reason"], "memory_limit");
    assert_judged(&sordino, &upstream, 300);
    drop(waiting);
    until("there is room again", || sordino.call(post(&large, FIXED)).status() == 200);
}

#[test]
fn while_memory_is_short_large_bodies_still_pass_whole_in_both_versions() {
    let echo = Http2Server::start(async |request| {
        let body = http_body_util::BodyExt::collect(request).await.unwrap().to_bytes();
        Ok(http::Response::new(Http2Client::full(body)))
    });
    let changes =
        json!({"upstream": {"protocol": "http2"}, "limits": {"max_memory_bytes": "8MiB"}});
    let sordino = Sordino::with(echo.address, changes);
    let mut ballast = Vec::new();
    while sordino.metric("memory_bytes", &[]) < 5 << 20 {
        ballast.push_mut(sordino.connect()).send(&post("", padded(16_000))[..15_000]);
        // A whole exchange on the same worker shows that those bytes have been read.
        sordino.call(GET);
    }
    let body: Vec<u8> = (0..2_000_000).map(|n| (n % 251) as u8).collect();
    let response = sordino.decide(&body);
    assert!(response.body == body, "{:.300}", String::from_utf8_lossy(&response.body));
    let request = Request::put("http://t/").body(Http2Client::full(body.clone())).unwrap();
    let called =
        RUNTIME.block_on(async { Http2Client::connect(sordino.address).await.call(request).await });
    assert!(called.body == body);
}

#[test]
fn past_the_limit_on_requests_further_streams_get_503_and_other_callers_do_not() {
    let upstream = holding();
    let sordino = Sordino::with(upstream.address, json!({"limits": {"max_requests": 8}}));
    let client = RUNTIME.block_on(Http2Client::connect(sordino.address));
    let held =
        || Request::get("http://t/").header("x-hold", "1").body(Http2Client::full("")).unwrap();
    let waiting: Vec<_> = (0..4).map(|_| client.call(held())).collect();
    until("four are in flight", || upstream.open() == 4);
    assert_eq!(RUNTIME.block_on(client.call(held())).status, 503);
    let grpc = grpc_request("/").body(Http2Client::full("")).unwrap();
    assert_eq!(RUNTIME.block_on(client.call(grpc)).grpc_status(), 14);
    assert_eq!(sordino.decide(FIXED).status(), 200);
    assert_eq!(sordino.metric("requests_refused_total", &["reason=request_limit"]), 2);
    drop(waiting);
    until("their permits are back", || sordino.metric("requests_in_flight", &[]) == 0);
}
