//! Which version of HTTP the service gets, and Connect's streams.

use std::net::TcpStream;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::support::*;

const CONNECT: &str = "application/connect+proto";
const MESSAGE: &[u8] = b"\0\0\0\0\x01m";

fn get() -> Request<StreamBody> {
    Request::get("http://t/").body(Http2Client::full("")).unwrap()
}

fn call(sordino: &Sordino, request: Request<StreamBody>) -> Called {
    RUNTIME.block_on(async { Http2Client::connect(sordino.address).await.call(request).await })
}

#[test]
fn the_service_is_asked_for_http2_once_for_each_start_and_only_for_an_http2_caller() {
    let (address, _reserved) = unused_address();
    let sordino = Sordino::before(address);
    for _ in 0..2 {
        let upstream = Upstream::at(address);
        until("the port opens", || sordino.metric("upstream_up", &[]) == 1);
        assert_eq!((sordino.call(GET).status(), upstream.questions()), (200, 0));
        let client = RUNTIME.block_on(Http2Client::connect(sordino.address));
        let answers = RUNTIME.block_on(join_all((0..5).map(|_| client.call(get()))));
        assert!(answers.iter().all(|answer| answer.status == 200));
        assert_eq!(call(&sordino, get()).status, 200);
        assert_eq!((upstream.questions(), upstream.take().len()), (1, 7));
        upstream.die();
        until("the port closes", || sordino.metric("upstream_up", &[]) == 0);
    }
}

#[test]
fn an_http2_caller_reaches_an_http2_service_unless_the_config_says_http1() {
    let server = Http2Server::start(async |_| Ok(Response::new(Http2Client::full("ok"))));
    for (settings, status) in [(json!({}), 200), (json!({"upstream": {"protocol": "http1"}}), 502)]
    {
        assert_eq!(call(&Sordino::with(server.address, settings), get()).status, status);
    }
}

/// `/hang` never answers, `/silent` sends one message, and any other path echoes.
fn connect_service() -> Http2Server {
    Http2Server::start(async |request| {
        let body = match request.uri().path() {
            "/hang" => std::future::pending().await,
            "/silent" => {
                let frames =
                    stream::iter([Ok(Frame::data(Bytes::from(MESSAGE)))]).chain(stream::pending());
                http_body_util::StreamBody::new(frames).boxed_unsync()
            }
            _ => request.into_body().map_err(std::io::Error::other).boxed_unsync(),
        };
        Ok(Response::builder().header("content-type", CONNECT).body(body).unwrap())
    })
}

fn stream_to(path: &str) -> http::request::Builder {
    Request::post(format!("http://t{path}"))
        .header("content-type", CONNECT)
        .header("connect-protocol-version", "1")
}

#[test]
fn a_connect_stream_that_misses_its_deadline_ends_with_a_message_that_says_so() {
    let server = connect_service();
    let sordino = Sordino::before(server.address);
    for (path, messages) in [("/hang", &b""[..]), ("/silent", MESSAGE)] {
        let request = stream_to(path).header("connect-timeout-ms", "200");
        let answer = call(&sordino, request.body(Http2Client::full(MESSAGE)).unwrap());
        assert_eq!(
            (answer.status, answer.fields["content-type"].to_str().unwrap()),
            (200, CONNECT)
        );
        let (prefix, json) = answer.body.strip_prefix(messages).unwrap().split_at(5);
        assert_eq!(prefix, [2, 0, 0, 0, json.len() as u8]);
        assert_eq!(
            serde_json::from_slice::<Value>(json).unwrap()["error"]["code"],
            "deadline_exceeded"
        );
    }
    assert_eq!(sordino.metric("responses_total", &["status=504"]), 2);
}

#[test]
fn a_connect_streams_caller_may_be_quiet_for_longer_than_the_caller_timeout() {
    let server = connect_service();
    let sordino = Sordino::with(server.address, json!({"limits": {"caller_timeout": "200ms"}}));
    for address in [server.address, sordino.address] {
        RUNTIME.block_on(async {
            let (messages, body) = stream_body();
            let client = Http2Client::connect(address).await;
            let answer = client.call(stream_to("/echo").body(body).unwrap());
            for _ in 0..2 {
                messages.send(Ok(Frame::data(MESSAGE.into()))).unwrap();
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            drop(messages);
            assert_eq!(answer.await.body, MESSAGE.repeat(2));
        });
    }
}

#[test]
fn an_http2_caller_that_waits_for_100_continue_is_told_and_counted_and_one_that_sends_is_served() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, json!({"limits": {"caller_timeout": "300ms"}}));
    let expecting = |body| {
        Request::post(format!("http://t{PATH}"))
            .header("expect", "100-continue")
            .body(body)
            .unwrap()
    };
    assert_eq!(call(&sordino, expecting(Http2Client::full(FIXED))).status, 200);
    let (_never_sent, body) = stream_body();
    assert_eq!(call(&sordino, expecting(body)).status, 417);
    assert_eq!(sordino.metric("caller_errors_total", &["reason=expect_continue"]), 1);
}

#[test]
fn calls_that_wait_for_one_connection_to_a_full_accept_queue_share_one_time_out() {
    let (address, socket) = unused_address();
    socket.listen(1).unwrap();
    let sordino = Sordino::with(address, json!({"upstream": {"connect_timeout": "500ms"}}));
    let connect = || TcpStream::connect_timeout(&address, Duration::from_millis(100)).ok();
    let _backlog: Vec<_> = std::iter::from_fn(connect).collect();
    let client = RUNTIME.block_on(Http2Client::connect(sordino.address));
    // One after another, the third call would reach this deadline, and have another status.
    let request =
        || grpc_request("/a").header("grpc-timeout", "1400m").body(Http2Client::full("")).unwrap();
    let answers = RUNTIME.block_on(join_all((0..5).map(|_| client.call(request()))));
    assert_eq!(answers.iter().map(Called::grpc_status).collect::<Vec<_>>(), [14; 5]);
}
