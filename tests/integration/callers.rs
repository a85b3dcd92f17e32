//! One caller's trouble stays its own, its leaving reaches the service, and the service's death
//! reaches it. Each test that can runs straight to the service too.

use std::net::{Shutdown, SocketAddr};
use std::sync::mpsc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;

use crate::support::*;

fn patient(upstream: &Upstream) -> Sordino {
    let timeouts = json!({"idle_timeout": "1h", "timeout": "1h"});
    Sordino::with(upstream.address, json!({"upstream": timeouts, "shutdown": {"timeout": "1h"}}))
}

/// Lets more time pass than a half-close may follow its request by.
fn wait_a_while() {
    std::thread::sleep(Duration::from_millis(400));
}

#[test]
fn a_connection_that_the_service_drops_after_one_callers_request_costs_no_other_its_own() {
    // As uvicorn does when a background task fails, it closes while the next request is under way.
    let upstream = Upstream::raw(|mut wire| {
        let mut doomed = false;
        while let Some(mut request) = wire.head().filter(|_| !doomed) {
            wire.read_body(&mut request, false);
            doomed = request.text() == LOST;
            wire.send(OK);
        }
    });
    let sordino = patient(&upstream);
    for address in [upstream.address, sordino.address] {
        let (mut a, mut b) = (Wire::to(address), Wire::to(address));
        assert_eq!([a.call(post("", LOST)).status(), b.call(post("", FIXED)).status()], [200; 2]);
    }
}

#[test]
fn each_caller_keeps_one_connection_of_its_own_unless_sharing_is_asked_for() {
    for (share, connections) in [(false, 3), (true, 1)] {
        let upstream = Upstream::start();
        let settings = json!({"idle_timeout": "1h", "share_connections": share});
        let sordino = Sordino::with(upstream.address, json!({"upstream": settings}));
        (0..3).for_each(|_| sordino.decide_all([FIXED; 5]));
        assert_eq!(upstream.accepted(), connections);
        until("those of callers that have gone are closed", || {
            upstream.open() == usize::from(share)
        });
    }
}

#[test]
fn a_caller_that_leaves_a_hanging_service_holds_nothing_however_it_leaves() {
    let upstream = Upstream::answering(|request, wire| {
        if request.header("x-begin").is_some() {
            wire.send("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n");
        }
        if request.header("x-deaf").is_some() {
            std::thread::sleep(PATIENCE * 2);
        }
    });
    let sordino = patient(&upstream);
    let holds_nothing =
        || ["connections", "requests_in_flight"].map(|name| sordino.metric(name, &[])) == [0, 0];
    type Step = fn(&mut Wire);
    let ways: [(&str, Step); 6] = [
        ("", |_| {}),
        ("", |_| wait_a_while()),
        ("", |wire| {
            wait_a_while();
            socket2::SockRef::from(wire.stream()).set_linger(Some(Duration::ZERO)).unwrap();
        }),
        ("", |wire| _ = wire.send(GET)),
        ("x-deaf: 1\r\n", |_| wait_a_while()),
        ("x-deaf: 1\r\nx-begin: 1\r\n", |wire| {
            wire.head().unwrap();
            wait_a_while();
        }),
    ];
    for (headers, before_closing) in ways {
        before_closing(sordino.connect().send(post(headers, FIXED)));
        upstream.one();
        until("its connection and its request are gone", holds_nothing);
        until("the service hears of it", || upstream.open() == 0 || !headers.is_empty());
    }
    assert_eq!(sordino.metric("caller_errors_total", &["reason=left"]), 5);
    assert_eq!(sordino.metric("upstream_errors_total", &[]), 0);
    assert_eq!(events(&sordino.stop(), "stopped")[0]["connections_cut"], 0);
}

#[test]
fn a_half_close_right_behind_the_request_gets_its_answer_and_the_service_sees_no_close() {
    let upstream = Upstream::answering(|_, wire| {
        wait_a_while();
        wire.stream().set_nonblocking(true).unwrap();
        let is_open = wire.stream().peek(&mut [0]).is_err();
        wire.stream().set_nonblocking(false).unwrap();
        wire.send(if is_open { OK } else { "" });
    });
    let sordino = patient(&upstream);
    for body in [FIXED.into(), padded(3 << 20)] {
        let mut wire = sordino.connect();
        wire.send(post("", body)).stream().shutdown(Shutdown::Write).unwrap();
        let response = wire.response();
        assert_eq!((&*response.first_line, response.text()), ("HTTP/1.1 200 OK", "ok"));
    }
}

#[test]
fn a_later_half_close_reaches_the_service_which_may_still_answer() {
    let upstream = Upstream::answering(|_, wire| {
        wire.until_closed();
        wire.send(OK);
    });
    let sordino = patient(&upstream);
    for address in [upstream.address, sordino.address] {
        let mut wire = Wire::to(address);
        wire.send(post("", FIXED));
        upstream.one();
        wait_a_while();
        wire.stream().shutdown(Shutdown::Write).unwrap();
        assert_eq!(wire.response().text(), "ok");
    }
}

fn idle_callers(address: SocketAddr) -> Vec<Wire> {
    let mut wires: Vec<_> = (0..5).map(|_| Wire::to(address)).collect();
    assert!(wires.iter_mut().all(|wire| wire.call(post("", FIXED)).status() == 200));
    wires
}

#[test]
fn the_services_death_closes_idle_callers_before_any_request_fails() {
    let upstream = Upstream::start();
    let sordino = patient(&upstream);
    let mut wires = [upstream.address, sordino.address].map(idle_callers);
    let mut unused = sordino.connect();
    let http2 = RUNTIME.block_on(Http2Client::connect(sordino.address));
    until("all are accepted", || sordino.metric("connections", &[]) == 7);
    upstream.die();
    assert!(
        wires.iter_mut().flatten().chain([&mut unused]).all(|wire| wire.until_closed().is_empty())
    );
    until("HTTP/2 gets a GOAWAY", || http2.connection.is_finished());
    assert_eq!(sordino.metric("responses_total", &["origin=sordino"]), 0);
}

#[test]
fn with_no_connection_left_to_notice_a_death_one_failure_sends_every_caller_away() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, json!({"upstream": {"idle_timeout": "1ms"}}));
    let mut wires = idle_callers(sordino.address);
    until("sordino closes its idle connections", || upstream.open() == 0);
    upstream.die();
    let response = wires[0].call(post("", FIXED));
    assert_eq!((response.status(), response.header("connection")), (502, Some("close")));
    assert!(wires.iter_mut().all(|wire| wire.until_closed().is_empty()));
}

#[test]
fn a_request_in_flight_still_gets_its_answer_when_the_service_stops_listening() {
    let (proceed, wait) = mpsc::channel();
    let wait = Mutex::new(wait);
    let upstream = Upstream::answering(move |_, wire| {
        wire.send(wait.lock().recv().map_or("", |()| OK));
    });
    let sordino = patient(&upstream);
    let mut busy = sordino.connect();
    busy.send(post("", FIXED));
    upstream.one();
    let address = upstream.address;
    drop(upstream);
    until("the port closes", || std::net::TcpStream::connect(address).is_err());
    assert_eq!(sordino.decide(FIXED).status(), 502);
    proceed.send(()).unwrap();
    assert_eq!((busy.response().text(), busy.until_closed()), ("ok", vec![]));
}
