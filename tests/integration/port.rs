//! sordino's port is open while the service's is, and refuses connections while that does.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixListener;
use std::sync::mpsc;

use http::Response;
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use serde_json::json;

use crate::support::*;

/// Waits until the port, the probes, the gauge and the page all say so.
#[track_caller]
fn assert_follows(sordino: &Sordino, is_up: bool) {
    until("the gauge follows", || sordino.metric("upstream_up", &[]) == u64::from(is_up));
    assert_eq!(refuses(sordino.address), !is_up);
    let statuses = ["/healthz", "/readyz"].map(|path| sordino.get(path).status());
    assert_eq!(statuses, [200, if is_up { 200 } else { 503 }]);
    let shown = || sordino.get("/status.json").json()["upstream"].take();
    until("the page follows", || shown()["down"].is_null() == is_up);
    assert!(is_up || shown()["health"] == "failing");
}

#[test]
fn it_refuses_until_the_service_first_accepts_and_whenever_that_refuses_with_no_request_lost() {
    let (address, _reserved) = unused_address();
    let sordino = Sordino::before(address);
    for _ in 0..2 {
        assert_follows(&sordino, false);
        assert!(TcpListener::bind(sordino.address).is_err(), "the port stays sordino's");
        let upstream = Upstream::at(address);
        assert_follows(&sordino, true);
        assert_eq!(sordino.decide(FIXED).status(), 200);
        upstream.die();
    }
    assert_follows(&sordino, false);
    assert_eq!(sordino.metric("responses_total", &["origin=sordino"]), 0);

    let log = sordino.stop();
    let told = log.iter().filter(|line| line["outages"].is_u64());
    let told: Vec<_> = told
        .map(|line| format!("{} {}", line["event"].as_str().unwrap(), line["outages"]))
        .collect();
    assert_eq!(
        told,
        ["upstream_down 1", "upstream_up 1", "upstream_down 2", "upstream_up 2", "upstream_down 3"]
    );
    assert!(events(&log, "upstream_down")[0]["error"].to_string().contains(&address.to_string()));
}

#[test]
fn a_service_that_comes_and_goes_is_logged_at_a_limited_rate() {
    let (address, _reserved) = unused_address();
    let sordino = Sordino::with(address, json!({"log": {"burst": 1, "interval": "1h"}}));
    for _ in 0..4 {
        let upstream = Upstream::at(address);
        assert_follows(&sordino, true);
        upstream.die();
        assert_follows(&sordino, false);
    }
    let log = sordino.stop();
    assert_eq!(["upstream_down", "upstream_up"].map(|event| events(&log, event).len()), [1, 1]);
}

#[test]
fn a_service_on_this_host_is_connected_to_once_and_then_only_watched() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, json!({"log": {"summary_interval": "2s"}}));
    sordino.decide_all([LOST; 5]);
    // By then a service on another host would have been probed again.
    sordino.logged("anomaly_summary");
    assert_eq!(upstream.probes(), 1);
}

#[test]
fn a_unix_socket_is_followed_too_also_when_its_file_stays() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("service.sock");
    let url = format!("unix:{}", path.display());
    let sordino = Sordino::with(unused_address().0, json!({"upstream": {"url": url}}));
    assert_follows(&sordino, false);
    let listener = UnixListener::bind(&path).unwrap();
    assert_follows(&sordino, true);
    drop(listener);
    assert_follows(&sordino, false);
}

#[test]
fn a_reload_moves_it_to_the_new_service() {
    let (upstream, (absent, _reserved)) = (Upstream::start(), unused_address());
    let sordino = Sordino::before(upstream.address);
    for (address, is_up) in [(absent, false), (upstream.address, true)] {
        sordino.reload(json!({"upstream": {"url": format!("http://{address}")}}));
        assert_follows(&sordino, is_up);
    }
}

#[test]
fn a_time_out_is_no_refusal() {
    let (address, socket) = unused_address();
    socket.listen(1).unwrap();
    let sordino = Sordino::with(address, json!({"upstream": {"connect_timeout": "100ms"}}));
    // Nobody accepts, so the backlog fills, and the kernel then drops each new connection's SYN.
    let connect =
        || TcpStream::connect_timeout(&address, std::time::Duration::from_millis(100)).ok();
    let _backlog: Vec<_> = std::iter::from_fn(connect).collect();
    assert_eq!(sordino.decide(FIXED).status(), 502);
    assert_follows(&sordino, true);
}

