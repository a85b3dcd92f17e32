//! One caller's trouble stays its own, and its leaving reaches the service. Each test that can runs
//! straight to the service too.

use std::net::Shutdown;
use std::time::Duration;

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
        wire.send(if wire.is_quiet() { OK } else { "" });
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
