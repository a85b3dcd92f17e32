//! gRPC's deadlines and status codes, and HTTP/2's streams, windows and GOAWAY towards the service.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::BodyExt;
use serde_json::json;

use crate::support::*;

/// What it does depends on the path. Gives the number of calls too.
fn service() -> (Http2Server, Arc<AtomicUsize>) {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let server = Http2Server::start(move |request| {
        counter.fetch_add(1, SeqCst);
        async move {
            let data = |size| Ok(Frame::data(vec![0; size].into()));
            let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
            let whole = stream::iter([data(5), Ok(Frame::trailers(status))]).boxed();
            let frames = match request.uri().path() {
                "/hang" => std::future::pending().await,
                "/calm" => return Err(h2::Reason::ENHANCE_YOUR_CALM.into()),
                "/bug" => return Err(h2::Reason::INTERNAL_ERROR.into()),
                "/flood" => stream::repeat_with(move || data(16_000)).boxed(),
                "/silent" => stream::iter([data(5)]).chain(stream::pending()).boxed(),
                "/slow" => {
                    tokio::time::sleep(Duration::from_millis(600)).await;
                    whole
                }
                _ => whole,
            };
            let body = http_body_util::StreamBody::new(frames).boxed_unsync();
            Ok(Response::builder().header("content-type", "application/grpc").body(body).unwrap())
        }
    });
    (server, calls)
}

fn request(path: &str, timeout: Option<&str>) -> Request<StreamBody> {
    let mut request = grpc_request(path).body(Http2Client::full("\0\0\0\0\0")).unwrap();
    let timeout = timeout
        .map(|value| (http::HeaderName::from_static("grpc-timeout"), value.parse().unwrap()));
    request.headers_mut().extend(timeout);
    request
}

fn status(sordino: &Sordino, path: &str, timeout: Option<&str>) -> u8 {
    RUNTIME.block_on(async {
        Http2Client::connect(sordino.address).await.call(request(path, timeout)).await.grpc_status()
    })
}

#[test]
fn streams_that_are_not_read_hold_up_no_other_call_even_on_their_own_connection() {
    let (server, _) = service();
    let sordino = Sordino::before(server.address);
    for address in [server.address, sordino.address] {
        RUNTIME.block_on(async {
            let mut paused = Vec::new();
            for (callers, streams, path) in [(3, 4, "/flood"), (10, 10, "/silent")] {
                for _ in 0..callers {
                    let mut client = Http2Client::connect(address).await;
                    let open =
                        (0..streams).map(|_| client.sender.send_request(request(path, None)));
                    paused.push((join_all(open).await, client));
                }
            }
            let another = Http2Client::connect(address).await;
            for client in [&another, &paused[0].1] {
                assert_eq!(client.call(request("/", None)).await.grpc_status(), 0);
            }
        });
    }
}

#[test]
fn a_calls_own_deadline_replaces_the_upstream_timeout_up_to_the_stream_timeout() {
    let (server, calls) = service();
    let sordino = Sordino::with(server.address, json!({"upstream": {"timeout": "200ms"}}));
    assert_eq!((status(&sordino, "/slow", Some("20S")), calls.load(SeqCst)), (0, 1));
    for (path, timeout) in [("/hang", None), ("/hang", Some("50m")), ("/silent", Some("900m"))] {
        assert_eq!(status(&sordino, path, timeout), 4, "{path} {timeout:?}");
    }
    sordino.reload(json!({"limits": {"stream_timeout": "200ms"}}));
    assert_eq!(status(&sordino, "/hang", Some("99999999H")), 4);
    assert!(sordino.metric("responses_total", &["status=504", "origin=sordino"]) >= 3);
}

#[test]
fn a_service_that_dies_in_a_stream_is_unavailable() {
    let (server, calls) = service();
    let sordino = Sordino::before(server.address);
    let mut client = RUNTIME.block_on(Http2Client::connect(sordino.address));
    let mut stream =
        RUNTIME.block_on(client.sender.send_request(request("/silent", None))).unwrap();
    RUNTIME.block_on(stream.frame()).unwrap().unwrap();
    let waiting = client.call(request("/hang", None));
    until("both calls have arrived", || calls.load(SeqCst) == 2);
    server.crash();
    assert_eq!(
        RUNTIME.block_on(stream.collect()).unwrap().trailers().unwrap()["grpc-status"],
        "14"
    );
    assert_eq!((RUNTIME.block_on(waiting).grpc_status(), calls.load(SeqCst)), (14, 2));
}

#[test]
fn a_stream_that_the_service_resets_has_the_status_that_a_direct_client_would_report() {
    let (server, calls) = service();
    let sordino = Sordino::before(server.address);
    assert_eq!([status(&sordino, "/calm", None), status(&sordino, "/bug", None)], [8, 13]);
    assert_eq!(calls.load(SeqCst), 2);
}

