//! A close is passed on, both ways, and sordino gives up no sooner than the service would.

use std::net::SocketAddr;
use std::sync::mpsc;

use http::Request;
use serde_json::json;

use crate::support::*;

const CLOSING: &str = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\nok";

/// It closes each connection with its tenth answer, to shed it to other pods.
fn shedding() -> Upstream {
    Upstream::raw(|mut wire| {
        for number in 1..=10 {
            let Some(mut request) = wire.head() else { return };
            wire.read_body(&mut request, false);
            wire.send(if number == 10 { CLOSING } else { OK });
        }
    })
}

/// The calls that each pod gets from one caller, behind a balancer of connections.
fn calls_by_pod(pods: [SocketAddr; 2]) -> [usize; 2] {
    let (mut calls, mut pod, mut wire) = ([0; 2], 0, Wire::to(pods[0]));
    for _ in 0..60 {
        calls[pod] += 1;
        if wire.call(post("", FIXED)).header("connection") == Some("close") {
            assert_eq!(wire.until_closed(), b"");
            pod = 1 - pod;
            wire = Wire::to(pods[pod]);
        }
    }
    calls
}

#[test]
fn the_services_close_moves_its_caller_to_another_pod_unless_connections_are_shared() {
    let services = [shedding(), shedding()];
    assert_eq!(calls_by_pod(services.each_ref().map(|it| it.address)), [30, 30]);
    for (share, calls) in [(false, [30, 30]), (true, [60, 0])] {
        let settings = json!({"upstream": {"share_connections": share, "idle_timeout": "1h"}});
        let pods = services.each_ref().map(|it| Sordino::with(it.address, settings.clone()));
        assert_eq!(calls_by_pod(pods.each_ref().map(|it| it.address)), calls);
    }
}

#[test]
fn an_http2_caller_outlasts_the_closes_of_an_http1_service() {
    let service = shedding();
    let sordino = Sordino::before(service.address);
    let client = RUNTIME.block_on(Http2Client::connect(sordino.address));
    for _ in 0..25 {
        let request = Request::get("http://t/").body(Http2Client::full("")).unwrap();
        assert_eq!(RUNTIME.block_on(client.call(request)).status, 200);
    }
}

#[test]
fn a_goaway_ends_the_callers_connection_gracefully_in_both_versions() {
    let service = GoingAway::after(1);
    let sordino =
        Sordino::with(service.upstream.address, json!({"upstream": {"protocol": "http2"}}));
    for address in [service.upstream.address, sordino.address] {
        let client = RUNTIME.block_on(Http2Client::connect(address));
        let request = Request::post("http://t/").body(Http2Client::full("hi")).unwrap();
        assert_eq!(RUNTIME.block_on(client.call(request)).body, "hi");
        until("the connection ends", || client.connection.is_finished());
        assert!(RUNTIME.block_on(client.connection).unwrap().is_ok());
    }
    let response = sordino.decide(FIXED);
    assert_eq!((response.text(), response.header("connection")), (FILLED, Some("close")));
}

#[test]
fn a_callers_close_reaches_the_service_unless_connections_are_shared() {
    for (share, request, arrives) in [
        (false, "GET / HTTP/1.1\r\nconnection: x, Close\r\n\r\n", Some("close")),
        (false, "GET / HTTP/1.0\r\n\r\n", Some("close")),
        (false, "GET / HTTP/1.0\r\nconnection: keep-alive\r\n\r\n", None),
        (false, GET, None),
        (true, "GET / HTTP/1.1\r\nconnection: close\r\n\r\n", None),
    ] {
        let upstream = Upstream::start();
        let sordino =
            Sordino::with(upstream.address, json!({"upstream": {"share_connections": share}}));
        assert_eq!(sordino.call(request).status(), 200);
        assert_eq!(upstream.one().header("connection"), arrives, "{request}");
        until("a service that ignores it is closed", || arrives.is_none() || upstream.open() == 0);
    }
}

#[test]
fn by_default_every_wait_for_the_service_or_for_a_next_request_is_as_long_as_a_streams() {
    let upstream = Upstream::answering(|_, _| {});
    let shown = Sordino::before(upstream.address).get("/status.json").json()["config"].take();
    assert_eq!([&shown["upstream"]["timeout"], &shown["limits"]["idle_timeout"]], ["1h"; 2]);
    let sordino = Sordino::with(upstream.address, json!({"limits": {"stream_timeout": "200ms"}}));
    assert_eq!(sordino.decide(FIXED).status(), 504);
}

#[test]
fn a_head_that_has_begun_has_the_caller_timeout_and_an_idle_connection_has_not() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, json!({"limits": {"caller_timeout": "300ms"}}));
    let [mut silent, mut idle, mut first, mut preface, mut second] =
        [(); 5].map(|()| sordino.connect());
    for wire in [&mut idle, &mut second] {
        assert_eq!(wire.call(GET).status(), 200);
    }
    first.send("POST /v1/decide HTTP/1.1\r\nhost");
    preface.send("PRI * HT");
    second.send("GET /");
    assert!([first, preface, second].iter_mut().all(|wire| wire.until_closed().is_empty()));
    assert_eq!([silent.call(GET).status(), idle.call(GET).status()], [200; 2]);
}

#[test]
fn at_the_limit_the_connection_that_has_been_idle_longest_makes_room() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, json!({"limits": {"max_connections": 3}}));
    let (mut first, mut second) = (sordino.connect(), sordino.connect());
    let http2 = RUNTIME.block_on(Http2Client::connect(sordino.address));
    until("all are accepted", || sordino.metric("connections", &[]) == 3);
    assert_eq!(first.call(GET).status(), 200);

    let mut newcomers = [sordino.connect()];
    assert_eq!((newcomers[0].call(GET).status(), second.until_closed()), (200, vec![]));
    assert!(first.is_quiet() && !http2.connection.is_finished());
    assert_eq!(sordino.call(GET).status(), 200);
    until("HTTP/2 is next", || http2.connection.is_finished());
    assert_eq!(first.call(GET).status(), 200);
    assert_eq!(sordino.metric("connections_closed_total", &["reason=connection_limit"]), 2);
    assert_eq!(sordino.metric("connections_refused_total", &[]), 0);
}

#[test]
fn at_the_limit_with_none_idle_the_answer_is_503_and_open_connections_go_on() {
    let (proceed, wait) = mpsc::channel();
    let wait = parking_lot::Mutex::new(wait);
    let upstream = Upstream::answering(move |request, wire| match request.header("upgrade") {
        Some(_) => {
            _ = wire.send("HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: x\r\n\r\n")
        }
        None => _ = wire.send(wait.lock().recv().map_or("", |()| OK)),
    });
    let sordino = Sordino::with(upstream.address, json!({"limits": {"max_connections": 2}}));
    let [mut tunnel, mut busy] = [sordino.connect(), sordino.connect()];
    tunnel.call("GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: x\r\n\r\n");
    busy.send(GET);
    until("both have arrived", || upstream.accepted() == 2);
    let refused = sordino.decide(FIXED);
    assert_eq!(
        (refused.status(), &refused.json()["detail"]),
        (503, &json!("Too many connections are open."))
    );
    assert_eq!(sordino.metric("connections_refused_total", &[]), 1);
    assert_eq!(sordino.metric("responses_total", &["status=503", "origin=sordino"]), 1);
    proceed.send(()).unwrap();
    assert!(busy.response().status() == 200 && tunnel.is_quiet());
}
