//! Ordinary HTTP/2 clients trip none of h2's defences, and each connection pays for its own memory.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::BodyExt;
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::sync::watch;

use crate::support::*;

const DOWNLOAD_BYTES: usize = 20 << 20;

struct Service {
    server: Http2Server,
    /// Lets the calls of `/held` end.
    release: watch::Sender<()>,
    /// The frames that it has been asked for.
    frames: Arc<AtomicUsize>,
}

/// What it does depends on the path.
fn service() -> Service {
    let (release, frames) = (watch::Sender::new(()), Arc::<AtomicUsize>::default());
    let (released, counter) = (release.subscribe(), frames.clone());
    let server = Http2Server::with_streams(10_000, move |request| {
        let (mut released, counter) = (released.clone(), counter.clone());
        async move {
            let (size, count) = match request.uri().path() {
                "/flood" => (16_000, usize::MAX),
                "/events" => (10, usize::MAX),
                "/download" => (1 << 14, DOWNLOAD_BYTES >> 14),
                "/held" => released.changed().await.map_or((0, 0), |()| (5, 1)),
                _ => (5, 1),
            };
            let frames = stream::iter(0..count).map(move |_| {
                counter.fetch_add(1, SeqCst);
                Ok(Frame::data(vec![0; size].into()))
            });
            Ok(Response::new(http_body_util::StreamBody::new(frames).boxed_unsync()))
        }
    });
    Service { server, release, frames }
}

fn request(path: &str) -> Request<StreamBody> {
    grpc_request(path).body(Http2Client::full("")).unwrap()
}

/// Waits until the service can send no more.
fn until_backed_up(service: &Service) {
    let (mut seen, mut unchanged) = (0, 0);
    until("all windows are full", || {
        let now = service.frames.load(SeqCst);
        unchanged = if std::mem::replace(&mut seen, now) == now { unchanged + 1 } else { 0 };
        unchanged > 60
    });
}

#[test]
fn calls_that_are_cancelled_in_bulk_cost_the_others_on_their_connection_nothing() {
    let service = service();
    let sordino = Sordino::before(service.server.address);
    let mut caller = RawCaller::connect(sordino.address);
    let held: Vec<_> = (0..20).map(|_| (caller.start("t", "/held"), None)).collect();
    until("they are in flight", || sordino.metric("requests_in_flight", &[]) == 20);
    // They pile up in the socket, as they do while sordino is short of CPU.
    sordino.signal(Signal::SIGSTOP);
    for _ in 0..1500 {
        let stream = caller.start("t", "/held");
        caller.cancel(stream);
    }
    sordino.signal(Signal::SIGCONT);
    let last = caller.start("t", "/");
    assert_eq!(caller.next_end(), Some((last, None)));
    service.release.send_replace(());
    let mut ends: Vec<_> = (0..20).map(|_| caller.next_end().unwrap()).collect();
    ends.sort_by_key(|(stream, _)| *stream);
    assert_eq!(ends, held);
}

#[test]
fn a_call_is_answered_beside_a_thousand_open_watches_and_the_limit_has_a_key() {
    let service = service();
    let sordino = Sordino::before(service.server.address);
    for address in [service.server.address, sordino.address] {
        let client = RUNTIME.block_on(Http2Client::connect(address));
        let _watches: Vec<_> = (0..1000).map(|_| client.call(request("/held"))).collect();
        assert_eq!(RUNTIME.block_on(client.call(request("/"))).body.len(), 5);
    }
    sordino.reload(json!({"limits": {"max_streams": 2}}));
    let mut caller = RawCaller::connect(sordino.address);
    let [.., third] = [(); 3].map(|()| caller.start("t", "/held"));
    assert_eq!(caller.next_end(), Some((third, Some(h2::Reason::REFUSED_STREAM))));
}