#[test]
fn a_call_that_its_caller_drops_ends_at_the_service() {
    let (server, calls) = service();
    let sordino = Sordino::with(server.address, json!({"upstream": {"idle_timeout": "1h"}}));
    let client = RUNTIME.block_on(Http2Client::connect(sordino.address));
    let waiting = client.call(request("/hang", None));
    until("the call has arrived", || calls.load(SeqCst) == 1);
    drop(waiting);
    until("the request is gone", || sordino.metric("requests_in_flight", &[]) == 0);
    drop(client);
    until("the connection to the service closes", || server.open() == 0);
}

#[test]
fn an_idle_http2_connection_is_given_up_after_a_configured_time_and_its_caller_stays() {
    let (server, _) = service();
    let sordino = Sordino::with(server.address, json!({"upstream": {"idle_timeout": "900ms"}}));
    let client = RUNTIME.block_on(Http2Client::connect(sordino.address));
    for connections in 1..=2 {
        assert_eq!(RUNTIME.block_on(client.call(request("/", None))).grpc_status(), 0);
        until("sordino closes it", || server.open() == 0);
        assert_eq!(server.accepted(), connections);
    }
}

#[test]
fn what_a_goaway_refuses_is_sent_again_once_and_each_goaway_makes_one_connection() {
    let kinds = [("/other", "text/plain"), ("/a.B/C", "application/grpc"), (PATH, "text/plain")];
    for (path, content_type) in kinds {
        let service = GoingAway::after(50);
        // With this, the caller's one connection outlasts them all.
        let settings = json!({"protocol": "http2", "share_connections": true});
        let sordino = Sordino::with(service.upstream.address, json!({"upstream": settings}));
        RUNTIME.block_on(async {
            let client = Http2Client::connect(sordino.address).await;
            let calls = stream::iter(0..1000).map(async |id| {
                let body = format!("{id:04}").repeat(if id % 50 == 0 { 15_000 } else { 1 });
                let request = Request::post(format!("http://t{path}"));
                let request = request.header("content-type", content_type);
                let called =
                    client.call(request.body(Http2Client::full(body.clone())).unwrap()).await;
                assert!(called.status == 200 && called.body.starts_with(&body.as_bytes()[..4]));
            });
            calls.buffer_unordered(32).count().await
        });
        let processed = service.processed.lock();
        assert_eq!((processed.len(), BTreeSet::from_iter(&*processed).len()), (1000, 1000));
        assert!(processed.iter().all(|body| [4, 60_000].contains(&body.len())));
        assert_eq!(service.upstream.accepted(), 1000 / 50, "{path}");
    }
}

#[test]
fn a_refused_stream_that_is_too_large_to_keep_fails_and_is_not_sent_in_part() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let server = Http2Server::start(move |request| {
        counter.fetch_add(1, SeqCst);
        async {
            let _ = request.collect().await;
            Err(h2::Reason::REFUSED_STREAM.into())
        }
    });
    let sordino = Sordino::before(server.address);
    let client = RUNTIME.block_on(Http2Client::connect(sordino.address));
    let request = grpc_request("/").body(Http2Client::full(vec![0; 100_000])).unwrap();
    assert_eq!((RUNTIME.block_on(client.call(request)).grpc_status(), calls.load(SeqCst)), (14, 1));
}

#[test]
fn a_calls_spans_follow_the_conventions_for_rpc() {
    let ((server, _), collector) = (service(), Collector::start("grpc", false));
    let sordino = Sordino::with(
        server.address,
        json!({"tracing": {"endpoint": collector.url, "protocol": "grpc"}}),
    );
    let cases = [
        ("/ads.Ads/Decide", "ads.Ads/Decide", "ads.Ads/Decide", "OK", ""),
        ("/hang", "grpc", "_OTHER", "DEADLINE_EXCEEDED", "timeout"),
    ];
    for (number, (path, name, method, status, error)) in (1..).zip(cases) {
        let (trace, mut call) = (format!("{number:032}"), request(path, Some("500m")));
        let parent = format!("00-{trace}-00000000000000a1-01");
        call.headers_mut().insert("traceparent", parent.parse().unwrap());
        RUNTIME.block_on(async { Http2Client::connect(sordino.address).await.call(call).await });
        for span in <[_; 2]>::from(collector.trace(&trace)) {
            let keys = ["rpc.system.name", "rpc.method", "rpc.response.status_code", "error.type"];
            let values = keys.map(|key| attribute(&span.attributes, key));
            assert_eq!(values, ["grpc", method, status, error]);
            assert_eq!(attribute(&span.attributes, "http.response.status_code"), "");
            assert_eq!(span.name, name);
        }
    }
}
