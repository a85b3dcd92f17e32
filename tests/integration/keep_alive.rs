//! Idle connections to the service last as long as it allows. The waits here are what is tested.

use std::net::TcpListener;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::support::*;

/// More than a connection is reused for at first.
const PAUSE: Duration = Duration::from_millis(1100);

/// It closes a connection that has been idle for `keep_alive`, and answers with `headers`.
fn keeping(keep_alive: Duration, headers: &'static str) -> Upstream {
    Upstream::answering(move |_, wire| {
        wire.stream().set_read_timeout(Some(keep_alive)).unwrap();
        wire.send(format!("HTTP/1.1 200 OK\r\n{headers}content-length: 0\r\n\r\n"));
    })
}

/// The new connections that a caller causes by a request, a pause and another request.
fn dials(sordino: &Sordino, upstream: &Upstream, pause: Duration) -> usize {
    let (before, mut wire) = (upstream.accepted(), sordino.connect());
    assert_eq!(wire.call(GET).status(), 200);
    sleep(pause);
    assert_eq!(wire.call(post("", FIXED)).status(), 200);
    upstream.accepted() - before
}

#[test]
fn a_stated_time_is_believed_at_once_and_a_configured_one_beats_it() {
    let upstream = keeping(PATIENCE, "keep-alive: timeout=30\r\n");
    for (idle_timeout, expected) in [("auto", 1), ("900ms", 2)] {
        let sordino =
            Sordino::with(upstream.address, json!({"upstream": {"idle_timeout": idle_timeout}}));
        assert_eq!(dials(&sordino, &upstream, PAUSE), expected);
    }
}

#[test]
fn an_unstated_time_is_learned_from_one_retired_connection() {
    let upstream = keeping(Duration::from_secs(4), "");
    let sordino = Sordino::before(upstream.address);
    let mut wires = [(); 3].map(|()| sordino.connect());
    assert!(wires.iter_mut().all(|wire| wire.call(GET).status() == 200));
    until("two are closed, and one is left open", || upstream.open() == 1);
    until("the service closes that", || upstream.open() == 0);
    assert_eq!(dials(&sordino, &upstream, PAUSE), 1);
    assert_eq!(dials(&sordino, &upstream, Duration::from_millis(3500)), 2, "there is a margin");
}

#[test]
fn the_retired_connection_closes_with_its_caller() {
    let upstream = keeping(PATIENCE * 2, "");
    let sordino = Sordino::before(upstream.address);
    let mut wire = sordino.connect();
    assert_eq!(wire.call(GET).status(), 200);
    sleep(PAUSE);
    assert_eq!(upstream.open(), 1);
    drop(wire);
    until("it is closed", || upstream.open() == 0);
}

#[test]
fn a_time_that_is_shorter_than_the_first_guess_is_learned_too() {
    let upstream = keeping(Duration::from_millis(600), "");
    let sordino = Sordino::before(upstream.address);
    assert_eq!(dials(&sordino, &upstream, Duration::from_millis(800)), 2);
    assert_eq!(dials(&sordino, &upstream, Duration::from_millis(550)), 2);
}

#[test]
fn a_server_that_takes_one_connection_at_a_time_is_not_blocked_by_the_retired_one() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let sordino = Sordino::before(listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut wire = Wire::over(stream.unwrap());
            wire.stream().set_read_timeout(None).unwrap();
            while wire.head().is_some() {
                wire.send(OK);
            }
        }
    });
    let mut wire = sordino.connect();
    assert_eq!(wire.call(GET).status(), 200);
    sleep(PAUSE);
    assert_eq!(wire.call(GET).status(), 200);
}
