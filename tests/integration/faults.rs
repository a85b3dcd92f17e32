//! A service, or a machine, that misbehaves.

use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;

use crate::support::*;

#[track_caller]
fn assert_problem(response: &Message, status: u16) {
    assert_eq!(
        (response.status(), response.header("content-type")),
        (status, Some("application/problem+json"))
    );
    assert_eq!(response.json()["status"], status);
}

#[test]
fn each_failure_of_the_service_is_a_502_that_is_logged_or_in_a_logged_count() {
    let upstream = Upstream::hanging_up();
    let sordino = Sordino::before(upstream.address);
    (0..500).for_each(|_| assert_problem(&sordino.decide(FIXED), 502));
    assert_eq!((sordino.get("/healthz").status(), sordino.get("/readyz").status()), (200, 200));
    assert_eq!(sordino.metric("responses_total", &["status=502", "origin=sordino"]), 500);

    let log = sordino.stop();
    let (errors, summaries) = (events(&log, "upstream_error"), events(&log, "error_summary"));
    let suppressed: u64 = summaries.iter().map(|line| line["suppressed"].as_u64().unwrap()).sum();
    assert!(
        errors.len() < 10 && errors[0]["error"].as_str().unwrap().contains("without an answer")
    );
    assert_eq!(errors.len() as u64 + suppressed, 500);
}

#[test]
fn connections_that_the_upstream_closed_while_idle_or_in_a_restart_cost_no_request() {
    let open = Arc::new(Mutex::new(Vec::new()));
    let streams = open.clone();
    let upstream = Upstream::answering(move |_, wire| {
        streams.lock().push(wire.stream().try_clone().unwrap());
        wire.send(OK);
    });
    let sordino = Sordino::with(upstream.address, json!({"upstream": {"idle_timeout": "1h"}}));
    let mut wire = sordino.connect();
    for _ in 0..50 {
        assert_eq!(wire.call(post("", FIXED)).status(), 200);
        open.lock().drain(..).for_each(|stream| stream.shutdown(Shutdown::Both).unwrap());
    }
    assert_eq!(upstream.take().len(), 50);
}

#[test]
fn no_connection_is_reused_after_a_500() {
    let upstream = Upstream::answering(|request, wire| {
        wire.send(if request.text() == LOST {
            "HTTP/1.1 500 Oops\r\ncontent-length: 0\r\n\r\n"
        } else {
            OK
        });
    });
    let sordino = Sordino::before(upstream.address);
    let mut wire = sordino.connect();
    let statuses = [LOST, FIXED].map(|body| wire.call(post("", body)).status());
    assert_eq!((statuses, upstream.accepted()), ([500, 200], 2));
}

#[test]
fn a_written_post_is_never_sent_again_but_a_get_is() {
    // Each connection answers one request, and resets when the next has arrived.
    let arrived = Arc::new(Mutex::new(Vec::new()));
    let log = arrived.clone();
    let upstream = Upstream::raw(move |mut wire| {
        for answers in [true, false] {
            let Some(mut request) = wire.head() else { return };
            wire.read_body(&mut request, false);
            log.lock().push(request.first_line[..3].to_owned());
            wire.send(if answers { OK } else { "" });
        }
        socket2::SockRef::from(wire.stream()).set_linger(Some(Duration::ZERO)).unwrap();
    });
    let sordino = Sordino::with(upstream.address, json!({"upstream": {"idle_timeout": "1h"}}));
    let mut wire = sordino.connect();
    assert_eq!(wire.call(post("", FIXED)).status(), 200);
    assert_eq!(wire.call(GET).status(), 200);
    assert_problem(&wire.call(post("", FIXED)), 502);
    assert_eq!(wire.until_closed(), b"", "the caller loses its connection, as it would directly");
    assert_eq!(*arrived.lock(), ["POS", "GET", "GET", "POS"]);
    assert_eq!(sordino.metric("upstream_errors_total", &["reason=closed"]), 1);
}

#[test]
fn an_answer_that_is_not_http_gives_502() {
    let upstream = Upstream::answering(|_, wire| {
        wire.send("SSH-2.0\r\n\r\n");
    });
    let sordino = Sordino::before(upstream.address);
    assert_problem(&sordino.decide(FIXED), 502);
    assert_eq!(sordino.logged("upstream_error")["reason"], "protocol");
}