#[test]
fn paused_streams_of_small_events_hold_little_and_their_connections_other_calls_go_on() {
    let service = service();
    let sordino = Sordino::before(service.server.address);
    let before = sordino.metric("memory_bytes", &[]);
    let mut caller = RawCaller::connect(sordino.address);
    (0..12).for_each(|_| _ = caller.start("t", "/events"));
    // It reads its socket, and opens no stream's window.
    let mut reader = caller.split_off_reader();
    let ended = std::thread::spawn(move || reader.next_end());
    until("more than a window of each stream is sent", || service.frames.load(SeqCst) > 12 * 9_000);
    until_backed_up(&service);
    let last = caller.start("t", "/");
    assert_eq!(ended.join().unwrap(), Some((last, None)));
    let held = sordino.metric("memory_bytes", &[]) - before;
    assert!(held < 24 << 20, "{held}");
}

#[test]
fn connections_that_hold_unread_streams_are_reset_and_no_other_caller_notices() {
    let service = service();
    let sordino =
        Sordino::with(service.server.address, json!({"limits": {"max_memory_bytes": "24MiB"}}));
    let other = RUNTIME.block_on(Http2Client::connect(sordino.address));
    let waiting = other.call(request("/held"));
    let mut crowd: Vec<_> = (0..6).map(|_| RawCaller::connect(sordino.address)).collect();
    let resets = || sordino.metric("connections_closed_total", &["reason=backlog"]);
    until("one of them is reset", || {
        for caller in &mut crowd {
            (0..5).for_each(|_| _ = caller.start("t", "/flood"));
        }
        assert_eq!(RUNTIME.block_on(other.call(request("/"))).body.len(), 5);
        resets() > 0
    });
    assert!(sordino.logged("connection_reset")["error"].to_string().contains("127.0.0.1"));

    assert_eq!(RUNTIME.block_on(other.call(request("/download"))).body.len(), DOWNLOAD_BYTES);
    let fresh =
        (0..20).map(async |_| Http2Client::connect(sordino.address).await.call(request("/")).await);
    assert!(RUNTIME.block_on(join_all(fresh)).iter().all(|called| called.body.len() == 5));
    service.release.send_replace(());
    assert_eq!(RUNTIME.block_on(waiting).body.len(), 5);
    assert_eq!(sordino.metric("requests_refused_total", &[]), 0);
}

#[test]
fn http1_callers_that_do_not_read_pay_for_the_sockets_buffers() {
    let upstream = Upstream::answering(|request, wire| match request.target() {
        "/flood" => {
            wire.send("HTTP/1.1 200 OK\r\ncontent-length: 999999999999\r\n\r\n");
            let _ = io::copy(&mut io::repeat(0), &mut wire.stream());
        }
        _ => _ = wire.send(OK),
    });
    let sordino = Sordino::with(upstream.address, json!({"limits": {"max_memory_bytes": "16MiB"}}));
    let (mut other, mut crowd) = (sordino.connect(), Vec::new());
    while sordino.metric("connections_closed_total", &["reason=backlog"]) < 10 {
        assert!(crowd.len() < 100, "each holds about 250 KiB");
        crowd.push_mut(sordino.connect()).send("GET /flood HTTP/1.1\r\n\r\n").head();
        assert_eq!(other.call(post("", FIXED)).status(), 200);
    }
    assert_eq!(sordino.metric("requests_refused_total", &[]), 0);
    drop(crowd);
    until("all is paid off", || sordino.metric("memory_bytes", &[]) < 2 << 20);
}

#[test]
fn a_stream_that_h2_refuses_is_counted_and_logged_with_the_remedy() {
    let service = service();
    let sordino = Sordino::before(service.server.address);
    let mut caller = RawCaller::connect(sordino.address);
    let stream = caller.start("127.0.0.1:8000,127.0.0.2:8000", "/");
    assert_eq!(caller.next_end(), Some((stream, Some(h2::Reason::PROTOCOL_ERROR))));
    assert!(sordino.logged("stream_reset")["error"].to_string().contains("grpc.default_authority"));
    assert_eq!(sordino.metric("caller_errors_total", &["reason=bad_request"]), 1);
}