#[test]
fn a_second_proxy_cannot_take_the_port_of_one_that_waits() {
    let (address, _reserved) = unused_address();
    let first = Sordino::before(address);
    let listen = first.address.to_string();
    let second = cli(&["run", "-c", "tests/cases/config.yaml", "--listen", &listen], "");
    second.exits(1).says("the port is already in use");
}

fn idle_callers(address: SocketAddr) -> Vec<Wire> {
    let mut wires: Vec<_> = (0..5).map(|_| Wire::to(address)).collect();
    assert!(wires.iter_mut().all(|wire| wire.call(post("", FIXED)).status() == 200));
    wires
}

#[test]
fn the_services_end_closes_idle_callers_whether_or_not_they_have_a_connection_to_it() {
    for idle_timeout in ["1h", "0s"] {
        let upstream = Upstream::start();
        let sordino =
            Sordino::with(upstream.address, json!({"upstream": {"idle_timeout": idle_timeout}}));
        let mut wires = [upstream.address, sordino.address].map(idle_callers);
        let mut unused = sordino.connect();
        let http2 = RUNTIME.block_on(Http2Client::connect(sordino.address));
        until("all are accepted", || sordino.metric("connections", &[]) == 7);
        upstream.die();
        assert!(
            wires
                .iter_mut()
                .flatten()
                .chain([&mut unused])
                .all(|wire| wire.until_closed().is_empty())
        );
        assert!(refuses(sordino.address), "they cannot come back");
        until("HTTP/2 gets a GOAWAY", || http2.connection.is_finished());
        assert_eq!(sordino.metric("responses_total", &["origin=sordino"]), 0);
    }
}

#[test]
fn a_caller_goes_on_using_its_open_connection_when_the_service_stops_listening() {
    let (proceed, wait) = mpsc::channel();
    let wait = Mutex::new(wait);
    let upstream = Upstream::answering(move |request, wire| {
        wire.send(wait.lock().recv().map_or("", |()| OK));
        if request.target() == "/last" {
            wire.stream().shutdown(std::net::Shutdown::Both).unwrap();
        }
    });
    let sordino = Sordino::before(upstream.address);
    let mut busy = sordino.connect();
    busy.send(post("", FIXED));
    upstream.one();
    drop(upstream);
    assert_follows(&sordino, false);
    (0..2).for_each(|_| proceed.send(()).unwrap());
    assert_eq!(busy.response().text(), "ok");
    assert_eq!(busy.call("GET /last HTTP/1.1\r\nhost: t\r\n\r\n").text(), "ok");
    assert_eq!(busy.until_closed(), b"");
}

#[test]
fn no_connection_of_sordinos_own_stays_open_when_the_service_stops_listening() {
    for (share_connections, idle_timeout) in [(false, "auto"), (true, "1h")] {
        let (closed, has_closed) = mpsc::channel();
        let upstream = Upstream::raw(move |mut wire| {
            wire.stream().set_read_timeout(None).unwrap();
            while wire.head().is_some() {
                wire.send(OK);
            }
            closed.send(()).unwrap();
        });
        let settings =
            json!({"share_connections": share_connections, "idle_timeout": idle_timeout});
        let sordino = Sordino::with(upstream.address, json!({"upstream": settings}));
        let mut caller = sordino.connect();
        assert_eq!(caller.call(GET).status(), 200);
        // By then the connection is retired, and open only to learn the service's keep-alive.
        assert!(has_closed.recv_timeout(std::time::Duration::from_millis(1500)).is_err());
        drop(upstream);
        has_closed.recv_timeout(PATIENCE).unwrap();
        assert_eq!(caller.until_closed(), b"");
    }
}

#[test]
fn a_request_that_was_accepted_too_late_gets_no_answer_that_would_stop_a_retry() {
    let server = Http2Server::start(async |_| Ok(Response::new(Http2Client::full(""))));
    let sordino = Sordino::before(server.address);
    let (mut http1, mut http2) = (sordino.connect(), RawCaller::connect(sordino.address));
    let request = post("", FIXED);
    http1.send(&request[..request.len() - 1]);
    until("it has begun", || sordino.metric("requests_in_flight", &[]) == 1);
    sordino.signal(Signal::SIGSTOP);
    server.stop_listening();
    let stream = http2.start("t", "/");
    sordino.signal(Signal::SIGCONT);
    assert_eq!(http1.send("}").until_closed(), b"");
    assert_eq!(http2.next_end(), Some((stream, Some(h2::Reason::REFUSED_STREAM))));
    assert_eq!(sordino.metric("upstream_errors_total", &["reason=connect"]), 2);
}