#[test]
fn an_upstream_that_hangs_gives_504_and_loses_its_connection() {
    let upstream = Upstream::answering(|_, _| {});
    let sordino = Sordino::with(upstream.address, json!({"upstream": {"timeout": "200ms"}}));
    assert_problem(&sordino.decide(FIXED), 504);
    until("the connections close", || upstream.accepted() == 1 && upstream.open() == 0);
}

#[test]
fn the_upstream_timeout_starts_at_the_end_of_the_request() {
    let upstream = Upstream::answering(|request, wire| {
        wire.send(if request.text() == "slow" { OK } else { "" });
    });
    let sordino = Sordino::with(upstream.address, json!({"upstream": {"timeout": "500ms"}}));
    let mut slow = sordino.connect();
    slow.send("POST /upload HTTP/1.1\r\nhost: t\r\ncontent-length: 4\r\n\r\nsl");
    // Three time-outs pass, one after the other, while the upload is unfinished.
    (0..3).for_each(|_| assert_problem(&sordino.decide(FIXED), 504));
    assert_eq!(slow.call("ow").status(), 200);
}

#[test]
fn an_upstream_that_stops_reading_an_upload_gives_504() {
    let (listener, mut request) =
        (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), post("", vec![0; 64 << 20]));
    let sordino =
        Sordino::with(listener.local_addr().unwrap(), json!({"upstream": {"timeout": "300ms"}}));
    request[..3].copy_from_slice(b"PUT");
    assert_problem(&sordino.call(request), 504);
}

#[test]
fn an_early_answer_to_a_large_upload_reaches_the_caller() {
    let upstream = Upstream::raw(|mut wire| {
        wire.head().unwrap();
        wire.send("HTTP/1.1 413 Too Large\r\nconnection: close\r\ncontent-length: 2\r\n\r\nno")
            .until_closed();
    });
    let sordino = Sordino::before(upstream.address);
    let response = sordino.decide(vec![b' '; 32 << 20]);
    assert_eq!(
        (response.status(), response.text(), response.header("connection")),
        (413, "no", Some("close"))
    );
}

#[test]
fn an_early_answer_also_reaches_a_caller_that_pauses_between_its_writes() {
    // As nginx does, it goes on reading.
    let upstream = Upstream::raw(|mut wire| {
        wire.head().unwrap();
        wire.send("HTTP/1.1 413 Too Large\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
            .until_closed();
    });
    let sordino = Sordino::before(upstream.address);
    for address in [upstream.address, sordino.address] {
        let mut wire = Wire::to(address);
        wire.send("PUT / HTTP/1.1\r\nhost: t\r\ncontent-length: 3\r\n\r\n");
        for _ in 0..3 {
            std::thread::sleep(Duration::from_millis(400));
            std::io::Write::write_all(&mut wire.stream(), b"x").unwrap();
        }
        assert_eq!(wire.response().status(), 413);
    }
}

#[test]
fn a_truncated_request_frees_its_upstream_connection_at_once() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let mut wire = sordino.connect();
    wire.send("POST /upload HTTP/1.1\r\nhost: t\r\ncontent-length: 99\r\n\r\nhalf");
    until("the upload has begun", || upstream.open() == 1);
    drop(wire);
    until("the upstream connection closes", || upstream.open() == 0);
    assert!(upstream.take().iter().all(|request| !request.complete));
    until("the caller is blamed", || {
        sordino.metric("caller_errors_total", &["reason=body_broken"]) == 1
    });
    assert_eq!(sordino.metric("upstream_errors_total", &[]), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn running_out_of_descriptors_neither_spins_nor_exits() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let in_use = std::fs::read_dir(format!("/proc/{}/fd", sordino.pid())).unwrap().count() as u64;
    rlimit::prlimit(
        sordino.pid().as_raw(),
        rlimit::Resource::NOFILE,
        Some((in_use + 8, in_use + 8)),
        None,
    )
    .unwrap();

    let started = std::time::Instant::now();
    let crowd: Vec<_> = (0..40).map(|_| sordino.connect()).collect();
    assert!(sordino.logged("accept_error")["error"].as_str().unwrap().contains("open files"));
    drop(crowd);
    until("requests succeed again", || sordino.decide(FIXED).status() == 200);
    let failures = sordino.metric("accept_errors_total", &[]);
    assert!(
        u128::from(failures) <= started.elapsed().as_millis() / 25 + 2,
        "each failure is followed by a pause"
    );
    sordino.stop();
}
