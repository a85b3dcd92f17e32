//! HTTP/2 and gRPC, on either side.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::BodyExt;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

fn decision(body: StreamBody) -> Request<StreamBody> {
    let request = Request::post(format!("http://ads.test{PATH}?a=%20"));
    request.header("cookie", "a=1").header("cookie", "b=2").body(body).unwrap()
}

/// Streams each request's body back, with its URI and `sordino-treatment`, then `grpc-status`.
fn echo() -> Http2Server {
    Http2Server::start(async |request| {
        let (head, mut body) = request.into_parts();
        let (frames, answer) = stream_body();
        tokio::spawn(async move {
            while let Some(Ok(frame)) = body.frame().await {
                let _ = frames.send(Ok(frame));
            }
            let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 7.into())]);
            let _ = frames.send(Ok(Frame::trailers(status)));
        });
        let mut response = Response::builder().header("x-uri", head.uri.to_string());
        for name in ["sordino-treatment", "te"] {
            response = response.header(
                format!("x-{name}"),
                head.headers.get(name).map_or(&b"-"[..], |v| v.as_bytes()),
            );
        }
        Ok(response.body(answer).unwrap())
    })
}

#[test]
fn an_http2_caller_is_judged_and_goes_on_as_http1() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let answer = RUNTIME.block_on(async {
        let mut client = Http2Client::connect(sordino.address).await;
        let response =
            client.sender.send_request(decision(Http2Client::full(FIXED))).await.unwrap();
        response.collect().await.unwrap().to_bytes()
    });
    let got = upstream.one();
    assert_eq!((&answer[..], got.text()), (&b"ok"[..], FILLED));
    assert_eq!(got.first_line, "POST /v1/decide?a=%20 HTTP/1.1");
    assert_eq!((got.all("host"), got.all("cookie")), (vec!["ads.test"], vec!["a=1; b=2"]));
}

#[test]
fn an_http1_caller_is_judged_and_goes_on_as_http2() {
    let sordino = Sordino::with(echo().address, json!({"upstream": {"protocol": "http2"}}));
    let response = sordino.decide(FIXED);
    assert_eq!(
        (response.text(), response.header("x-uri")),
        (FILLED, Some("http://test/v1/decide"))
    );
}

#[test]
fn grpc_streams_both_ways_uninspected_with_its_trailers_whatever_the_upstream_protocol() {
    let sordino = Sordino::before(echo().address);
    RUNTIME.block_on(async {
        let mut client = Http2Client::connect(sordino.address).await;
        let (frames, body) = stream_body();
        let mut request = decision(body);
        request.headers_mut().insert("content-type", "application/grpc+json".parse().unwrap());
        request.headers_mut().insert("te", "trailers".parse().unwrap());
        let mut response = client.sender.send_request(request).await.unwrap();
        assert_eq!(response.headers()["x-sordino-treatment"], "-");
        assert_eq!(response.headers()["x-te"], "trailers");
        for message in [FIXED, LOST] {
            frames.send(Ok(Frame::data(message.into()))).unwrap();
            assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), message);
        }
        drop(frames);
        assert_eq!(response.collect().await.unwrap().trailers().unwrap()["grpc-status"], "7");
    });
    assert_eq!(sordino.metric("uninspected_total", &["reason=grpc"]), 1);
}

#[test]
fn a_refused_stream_is_sent_again_and_a_reset_one_is_not() {
    for (reason, status, deliveries) in
        [(h2::Reason::REFUSED_STREAM, 200, 2), (h2::Reason::INTERNAL_ERROR, 502, 1)]
    {
        let seen = Arc::new(AtomicUsize::new(0));
        let counter = seen.clone();
        let server = Http2Server::start(move |_| {
            let first = counter.fetch_add(1, SeqCst) == 0;
            async move {
                if first { Err(reason.into()) } else { Ok(Response::new(Http2Client::full("ok"))) }
            }
        });
        let sordino = Sordino::with(server.address, json!({"upstream": {"protocol": "http2"}}));
        assert_eq!((sordino.decide(FIXED).status(), seen.load(SeqCst)), (status, deliveries));
    }
}

#[test]
fn a_reset_stream_frees_its_upstream_connection_at_once() {
    let upstream = Upstream::answering(|_, _| {});
    let sordino = Sordino::before(upstream.address);
    let mut client = RUNTIME.block_on(Http2Client::connect(sordino.address));
    let pending = client.sender.send_request(decision(Http2Client::full(FIXED)));
    upstream.one();
    drop(pending);
    until("the upstream connection closes", || upstream.open() == 0);
    assert_eq!(sordino.metric("upstream_errors_total", &[]), 0);
}

#[test]
fn a_body_that_breaks_off_is_a_reset_on_the_other_side() {
    let upstream = Upstream::answering(|_, wire| {
        wire.send("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n4\r\nhalf\r\nbroken");
    });
    let sordino = Sordino::before(upstream.address);
    let mut client = RUNTIME.block_on(Http2Client::connect(sordino.address));
    let response = client.sender.send_request(decision(Http2Client::full(FIXED)));
    assert!(RUNTIME.block_on(async { response.await?.collect().await }).is_err());
    upstream.one();

    let (frames, body) = stream_body();
    let _pending = client.sender.send_request(Request::put("http://t/upload").body(body).unwrap());
    frames.send(Ok(Frame::data("half".into()))).unwrap();
    until("the upload has begun", || upstream.accepted() == 2);
    frames.send(Err(std::io::Error::other("gone"))).unwrap();
    until("the upstream connection closes", || upstream.open() == 0);
    assert!(upstream.take().iter().all(|request| !request.complete));
}

#[test]
fn an_idle_or_draining_connection_gets_a_goaway() {
    let upstream = Upstream::start();
    for (changes, signal) in [
        (json!({"limits": {"idle_timeout": "1s"}}), None),
        (json!({"shutdown": {"delay": "1h"}}), Some(Signal::SIGTERM)),
    ] {
        let sordino = Sordino::with(upstream.address, changes);
        let mut client = RUNTIME.block_on(Http2Client::connect(sordino.address));
        RUNTIME.block_on(client.sender.send_request(decision(Http2Client::full(FIXED)))).unwrap();
        signal.inspect(|&signal| sordino.signal(signal));
        until("the connection ends", || client.connection.is_finished());
        assert!(RUNTIME.block_on(client.connection).unwrap().is_ok(), "it ends gracefully");
    }
}
